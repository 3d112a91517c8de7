"""The exception that the package raises on purpose, and the one that it listens for."""

import errno
import sys
from collections.abc import Sequence

ON_WINDOWS = sys.platform == "win32"


class CharRNNError(Exception):
    """A problem that the user can fix. Its message names the cause and the fix."""


class StopTraining(Exception):
    """Raise it in a callback to save the run and return from `train`. `resume=True` continues."""


def describe(items: Sequence[str], limit: int = 12) -> str:
    """Format a short list for a message, with invisible characters escaped."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return " ".join(map(repr, items[:limit])) + more


def is_closed_pipe(error: BaseException) -> bool:
    """Windows reports a write to a closed pipe as "Invalid argument", without a file name."""
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or (ON_WINDOWS and is_invalid)


def message_lines(message: str) -> list[str]:
    """Keras puts the cause of an error in bold, below a line about the layer that was called."""
    lines = message.replace("\x1b[1m", "").replace("\x1b[0m", "").splitlines()
    return [line.strip() for line in lines if line.strip() and "Exception encountered" not in line]
