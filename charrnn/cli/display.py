"""Progress bars and tables. When the output is not a terminal, progress is printed as lines."""

import sys
from typing import TYPE_CHECKING, TextIO

from rich.console import Console
from rich.padding import Padding
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    TimeRemainingColumn,
    TransferSpeedColumn,
)
from rich.table import Table
from rich.text import Text

from charrnn.cli.output import printable, redirect_to_null
from charrnn.cli.summary import end_summary, format_duration, start_summary
from charrnn.events import Event, Reading, Sampled, Started, Stepped, Stopped

if TYPE_CHECKING:
    from charrnn import Run


class ReadingProgress:
    """A callback that shows a bar on a terminal while text is downloaded or preprocessed."""

    def __init__(self) -> None:
        columns = BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()
        self._bar = Progress(
            "{task.description}",
            *columns,
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._task = self._bar.add_task("")

    def __call__(self, event: Event) -> None:
        if isinstance(event, Reading):
            self._bar.update(
                self._task, description=event.task, completed=event.done, total=event.total
            )
            self._bar.start()

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


class TrainingProgress:
    """A callback that shows the summaries, the progress and the samples of a run.

    In a sweep, it shows only the summary at the start of the first run, and each run's progress.
    """

    def __init__(self, prog: str, *, is_sweep: bool = False) -> None:
        self._prog, self._is_sweep = prog, is_sweep
        self._reading = ReadingProgress()
        self._bar: Progress | None = None
        self._started: Started | None = None  # In a cluster, only the chief gets this event.
        self._val_loss: float | None = None
        self._has_shown_eta = False

    def __call__(self, event: Event) -> None:
        self._reading(event)
        match event:
            case Started():
                self._on_start(event)
            case Stepped():
                self._on_step(event)
            case Sampled() if self._bar and not self._is_sweep:
                val_loss = "" if event.val_loss is None else f", val_loss {event.val_loss:.3f}"
                self._bar.console.print(Text(f"Step {event.step:,}{val_loss}", "bold"))
                self._bar.console.print(Padding(Text(printable(event.text), "dim"), (0, 0, 1, 2)))
            case Stopped() if self._started:
                self.close()
                if not self._is_sweep:
                    _print(end_summary(self._started, event, self._prog), sys.stderr)

    def close(self) -> None:
        self._reading.close()
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _on_start(self, event: Started) -> None:
        self.close()
        if not (self._is_sweep and self._started):
            _print(start_summary(event), sys.stderr)
        self._started, self._val_loss = event, None
        if sys.stdout.isatty():
            columns = "{task.description}", BarColumn(None), "{task.fields[metrics]}"
            console = Console(highlight=False)
            self._bar = Progress(*columns, console=console, transient=True, refresh_per_second=4)
            self._task = self._bar.add_task("Starting", metrics="", total=None)
            self._bar.start()

    def _on_step(self, event: Stepped) -> None:
        time_left = format_duration(event.seconds_left)
        # The first step traces the graph, so its duration says nothing about the speed.
        knows_speed = self._started and event.step > self._started.step + 1
        if knows_speed and not self._has_shown_eta and not self._is_sweep:
            self._has_shown_eta = True
            _print(f"Time       about {time_left} to go\n", sys.stderr)
        if event.val_loss is not None:
            self._val_loss = event.val_loss
        if self._bar:
            val_loss = "" if self._val_loss is None else f"  val {self._val_loss:.3f}"
            self._bar.update(
                self._task,
                description=f"{event.step:,}/{event.total_steps:,}",
                completed=event.step,
                total=event.total_steps,
                metrics=f"loss {event.train_loss:.3f}{val_loss}  "
                f"{event.chars_per_second:,.0f} chars/s  {time_left} left",
            )
        else:
            _print(event.progress_line(), sys.stdout)
            if event.val_loss is not None:
                _print(f"step {event.step}: val_loss = {event.val_loss:.3f}", sys.stdout)


def print_runs(runs: list["Run"]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in ("run", "start", "state", "steps", "time", "val_loss", "settings that differ"):
        table.add_column(heading, overflow="fold")
    validated = [run for run in runs if run.best_val_loss is not None]
    for run in sorted(runs):
        loss = "-"
        if run.best_val_loss is not None:
            loss = f"{run.best_val_loss:.4f}"
            if not run.comparable:
                loss += " *"
            elif run.rank == 1:
                loss += " best"
        cells = (
            run.path,
            run.start.replace("starter", "pretrained"),
            "diverged" if run.diverged else run.state,
            f"{run.step:,}",
            format_duration(run.seconds),
            loss,
            " ".join(f"{name}={v}" for name, v in run.settings.items() if v not in (None, ())),
        )
        table.add_row(*(Text(printable(cell)) for cell in cells))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
    if not all(run.comparable for run in validated):
        print("* Not comparable with the other losses: it was measured on different text.")
    if validated and not any(run.rank for run in runs):
        print(
            "No run is marked as best: the runs had different starts, or weights that were trained "
            "for only one of their networks. Compare them with --from_scratch."
        )


def _print(text: str, stream: TextIO) -> None:
    try:
        print(printable(text), file=stream, flush=True)
    except OSError:  # With `| tee`, Ctrl-C closes the pipe, and the run must still be saved.
        redirect_to_null(stream)
