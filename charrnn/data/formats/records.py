"""Records, and cutting plain text into them."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Ints
from charrnn.data.archives import MAX_RECORD_CHARS
from charrnn.data.cleaning import user_pattern
from charrnn.errors import CharRNNError
from charrnn.options import DataOptions

# For each value of --records, this has the separator and the number of line breaks in it.
_SEPARATORS = {"line": (r"\r?\n", 1), "paragraph": (r"\r?\n[ \t\r]*\n", 2), "file": (r"(?!)", 0)}


class Record(NamedTuple):
    text: str
    line: int  # The record starts on this line of its file, counted from 1.
    label: str | None = None
    values: tuple[str, ...] = ()  # These are the fields that --where tests.


def cut_text(chunks: Iterable[str], name: str, options: DataOptions) -> Iterator[Record]:
    """Cut the text as --records, --record_separator or --record_start says."""
    pattern, separator_lines = _SEPARATORS[options.records or "file"]
    if separator := options.record_separator:
        pattern, separator_lines = re.escape(separator), separator.count("\n")
    if options.record_start:
        texts = _split_before(chunks, options.record_start, name)
    else:
        texts = split_records(chunks, pattern, name)
    line = 1
    for text in texts:
        breaks = text.count("\n")
        leading_blank_lines = breaks - text.lstrip().count("\n") if breaks else 0
        yield Record(text, line + leading_blank_lines)
        line += breaks + separator_lines


def split_records(chunks: Iterable[str], separator: str, name: str) -> Iterator[str]:
    """Yield the text between matches of the pattern `separator`, across chunk boundaries."""
    split, unfinished = re.compile(separator).split, ""
    for chunk in chunks:
        *records, unfinished = split(unfinished + chunk)
        # A chunk is much shorter than the limit, so only these two can exceed it.
        for record in [*records[:1], unfinished]:
            check_length(record, name)
        yield from records
    if unfinished:
        yield unfinished


def _split_before(chunks: Iterable[str], pattern: str, name: str) -> Iterator[str]:
    text = ""
    for chunk in itertools.chain(filter(None, chunks), [""]):
        text += chunk
        with user_pattern(pattern, "--record_start", len(text)) as (regex, seconds):
            marks = [mark.span() for mark in regex.finditer(text, timeout=seconds)]
        # A match on the last line may still change with the next chunk.
        limit = text.rfind("\n") if chunk and "\n" in text else len(text) - bool(chunk)
        cuts = [0, *(start for start, end in marks if start and end <= limit)]
        *records, text = (
            text[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True)
        )
        for record in [*records[:1], text]:
            check_length(record, name)
        yield from records
    yield text


def check_length(record: str, name: str) -> None:
    if len(record) > MAX_RECORD_CHARS:
        raise CharRNNError(
            f"{name} has a record of more than {MAX_RECORD_CHARS:,} characters, which is the "
            "limit. Cut it into shorter records, or read it as continuous text with --records none."
        )


class SeenHashes:
    """A set of 64-bit hashes that needs only 8 bytes for each. It is stored as sorted arrays, which
    are merged as they grow."""

    def __init__(self) -> None:
        self._arrays: list[Ints] = []

    def add(self, hashes: Ints) -> Ints:
        """Add the hashes, and return the indices of those that were new."""
        new, indices = np.unique(hashes, return_index=True)
        for array in self._arrays:
            is_new = array.take(array.searchsorted(new), mode="clip") != new
            new, indices = new[is_new], indices[is_new]
        if len(new):
            while self._arrays and len(self._arrays[-1]) <= 2 * len(new):
                new = np.concatenate([self._arrays.pop(), new])
                new.sort(kind="stable")
            self._arrays.append(new)
        return np.sort(indices)
