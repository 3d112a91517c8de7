"""The exception that the package raises on purpose, and the one that it listens for."""

import errno
import re
import shutil
import sys
from collections.abc import Sequence
from importlib.util import find_spec

ON_WINDOWS = sys.platform == "win32"


class CharRNNError(Exception):
    """A problem that the user can fix. Its message names the cause and the fix."""


class NotAPathError(CharRNNError):
    """There is no such file, and the name may be the text itself."""


class StopTraining(Exception):
    """Raise it in a callback to save the run and return from `train`. `resume=True` continues."""


def describe(items: Sequence[str], limit: int = 12) -> str:
    """Format a short list for a message, with invisible characters escaped."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return " ".join(map(repr, items[:limit])) + more


def install_command(*arguments: str, with_uv: bool = False) -> str:
    """Return the command that installs into this Python. An environment from uv has no pip."""
    python = "python" if shutil.which("python") == sys.executable else sys.executable
    words = [python, "-m", "pip", "install"]
    if with_uv or not find_spec("pip"):
        uv = [python, "-m", "uv"] if with_uv and not shutil.which("uv") else ["uv"]
        words = [*uv, "pip", "install", "--python", python]
    # Double quotes work in every shell, including Windows's.
    return " ".join(f'"{w}"' if re.search(r"[ <>\[]", w) else w for w in [*words, *arguments])


def is_closed_pipe(error: BaseException) -> bool:
    """Windows reports a write to a closed pipe as "Invalid argument", without a file name."""
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or (ON_WINDOWS and is_invalid)


def message_lines(message: str) -> list[str]:
    """Keras puts the cause of an error in bold, below a line about the layer that was called."""
    lines = message.replace("\x1b[1m", "").replace("\x1b[0m", "").splitlines()
    return [line.strip() for line in lines if line.strip() and "Exception encountered" not in line]
