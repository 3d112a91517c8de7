"""Training from Python."""

import signal
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from charrnn.api.model import LanguageModel, load
from charrnn.config import TrainOptions
from charrnn.data.progress import Progress, quietly
from charrnn.store.logs import read_log
from charrnn.store.run_folder import RunFolder

if TYPE_CHECKING:
    from charrnn.training.events import Listener, Stopped


class TrainResult(NamedTuple):
    model: LanguageModel  # the best on validation
    history: list[dict[str, Any]]  # the rows of metrics.jsonl


def train(*, verbose: bool = True, **flags: Any) -> TrainResult:
    """Train as `charrnn train` does; the arguments have its flags' names.

    With `verbose`, a line is printed at each validation. Ctrl-C saves the run, which
    `resume=True` continues, and raises KeyboardInterrupt.
    """
    from charrnn.training.events import Stepped

    def show(event: object) -> None:
        if verbose and isinstance(event, Stepped) and event.validates:
            held_out = "" if event.val_loss is None else f", val_loss = {event.val_loss:.3f}"
            print(event.progress_line() + held_out, flush=True)

    stopped = train_and_report(flags, show, quietly, time.monotonic())
    if stopped and stopped.reason == "signal":
        signal.raise_signal(stopped.signal)  # now that all is saved, let it do what it would have
    folder = RunFolder(flags.get("save_dir") or TrainOptions.save_dir)
    model = LanguageModel(stopped.best) if stopped else load(folder.path)
    return TrainResult(model, read_log(folder.metrics))


def train_and_report(
    flags: dict[str, Any], listener: "Listener", progress: Progress, began: float
) -> "Stopped | None":
    # Imported here, so that a program that only samples starts sooner.
    from charrnn.export.page import write_report
    from charrnn.training.events import Stopped
    from charrnn.training.run import run

    def listen(event: Any) -> None:
        if isinstance(event, Stopped):
            write_report(RunFolder(flags.get("save_dir") or TrainOptions.save_dir), event.best)
        listener(event)

    return run(flags, listen, progress, began)
