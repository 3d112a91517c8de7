"""How slow work tells its caller where it is."""

from collections.abc import Callable

# What is being done, bytes so far, and bytes in all if that is known.
Progress = Callable[[str, int, int | None], None]


def quietly(task: str, done: int, total: int | None) -> None:
    """The progress callback of a caller that draws nothing."""
