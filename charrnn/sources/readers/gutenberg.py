"""Project Gutenberg's header and licence, which stand around each of its books."""

import itertools
import re
from collections.abc import Iterable, Iterator

from charrnn.sources.source import HEAD_BYTES, Source

_START = re.compile(
    r"\*\*\* ?START OF TH(E|IS) [A-Z ]{0,20}PROJECT GUTENBERG[^*]{0,400}\*\*\*"
    r"|\*END.THE SMALL PRINT.*",
    re.IGNORECASE,
)
_END = re.compile(
    r"^[ *]*END OF (THE |THIS )?(COPYRIGHTED )?PROJECT GUTENBERG", re.IGNORECASE | re.MULTILINE
)
_LONGEST_HEADER = 30_000
_HELD = 1000  # at a chunk's end, where a mark may be cut in two


def is_mentioned(start: str) -> bool:
    return "project gutenberg" in start[:HEAD_BYTES].lower()


def without_licence(chunks: Iterable[str], source: Source, advice: str) -> Iterator[str]:
    chunks, start = iter(chunks), ""
    while len(start) < _LONGEST_HEADER and (chunk := next(chunks, None)) is not None:
        start += chunk
    chunks = itertools.chain([start], chunks)
    if not (is_mentioned(start) and _START.search(start, 0, _LONGEST_HEADER)):
        return chunks
    source.note(f"Project Gutenberg's header and licence are left out; {advice}.")
    return _between_marks(chunks)


def _between_marks(chunks: Iterable[str]) -> Iterator[str]:
    """Several books may have been joined in one file."""
    text, in_book, at_start = "", False, True
    for chunk in itertools.chain(filter(None, chunks), [""]):
        text += chunk
        while mark := (_END if in_book else _START).search(text):
            if in_book:
                last = text[: mark.start()]
                yield (last.lstrip("\r\n") if at_start else last).rstrip() + "\n"
            text, in_book, at_start = text[mark.end() :], not in_book, True
        done = max(len(text) - _HELD, 0) if chunk else len(text)
        if in_book and done:
            yield text[:done].lstrip("\r\n") if at_start else text[:done]
            at_start = False
        text = text[done:]
