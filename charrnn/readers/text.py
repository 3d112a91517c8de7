"""Plain text, without the licence of Project Gutenberg or the markup of Aozora Bunko."""

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from charrnn.readers.archives import HEAD_BYTES, Source
from charrnn.readers.decoding import decode
from charrnn.readers.records import split_records
from charrnn.readers.spec import Spec


def read_text(source: Source, spec: Spec) -> Iterator[str]:
    chunks = decode(source, spec)
    if spec.reads_raw:
        return chunks
    start = next(chunks)
    chunks = itertools.chain([start], chunks)
    if any(mark in start for mark in _SIGNS_OF_AOZORA):
        source.note("Aozora Bunko's readings and notes are left out; --format text keeps them.")
        return _strip_aozora(chunks, source)
    return strip_gutenberg(chunks, source)


# Aozora Bunko puts a legend before each book, notes inside it, and a colophon after it.
# ruff: noqa: RUF001, RUF003

_SIGNS_OF_AOZORA = "\n【テキスト中に現れる記号について】", "\n青空文庫作成ファイル："
_AOZORA_MARKUP = re.compile(
    r"^-{20,}\s+【テキスト中に現れる記号について】(?s:.{0,9999}?)^-{20,}\s*\n"
    r"|\A底本：(?s:.{0,9999}?(青空文庫作成ファイル：\s*[^\n]*\n?|\Z))"
    # This note gives the code of a character that Shift JIS lacks: ※［＃「…」、第3水準1-85-54］.
    r"|※［＃[^［］\n]*?(?:U\+(?P<code>[0-9A-F]{4,5})|(?<![\d-])(?P<jis>[12]-\d+-\d+))[^［］\n]*］"
    r"|《[^《》\n]*》|｜|［＃([^［］\n]|［[^［］\n]*］)*］",
    re.MULTILINE,
)


def _strip_aozora(chunks: Iterable[str], source: Source) -> Iterator[str]:
    for book in split_records(chunks, r"(?<=\n)(?=底本：)", source.name):
        if text := _AOZORA_MARKUP.sub(_rare_character, book).rstrip():
            yield text + "\n"


def _rare_character(markup: re.Match[str]) -> str:
    with suppress(ValueError):
        if markup["code"]:
            return chr(int(markup["code"], 16)).encode().decode()  # This rejects a surrogate.
        plane, *cell = map(int, (markup["jis"] or "").split("-"))
        code = bytes(0xA0 + part for part in cell)
        return (code if plane == 1 else b"\x8f" + code).decode("euc_jis_2004")
    return ""


# Project Gutenberg puts a header before each book and a licence after it.

_FLAGS = re.IGNORECASE | re.MULTILINE
_START = re.compile(
    r"\*\*\* ?START OF TH(E|IS) [A-Z ]{0,20}PROJECT GUTENBERG[^*]{0,400}\*\*\*"
    r"|\*END.THE SMALL PRINT.*",
    _FLAGS,
)
_END = re.compile(r"^[ *]*END OF (THE |THIS )?(COPYRIGHTED )?PROJECT GUTENBERG", _FLAGS)
# This matches a whole start or end mark. The book's title in it may continue on a second line.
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
_MAX_CHARS = 30_000  # No header or licence is longer than this.


def strip_gutenberg(
    chunks: Iterable[str], source: Source, advice: str = "--format text keeps them"
) -> Iterator[str]:
    """Remove the header and the licence, if the text starts like a Project Gutenberg book."""
    chunks, start = iter(chunks), ""
    for chunk in chunks:
        start += chunk
        if len(start) >= _MAX_CHARS:
            break
    chunks = itertools.chain([start], chunks)
    is_mentioned = "project gutenberg" in start[:HEAD_BYTES].lower()
    if not (is_mentioned and _START.search(start, 0, _MAX_CHARS)):
        return chunks
    source.note(f"Project Gutenberg's header and licence are left out; {advice}.")
    return _strip_boilerplate(chunks)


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
            text = text[_skip(_BLANK_LINES, text, end, len(text)) :]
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
    return ends[-1] if ends else _skip(_LINES_OF_LICENCE, text, start, limit)


def _skip(pattern: re.Pattern[str], text: str, start: int, limit: int) -> int:
    """Return the position after the match at `start`, if there is one."""
    found = pattern.match(text, start, limit)
    return found.end() if found else start
