"""Training from Python."""

import signal
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Unpack

from charrnn.api.keywords import TrainFlags
from charrnn.api.model import LanguageModel, load
from charrnn.api.signatures import takes_flags
from charrnn.cells import Cell
from charrnn.events import Callback, Event, Stepped, Stopped
from charrnn.options import TrainOptions
from charrnn.store.logs import Metrics
from charrnn.store.run_folder import RunFolder


class TrainResult(NamedTuple):
    model: LanguageModel  # the best on validation
    history: list[Metrics]  # the rows of metrics.jsonl


@takes_flags(TrainOptions)
def train(
    *, verbose: bool = True, callbacks: Iterable[Callback] = (), **flags: Unpack[TrainFlags]
) -> TrainResult:
    """Train as `charrnn train` does; the arguments have its flags' names.

    `model` may also be a cell. Each of the `callbacks` gets every event of `charrnn.events`. With
    `verbose`, a line is printed at each validation. Ctrl-C saves the run, which `resume=True`
    continues, and raises KeyboardInterrupt.
    """
    began, signals = time.monotonic(), list[int]()
    # Imported here, so that a program that only samples starts sooner.
    from charrnn.edits.cell_lookup import not_a_cell
    from charrnn.training.run import run

    model = flags.get("model")
    cell = model if isinstance(model, Cell) else None
    if callable(model) and not cell:
        raise not_a_cell(getattr(model, "__name__", "The model"))
    options = TrainOptions.of({**flags, "model": cell.name if cell else model})
    listeners = [*callbacks, _print_validation] if verbose else list(callbacks)

    def announce(event: Event) -> None:
        if isinstance(event, Stopped) and event.reason == "signal":
            signals.append(event.signal)
        for listener in listeners:
            listener(event)

    best = run(options, cell, announce, began)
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
