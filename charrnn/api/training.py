"""Training from Python."""

import hashlib
import itertools
import json
import math
import os
import signal
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Unpack

from charrnn.api.keywords import TrainFlags, takes_flags
from charrnn.api.model import LanguageModel, load
from charrnn.api.notebook import NotebookProgress, is_in_notebook
from charrnn.errors import CharRNNError, NotAPathError
from charrnn.events import Callback, Event, Stepped, Stopped
from charrnn.files import require_writable_folder, write_bytes
from charrnn.options import TrainOptions
from charrnn.options.base import Flags
from charrnn.project import split_cell
from charrnn.store.run_folder import Metrics, RunFolder
from charrnn.strings import fix_surrogates
from charrnn.training.job import run_job


class TrainResult(NamedTuple):
    model: LanguageModel  # This is the best model on validation.
    history: list[Metrics]  # These are the rows of metrics.jsonl.

    def _repr_html_(self) -> str | None:
        return self.model._repr_html_()


@takes_flags(TrainOptions)
def train(
    *,
    texts: str | Iterable[str] | None = None,
    labels: Iterable[object] | None = None,
    verbose: bool = True,
    callbacks: Iterable[Callback] = (),
    **flags: Unpack[TrainFlags],
) -> TrainResult:
    """Train as `python train.py` does. The arguments have the names of its flags.

    In place of `data`, `texts` is one string of continuous text, or a list of records, which may
    have `labels`. `model` may also be a cell. Each of the `callbacks` gets every event of
    `charrnn.events`, and may raise `StopTraining`. `verbose` prints a line at each validation, or
    shows a progress bar in a notebook. Ctrl-C saves the run and raises KeyboardInterrupt, and
    `resume=True` continues it.
    """
    began, signals = time.monotonic(), list[int]()
    values, cell = split_cell(flags)
    typed: Flags = TrainOptions.validated(values)
    if texts is not None:
        typed = with_texts(typed, texts, labels)
    elif labels is not None:
        raise CharRNNError("labels= belongs with texts=. For a file, give label_field=.")
    listeners = list(callbacks)
    if verbose:
        listeners.insert(0, NotebookProgress() if is_in_notebook() else _print_validation)

    def emit(event: Event) -> None:
        if isinstance(event, Stopped) and event.reason == "signal":
            signals.append(event.signal)
        for listener in listeners:
            listener(event)

    try:
        best = run_job(typed, cell, emit, began)
    except NotAPathError as error:
        raise CharRNNError(f"{error} In Python, strings to train on go in texts=.") from error
    for number in signals:
        signal.raise_signal(number)  # Everything is saved, so the signal can now have its effect.
    options = TrainOptions.of(typed)
    folder = Path(options.save_dir)
    model = LanguageModel(best, folder, options.network) if best else load(folder, options.network)
    return TrainResult(model, RunFolder(folder).metrics.read())


def with_texts(flags: Flags, texts: object, labels: Iterable[object] | None) -> Flags:
    """Write the strings to a file in the run's folder, which then is the run's --data."""
    if clash := flags.keys() & {"data", "data_dir", "members", "format", "encoding", "field"}:
        raise CharRNNError(f"{min(clash)}= is for files. Remove it, or remove texts=.")
    if isinstance(texts, os.PathLike | bytes | Mapping) or not isinstance(texts, Iterable):
        kind = type(texts).__name__
        raise CharRNNError(f"texts= takes a string or strings, not a {kind}. A file goes in data=.")
    if labels is not None and (isinstance(texts, str) or isinstance(labels, str)):
        raise CharRNNError("labels= takes one label for each of a list of texts.")
    folder = RunFolder(TrainOptions.of(flags).save_dir).texts
    require_writable_folder(folder, "save_dir")
    if isinstance(texts, str):
        path = _store([fix_surrogates(texts)], folder, ".text")
    else:
        path = _store(_json_lines(texts, labels), folder, ".jsonl")
    reading = {"data": path, "label_field": None if labels is None else "label"}
    return TrainOptions.validated({**flags, **reading})


def _json_lines(texts: Iterable[object], labels: Iterable[object] | None) -> Iterator[str]:
    pairs = itertools.zip_longest(texts, [] if labels is None else labels, fillvalue=...)
    for number, (text, label) in enumerate(pairs):
        if labels is not None and (text is ... or label is ...):
            raise CharRNNError("texts= and labels= differ in length.")
        if not (isinstance(text, str) or _is_missing(text)):
            raise CharRNNError(f"texts[{number}] is a {type(text).__name__}, not a string.")
        row = {"text": text} if labels is None else {"text": text, "label": label}
        yield json.dumps({key: None if _is_missing(v) else str(v) for key, v in row.items()}) + "\n"


def _is_missing(value: object) -> bool:
    """In pandas, an empty cell is NaN."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _store(lines: Iterable[str], folder: Path, suffix: str) -> Path:
    """The file is named by its content, so that an earlier run in the folder keeps its own."""
    if not (content := "".join(lines).encode()):
        raise CharRNNError("texts= is empty.")
    path = folder / f"texts-{hashlib.sha256(content).hexdigest()[:12]}{suffix}"
    folder.mkdir(parents=True, exist_ok=True)
    write_bytes(path, content, private=True)
    return path


def _print_validation(event: Event) -> None:
    if isinstance(event, Stepped) and event.validates:
        val_loss = "" if event.val_loss is None else f", val_loss = {event.val_loss:.3f}"
        print(event.progress_line() + val_loss, flush=True)
