"""Cutting plain text into records, and choosing which records to keep."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from charrnn.arrays import Ints
from charrnn.errors import CharRNNError
from charrnn.sources.limits import MAX_RECORD_CHARS

_SEPARATORS = {"line": r"\r?\n", "paragraph": r"\r?\n[ \t\r]*\n", "file": r"(?!)"}


def separator_pattern(records: str | None, record_separator: str | None) -> str:
    return re.escape(record_separator) if record_separator else _SEPARATORS[records or "file"]


def split_records(chunks: Iterable[str], separator: str, name: str) -> Iterator[str]:
    """The text between matches of `separator`, wherever the chunks happen to end."""
    split, unfinished = re.compile(separator).split, ""
    for chunk in chunks:
        *records, unfinished = split(unfinished + chunk)
        # A chunk is far below the limit, so only these two can have outgrown it.
        for record in [*records[:1], unfinished]:
            check_length(record, name)
        yield from records
    if unfinished:
        yield unfinished


def check_length(record: str, place: str) -> None:
    if len(record) > MAX_RECORD_CHARS:
        raise CharRNNError(
            f"{place} has a record of more than {MAX_RECORD_CHARS:,} characters, which is the "
            "limit. Cut it finer, or read it as running text with --records none."
        )


class SeenHashes:
    """A set of 64-bit hashes in 8 bytes each: sorted runs, merged as they grow."""

    def __init__(self) -> None:
        self._runs: list[Ints] = []

    def add(self, hashes: Ints) -> Ints:
        """Add them, and return the positions of those that were new."""
        fresh, positions = np.unique(hashes, return_index=True)
        for run in self._runs:
            is_new = run.take(run.searchsorted(fresh), mode="clip") != fresh
            fresh, positions = fresh[is_new], positions[is_new]
        if len(fresh):
            while self._runs and len(self._runs[-1]) <= 2 * len(fresh):
                fresh = np.concatenate([self._runs.pop(), fresh])
                fresh.sort(kind="stable")
            self._runs.append(fresh)
        return np.sort(positions)
