"""Strings as a corpus. They are written into the run's folder, so that the run can be resumed."""

import hashlib
import itertools
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from charrnn.errors import CharRNNError
from charrnn.files import replacing, require_writable_folder
from charrnn.options import TrainOptions
from charrnn.sources.decoding import mend_halves


def with_texts(
    options: TrainOptions, texts: str | Iterable[str], labels: Iterable[object] | None
) -> TrainOptions:
    if clash := options.given & {"data", "data_dir", "members", "format", "encoding", "field"}:
        raise CharRNNError(f"{min(clash)}= is for files. Leave it out, or leave out texts=.")
    if isinstance(texts, os.PathLike | bytes | Mapping) or not isinstance(texts, Iterable):
        kind = type(texts).__name__
        raise CharRNNError(f"texts= takes a string or strings, not a {kind}. A file goes in data=.")
    if labels is not None and (isinstance(texts, str) or isinstance(labels, str)):
        raise CharRNNError("labels= takes one label for each of a list of texts.")
    folder = Path(options.save_dir, "texts")
    require_writable_folder(folder, "save_dir")
    if isinstance(texts, str):
        path = _kept([mend_halves(texts)], folder, ".text")
    else:
        path = _kept(_rows(texts, labels), folder, ".jsonl")
    reading = {"data": path, "label_field": None if labels is None else "label"}
    return TrainOptions.of(options.pick(options.given) | reading)


def _rows(texts: Iterable[object], labels: Iterable[object] | None) -> Iterator[str]:
    pairs = itertools.zip_longest(texts, [] if labels is None else labels, fillvalue=...)
    for number, (text, label) in enumerate(pairs):
        if labels is not None and (text is ... or label is ...):
            raise CharRNNError("texts= and labels= differ in length.")
        if not (isinstance(text, str) or _is_missing(text)):
            raise CharRNNError(f"texts[{number}] is a {type(text).__name__}, not a string.")
        row = {"text": text} if labels is None else {"text": text, "label": label}
        yield json.dumps({key: None if _is_missing(v) else str(v) for key, v in row.items()}) + "\n"


def _is_missing(value: object) -> bool:
    """As an empty cell is in pandas."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _kept(lines: Iterable[str], folder: Path, suffix: str) -> Path:
    """Named by its content, so that an earlier run in the folder keeps its own."""
    with tempfile.TemporaryFile() as spool:
        spool.writelines(line.encode() for line in lines)
        if not spool.tell():
            raise CharRNNError("texts= is empty.")
        spool.seek(0)
        path = folder / f"texts-{hashlib.file_digest(spool, 'sha256').hexdigest()[:12]}{suffix}"
        spool.seek(0)
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(path, private=True) as file:
            shutil.copyfileobj(spool, file)
    return path
