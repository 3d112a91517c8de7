"""Project Gutenberg's header and licence, which stand around each of its books."""

import itertools
import re
from collections.abc import Iterable, Iterator

from charrnn.options import DataOptions
from charrnn.sources.source import HEAD_BYTES, Source

_FLAGS = re.IGNORECASE | re.MULTILINE
_START = re.compile(
    r"\*\*\* ?START OF TH(E|IS) [A-Z ]{0,20}PROJECT GUTENBERG[^*]{0,400}\*\*\*"
    r"|\*END.THE SMALL PRINT.*",
    _FLAGS,
)
_END = re.compile(r"^[ *]*END OF (THE |THIS )?(COPYRIGHTED )?PROJECT GUTENBERG", _FLAGS)
# A whole start or end mark. The book's title in it may continue on a second line.
_MARK = re.compile(
    rf"^[ \t\ufeff]*(?P<start>{_START.pattern})"
    rf"|(?=[ ]*\*){_END.pattern}[^*]{{0,400}}\*\*\*+"
    rf"|{_END.pattern}.*(\n\w.*(?=\n\s*\*\*\* ?END))?",
    _FLAGS,
)
_FIRST_LINE_OF_HEADER = re.compile(
    r"^[^\w\n]*(The )?Project Gutenberg(['\u2019]s | E-?(book|text)( of\b|,))", _FLAGS
)
_END_OF_LICENCE = re.compile(
    r"hear\s+about\s+new\s+eBooks\.|gutenberg\.\w+/GUTINDEX\.ALL|END: FULL LICENSE[ *]*"
    r"|\*END.THE SMALL PRINT.*",
    _FLAGS,
)
_LINES_OF_LICENCE = re.compile(
    r"(\s*^.*(Project Gutenberg|FULL LICENSE|Updated editions will replace).*)*", _FLAGS
)
_BLANK_LINES = re.compile(r"(\s*\n)?")
_MAX_CHARS = 30_000  # Neither a header nor a licence is longer.
_HELD = 1000  # at a chunk's end, where a mark may be cut in two


def is_mentioned(start: str) -> bool:
    return "project gutenberg" in start[:HEAD_BYTES].lower()


def without_licence(
    chunks: Iterable[str], source: Source, options: DataOptions, advice: str
) -> Iterator[str]:
    chunks, start = iter(chunks), ""
    while len(start) < _MAX_CHARS and (chunk := next(chunks, None)) is not None:
        start += chunk
    chunks = itertools.chain([start], chunks)
    if not (is_mentioned(start) and _START.search(start, 0, _MAX_CHARS)):
        return chunks
    source.note(f"Project Gutenberg's header and licence are left out; {advice}.")
    return _between_marks(chunks) if options.data_version < 3 else _strip_boilerplate(chunks)


def _strip_boilerplate(chunks: Iterable[str]) -> Iterator[str]:
    """Remove each header and each licence, and keep any text before, between and after books."""
    text = ""
    for chunk in itertools.chain(filter(None, chunks), [""]):
        text += chunk
        while mark := _MARK.search(text):
            if chunk and len(text) < mark.end() + _MAX_CHARS:
                break  # The end of the licence may be in the next chunk.
            if mark["start"]:
                header = _start_of_header(text, mark, max(mark.start() - _MAX_CHARS, 0))
                kept, end = text[:header], mark.end()
            else:
                kept, end = text[: mark.start()].rstrip() + "\n", _end_of_licence(text, mark)
            if kept.strip():
                yield kept
            text = text[_end_of(_BLANK_LINES, text, end, len(text)) :]
        if not mark and len(text) > 3 * _MAX_CHARS:  # Hold back enough for the next header.
            done = text.rfind("\n", 0, -2 * _MAX_CHARS) + 1 or len(text) - 2 * _MAX_CHARS
            yield text[:done]
            text = text[done:]
    yield text


def _start_of_header(text: str, mark: re.Match[str], earliest: int) -> int:
    """If the header's first line isn't found, only the mark is removed."""
    lines = _FIRST_LINE_OF_HEADER.finditer(text, earliest, mark.start())
    starts = [line.start() for line in lines] or [mark.start()]
    # The old headers, which end with the small print, give the title several times.
    return starts[0] if "SMALL PRINT" in mark[0].upper() else starts[-1]


def _end_of_licence(text: str, mark: re.Match[str]) -> int:
    """If the licence's last words aren't found, only the lines that name it are removed."""
    start, limit = mark.end(), mark.end() + _MAX_CHARS
    if next_end := _END.search(text, start, limit):
        limit = next_end.start()
    if next_start := _START.search(text, start, limit):
        header = _start_of_header(text, next_start, start)
        # Small print that has no header before it is this book's licence.
        is_licence = header == next_start.start() and _END_OF_LICENCE.match(next_start[0])
        limit = next_start.end() if is_licence else header
    ends = [found.end() for found in _END_OF_LICENCE.finditer(text, start, limit)]
    return ends[-1] if ends else _end_of(_LINES_OF_LICENCE, text, start, limit)


def _end_of(pattern: re.Pattern[str], text: str, start: int, limit: int) -> int:
    found = pattern.match(text, start, limit)
    return found.end() if found else start


def _between_marks(chunks: Iterable[str]) -> Iterator[str]:
    """Keep only the books, as data version 2 did."""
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
