"""The exception that the package raises on purpose, and the one that it listens for."""

from collections.abc import Sequence


class CharRNNError(Exception):
    """A problem that the user can mend. Its message names the cause and the fix."""


class StopTraining(Exception):
    """Raise it in a callback: the run is saved, and `train` returns. `resume=True` goes on."""


def describe(items: Sequence[str], most: int = 12) -> str:
    """A short list for a message, with invisible characters escaped."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return " ".join(map(repr, items[:most])) + more
