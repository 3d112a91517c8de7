"""The progress bar of downloading and preparing."""

import sys

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, TimeRemainingColumn, TransferSpeedColumn
from rich.progress import Progress as Bar

from charrnn.events import Event, Reading


class TransferBar:
    """A callback that appears at the first `Reading` event, and only on a terminal."""

    def __init__(self) -> None:
        columns = BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()
        self._bar = Bar(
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
