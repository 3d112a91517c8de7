"""Stopping a run between two steps."""

import signal
import threading
from typing import Any, Self


class StopRequest:
    """Turns Ctrl-C and SIGTERM into a request, which the loop answers between two steps."""

    BY_CALLBACK = 1000  # This replaces a signal's number when a callback asks for the stop.

    def __init__(self) -> None:
        self.signal = 0
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # Only it can set handlers.
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, _frame: object) -> None:
        if self.signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
