"""Cutting plain text into records, and choosing which records to keep."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Ints
from charrnn.errors import CharRNNError
from charrnn.sources.limits import MAX_RECORD_CHARS

# With the number of line breaks in each.
_SEPARATORS = {"line": (r"\r?\n", 1), "paragraph": (r"\r?\n[ \t\r]*\n", 2), "file": (r"(?!)", 0)}


class Record(NamedTuple):
    text: str
    line: int  # where it starts in its file, from 1
    label: str | None = None


def joined(texts: list[str]) -> str:
    """Several fields as one record."""
    return texts[0] if len(texts) == 1 else "\n".join(filter(str.strip, texts))


def cut_text(
    chunks: Iterable[str], name: str, records: str | None, separator: str | None
) -> Iterator[Record]:
    """By --records or --record_separator."""
    pattern, breaks = _SEPARATORS[records or "file"]
    if separator:
        pattern, breaks = re.escape(separator), separator.count("\n")
    line = 1
    for text in split_records(chunks, pattern, name):
        inner = text.count("\n")
        blank = inner and inner - text.lstrip().count("\n")
        yield Record(text, line + blank)
        line += inner + breaks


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
