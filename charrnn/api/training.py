"""Training from Python."""

import signal
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Unpack

from charrnn.api.keywords import TrainFlags
from charrnn.api.model import LanguageModel, load
from charrnn.api.notebook import LiveBar, is_in_notebook
from charrnn.api.signatures import takes_flags
from charrnn.cells import Cell
from charrnn.errors import CharRNNError
from charrnn.events import Callback, Event, Stepped, Stopped
from charrnn.options import TrainOptions
from charrnn.store.logs import Metrics
from charrnn.store.run_folder import RunFolder


class TrainResult(NamedTuple):
    model: LanguageModel  # the best on validation
    history: list[Metrics]  # the rows of metrics.jsonl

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
    """Train as `charrnn train` does; the arguments have its flags' names.

    In place of `data`, `texts` is a string of running text, or strings that are records, perhaps
    with `labels`. `model` may also be a cell. Each of the `callbacks` gets every event of
    `charrnn.events`, and may raise `StopTraining`. `verbose` prints a line at each validation, or
    in a notebook shows a bar. Ctrl-C saves the run, which `resume=True` continues, and raises
    KeyboardInterrupt.
    """
    began, signals = time.monotonic(), list[int]()
    # Imported here, so that a program that only samples starts sooner.
    from charrnn.api.texts import with_texts
    from charrnn.edits.cell_lookup import not_a_cell
    from charrnn.sources.files import NotAPathError
    from charrnn.training.run import run

    model = flags.get("model")
    cell = model if isinstance(model, Cell) else None
    if callable(model) and not cell:
        raise not_a_cell(getattr(model, "__name__", "The model"))
    options = TrainOptions.of({**flags, "model": cell.name if cell else model})
    if texts is not None:
        options = with_texts(options, texts, labels)
    elif labels is not None:
        raise CharRNNError("labels= goes with texts=. For a file, give label_field=.")
    listeners = list(callbacks)
    if verbose:
        listeners.insert(0, LiveBar() if is_in_notebook() else _print_validation)

    def announce(event: Event) -> None:
        if isinstance(event, Stopped) and event.reason == "signal":
            signals.append(event.signal)
        for listener in listeners:
            listener(event)

    try:
        best = run(options, cell, announce, began)
    except NotAPathError as error:
        raise CharRNNError(f"{error} In Python, strings to train on go in texts=.") from error
    for number in signals:
        signal.raise_signal(number)  # now that all is saved, let it do what it would have
    folder = Path(options.save_dir)
    trained = (
        LanguageModel(best, folder, options.network) if best else load(folder, options.network)
    )
    return TrainResult(trained, RunFolder(folder).metrics.read())


def _print_validation(event: Event) -> None:
    if isinstance(event, Stepped) and event.validates:
        held_out = "" if event.val_loss is None else f", val_loss = {event.val_loss:.3f}"
        print(event.progress_line() + held_out, flush=True)
