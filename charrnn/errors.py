"""The exception that the package raises on purpose."""

from collections.abc import Sequence


class CharRNNError(Exception):
    """A problem that the user can mend. Its message names the cause and the fix."""


def describe(items: Sequence[str], most: int = 12) -> str:
    """A short list for a message, with invisible characters escaped."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return " ".join(map(repr, items[:most])) + more
