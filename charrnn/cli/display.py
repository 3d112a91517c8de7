"""Training as the user sees it: a live bar on a terminal, and plain lines elsewhere."""

import sys
from typing import TextIO

from rich.console import Console
from rich.padding import Padding
from rich.progress import BarColumn, Progress
from rich.text import Text

from charrnn.cli import summary
from charrnn.cli.output import discard, duration, printable
from charrnn.cli.transfer_bar import TransferBar
from charrnn.events import Event, Sampled, Started, Stepped, Stopped


class Display:
    def __init__(self, prog: str, is_brief: bool = False) -> None:
        """A brief one, for a sweep, shows no more than each run's progress."""
        self._is_brief = is_brief
        self._transfer_bar = TransferBar()
        self._prog, self._estimated = prog, False
        self._bar: Progress | None = None
        self._started: Started | None = None  # in a cluster, only the chief's is
        self._val_losses: dict[int, float] = {}  # by step

    def __call__(self, event: Event) -> None:
        self._transfer_bar(event)
        match event:
            case Started():
                self._start(event)
            case Stepped():
                self._step(event)
            case Sampled() if self._bar and not self._is_brief:
                held_out = "" if event.val_loss is None else f", val_loss {event.val_loss:.3f}"
                self._bar.console.print(Text(f"Step {event.step:,}{held_out}", "bold"))
                self._bar.console.print(Padding(Text(printable(event.text), "dim"), (0, 0, 1, 2)))
            case Stopped() if self._started:
                self.close()
                if not self._is_brief:
                    _write(summary.closing(self._started, event, self._val_losses, self._prog))

    def close(self) -> None:
        self._transfer_bar.close()
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _start(self, event: Started) -> None:
        self.close()
        if not (self._is_brief and self._started):
            _write(summary.opening(event))
        self._started, self._val_losses = event, {}
        if sys.stdout.isatty():
            columns = "{task.description}", BarColumn(None), "{task.fields[figures]}"
            console = Console(highlight=False)
            self._bar = Progress(*columns, console=console, transient=True, refresh_per_second=4)
            self._task = self._bar.add_task("Starting", figures="", total=None)
            self._bar.start()

    def _step(self, event: Stepped) -> None:
        # The first step traces the graph, so it tells nothing of the pace.
        has_pace = self._started and event.step > self._started.step + 1
        if has_pace and not self._estimated and not self._is_brief:
            self._estimated = True
            _write(f"Time       about {duration(event.seconds_left)} to go\n")
        if event.val_loss is not None:
            self._val_losses[event.step] = event.val_loss
        if not self._bar:
            held_out = f"\nstep {event.step}: val_loss = {event.val_loss or 0:.3f}"
            _write(event.progress_line() + ("" if event.val_loss is None else held_out), sys.stdout)
            return
        val = f"  val {self._val_losses[max(self._val_losses)]:.3f}" if self._val_losses else ""
        self._bar.update(
            self._task,
            description=f"{event.step:,}/{event.total_steps:,}",
            completed=event.step,
            total=event.total_steps,
            figures=f"loss {event.train_loss:.3f}{val}  "
            f"{event.chars_per_second:,.0f} chars/s  {duration(event.seconds_left)} left",
        )


def _write(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stderr
    try:
        print(printable(text), file=stream, flush=True)
    except OSError:  # Ctrl-C ends `| tee` before us, and the run must still be saved
        discard(stream)
