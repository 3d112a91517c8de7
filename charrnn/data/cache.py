"""The data cache: `vocab.pkl` and `data.npy`, and a stamp that says what they were made from."""

import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from charrnn.config import DataOptions
from charrnn.data import example
from charrnn.data.cleaning import Cleaning
from charrnn.data.corpus import Corpus
from charrnn.data.download import download_path, is_url
from charrnn.data.hdf5 import Hdf5Reader, is_hdf5, tokens_file
from charrnn.data.ids import read_ids, write_ids
from charrnn.data.places import user_cache_folder
from charrnn.data.progress import Progress, quietly
from charrnn.data.reading import Reader
from charrnn.data.sources import find_files
from charrnn.data.streams import count_ids
from charrnn.data.vocabulary import END, describe
from charrnn.errors import CharRNNError
from charrnn.files import remove_partial_files, replacing, write_error, write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
TEXT, VOCAB, IDS, HASHES = "input.txt", "vocab.pkl", "data.npy", "records.npy"
STAMP, LOCK = ".charrnn-stamp.json", ".charrnn-cache.lock"

# The rest say where the text is or how to split it, which the cache doesn't depend on.
_READING = [
    n for n in DataOptions.names() if n not in ("data", "data_dir", "val_frac", "test_frac")
]


def prepare(options: DataOptions, progress: Progress = quietly) -> Corpus:
    """The corpus, from its cache if that was made from these very bytes and options."""
    if options.data_dir is None:
        files = find_files(options.data, progress)
    elif Path(options.data_dir, TEXT).is_file():
        files = [Path(options.data_dir, TEXT)]
    else:
        return _without_text(Path(options.data_dir), options)

    folder = cache_folder(options)
    folder.mkdir(parents=True, exist_ok=True)
    inputs = [*files, *(tokens_file(path) for path in files if is_hdf5(path))]
    made_from = {"options": _reading_options(options), "sources": _fingerprint(inputs)}
    with FileLock(folder / LOCK):
        stamp = _read_stamp(folder)
        if not stamp or stamp["made_from"] != made_from:
            stamp = _build(files, options, folder, made_from, progress)
        corpus = _load(folder, stamp)
    for note in corpus.notes:
        log.warning("%s", note)
    return corpus


def cache_folder(options: DataOptions) -> Path:
    if options.data_dir is not None and not write_error(Path(options.data_dir)):
        return Path(options.data_dir)
    names = options.data or [str(options.data_dir)]
    places = [name if is_url(name) else str(Path(name).resolve()) for name in names]
    return user_cache_folder("corpora", json.dumps([places, _reading_options(options)]))


def clear(options: DataOptions) -> list[Path]:
    """Remove this corpus's cache and downloads, and return what was removed."""
    if options.data_dir is not None and not Path(options.data_dir, TEXT).is_file():
        raise CharRNNError(
            f"There is no {Path(options.data_dir, TEXT)} to rebuild from, so the cache stays."
        )
    folder = cache_folder(options)
    paths = [folder / name for name in (STAMP, IDS, VOCAB, HASHES)]
    paths += map(download_path, filter(is_url, options.data))
    with FileLock(folder / LOCK) if folder.is_dir() else nullcontext():
        present = [path for path in paths if path.exists()]
        for path in present:
            path.unlink()
    return present


def _build(
    files: list[Path], options: DataOptions, folder: Path, made_from: Any, progress: Progress
) -> dict[str, Any]:
    remove_partial_files(folder)
    reader: Reader | Hdf5Reader
    reader = (Hdf5Reader if any(map(is_hdf5, files)) else Reader)(files, options, progress)
    encoded = write_ids(reader.chunks(), folder / VOCAB, folder / IDS, options.max_vocab)
    if not encoded.counts:
        raise CharRNNError(
            f"There is no text in {describe(list(map(str, files)), 3)}: it is empty, or --skip "
            f"and the cleaning flags left nothing. {' '.join(reader.notes)}".strip()
        )
    if reader.has_records:
        with replacing(folder / HASHES) as file:
            np.save(file, np.concatenate(reader.hashes))
    stamp = {
        "format_version": FORMAT_VERSION,
        "made_from": made_from,
        "has_records": reader.has_records,
        "contents": _contents(folder, reader.has_records),
        "cleaning": dataclasses.asdict(reader.cleaning),
        "corpus": {
            **encoded._asdict(),
            "longest_record": reader.longest_record,
            "own_splits": reader.own_splits if isinstance(reader, Hdf5Reader) else None,
            "notes": reader.notes,
        },
    }
    write_json(folder / STAMP, stamp)  # last: until it is there, the files count for nothing
    return stamp


def _read_stamp(folder: Path) -> dict[str, Any] | None:
    """The stamp, if it is ours and the files beside it are the ones that it was written for."""
    try:
        stamp: dict[str, Any] = json.loads((folder / STAMP).read_bytes())
        is_ours = stamp["format_version"] == FORMAT_VERSION
        if is_ours and stamp["contents"] == _contents(folder, stamp["has_records"]):
            return stamp
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return None


def _load(folder: Path, stamp: dict[str, Any]) -> Corpus:
    return Corpus(
        folder,
        *read_ids(folder / VOCAB, folder / IDS),
        cleaning=Cleaning.from_json(stamp["cleaning"]),
        record_hashes=np.load(folder / HASHES, "r") if stamp["has_records"] else None,
        **stamp["corpus"],
    )


def _without_text(folder: Path, options: DataOptions) -> Corpus:
    """With no input.txt to rebuild from, the cache is trusted, whoever wrote it."""
    if not (folder / VOCAB).exists() or not (folder / IDS).exists():
        advice = "Put your text there, or name any file with --data."
        if folder.is_file():
            raise CharRNNError(f"--data_dir takes a folder. For a file, use --data {folder}.")
        if folder.name == example.SHAKESPEARE.name:
            advice = f"{example.WHERE_TO_GET_SHAKESPEARE} {advice}"
        raise CharRNNError(f"There is no {folder / TEXT}. {advice}")
    stamp = _read_stamp(folder)
    made_with = stamp["made_from"]["options"] if stamp else {"verbatim": True}
    for name, value in _reading_options(options).items():
        if name != "encoding" and made_with.get(name) != value:
            raise CharRNNError(
                f"--{name} needs the text, and {folder / TEXT} is gone. Put it back."
            )
    if stamp:
        return _load(folder, stamp)

    vocabulary, ids = read_ids(folder / VOCAB, folder / IDS)
    if not len(ids) or ids.min() < 0 or ids.max() >= len(vocabulary) or END in vocabulary.ids:
        raise CharRNNError(f"{folder / IDS} and {VOCAB} don't belong together. Put {TEXT} back.")
    counts, sha256 = count_ids(ids, len(vocabulary)), _contents(folder, has_records=False)
    return Corpus(folder, vocabulary, ids, counts, sha256, Cleaning(verbatim=True))


def _reading_options(options: DataOptions) -> dict[str, Any]:
    """Those that differ from their defaults, so that a new option leaves old caches valid."""
    values, defaults = options.pick(_READING), DataOptions().pick(_READING)
    changed: dict[str, Any] = {n: value for n, value in values.items() if value != defaults[n]}
    return json.loads(json.dumps(changed))


def _contents(folder: Path, has_records: bool) -> str:
    return _fingerprint(folder / name for name in [VOCAB, IDS] + [HASHES] * has_records)


def _fingerprint(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
