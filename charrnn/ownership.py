"""Recognising the files that charrnn wrote, so that it neither replaces the user's files nor
trains on its own. A name alone never decides: the content or the files beside it must agree."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from charrnn.errors import CharRNNError
from charrnn.pickles import read_characters

_HEAD_BYTES = 1 << 16

# For each kind of file, a pattern that is found near its start.
_MODEL = rb'\A.{8}\{"__metadata__":\{("crc32":"\w+",)?"charrnn":'
_RUN_RECORD = rb'\A\{\s*"plan": \{.*"data_dir":'
_SWEEP_RECORD = rb'\A\{\s*"runs": \{\s*"[^"]+": \{.*"seed":'
_PAGE = rb"Made with charrnn\.|<title>Sweep: .*<h2>Validation loss</h2><svg"
_EXPORTS = {
    ".html": _PAGE,
    ".mjs": rb"\A// Made with charrnn\.",
    ".onnx": rb"\A..\x12\x07charrnn",
    ".json": rb'\A\{\s*("token_to_idx"|"made_with": "charrnn")',
}

_RUN_FILES = r"model\.safetensors|run\.json|(metrics|samples)\.jsonl|checkpoints"
_TF1_FILES = r"(config|chars_vocab)\.pkl|checkpoint|model\.ckpt-.*"
# These are named after a hash: the user's cache, a run's texts, and the strings of `texts=`.
_HASHED_PATHS = r"(corpora|downloads|texts)/[0-9a-f]{16}/[^/]+|texts/texts-[0-9a-f]{12}\.\w+"


def is_ours(path: Path) -> bool:
    """Whether charrnn wrote this file, and so may write it again."""
    if is_run_file(path) or is_cache_file(path):
        return True
    if re.search(rf"/({_HASHED_PATHS})$", path.absolute().as_posix()):
        return True
    return path.suffix in _EXPORTS and _starts_as(path, _EXPORTS[path.suffix])


def is_run_file(path: Path) -> bool:
    """Whether it is a model, or belongs to a run, to a sweep or to a char-rnn-tensorflow run."""
    folder, name = path.absolute().parent, path.name
    if name.startswith((".charrnn-", "events.out.tfevents")):
        return True
    if folder.parent.name == "texts" and re.fullmatch("[0-9a-f]{16}", folder.name):
        return _holds_run(folder.parent.parent)
    if path.suffix == ".safetensors" and _starts_as(path, _MODEL):
        return True
    if folder.name == "checkpoints" and re.fullmatch(r"step-\d+\.safetensors|model\.py", name):
        return _holds_run(folder.parent)
    if name == "checkpoints" and path.is_dir():  # A run that was killed early has left no step.
        return _holds_run(folder) or all(map(_is_left_by_run, path.iterdir()))
    if re.fullmatch(_RUN_FILES, name):
        return _holds_run(folder)
    if name == "sweep.json":
        return _starts_as(path, _SWEEP_RECORD)
    if name == "report.html":
        return _starts_as(path, _PAGE) and (_holds_run(folder) or (folder / "sweep.json").exists())
    return bool(re.fullmatch(_TF1_FILES, name)) and (folder / "chars_vocab.pkl").exists()


def is_cache_file(path: Path) -> bool:
    """Whether it belongs to a data cache, either ours or one of char-rnn-tensorflow."""
    if path.name not in ("vocab.pkl", "data.npy", "records.npy"):
        return False
    has_stamp = path.with_name(".charrnn-stamp.json").exists()
    if not (has_stamp or _is_vocabulary(path.with_name("vocab.pkl"))):
        return False
    with suppress(OSError, ValueError, EOFError):  # A damaged cache is still a cache.
        if path.suffix == ".npy":
            array = np.load(path, mmap_mode="r")
            return array.ndim == 1 and array.dtype.kind in "iu"
    return True


def _holds_run(folder: Path) -> bool:
    checkpoints = folder.glob("checkpoints/step-*.safetensors")
    return _starts_as(folder / "run.json", _RUN_RECORD) or any(
        _starts_as(path, _MODEL) for path in checkpoints
    )


def _is_left_by_run(path: Path) -> bool:
    return path.name == "model.py" or path.name.endswith(".partial")


def _is_vocabulary(path: Path) -> bool:
    with suppress(CharRNNError):
        return all(re.fullmatch(r"(?s).|<.+>", token) for token in read_characters(path))
    return False


def _starts_as(path: Path, signature: bytes) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return bool(re.search(signature, file.read(_HEAD_BYTES), re.DOTALL))
    return False
