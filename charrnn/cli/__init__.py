"""The commands, one file each, and all that is drawn on the terminal."""

import sys
from types import TracebackType


def _hide_interrupts(
    kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    """Ctrl-C needs no traceback, even during the imports that come before `main`."""
    if kind is not KeyboardInterrupt:
        sys.__excepthook__(kind, error, traceback)


if "charrnn.api" not in sys.modules:  # Otherwise the user's own program is running.
    sys.excepthook = _hide_interrupts
