"""Plain text: decoding it, cutting it into records, and removing Project Gutenberg's licence."""

import codecs
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Ints
from charrnn.data.archives import HEAD_BYTES, MAX_RECORD_CHARS, Source, is_legacy
from charrnn.errors import CharRNNError
from charrnn.options import DataOptions


def read_text(source: Source, options: DataOptions) -> Iterator[str]:
    chunks = decode(source, options)
    if options.reads_raw or options.reads_as_v1:
        return chunks
    return strip_gutenberg(chunks, source, options)


# Decoding


def decode(source: Source, options: DataOptions) -> Iterator[str]:
    """Yield the text in chunks. Unless --verbatim is given, the byte-order mark is removed and all
    line endings become "\\n"."""
    if options.encoding == "bytes":
        yield from (block.decode("latin-1") for block in source.blocks())
        return
    decoder = codecs.getincrementaldecoder(options.encoding)()
    newlines = io.IncrementalNewlineDecoder(decoder, translate=not options.verbatim)
    bytes_read, at_start = 0, True
    try:
        for block in source.blocks():
            bytes_read += len(block)
            text = newlines.decode(block)
            if at_start and text and not options.verbatim:
                text, at_start = text.removeprefix("\ufeff"), False
            yield text
        yield newlines.decode(b"", final=True)
    except UnicodeDecodeError as error:
        offset = bytes_read - len(error.object) + error.start
        raise CharRNNError(
            f"{source.name} is not {options.encoding}: byte 0x{error.object[error.start]:02x} on "
            f"line {_line_at(source, offset)} (offset {offset}). "
            "Name its encoding, such as --encoding cp1252 or utf-16."
        ) from error
    except UnicodeError as error:
        raise CharRNNError(f"{source.name}: {error}. Give another --encoding.") from error


def _line_at(source: Source, offset: int) -> int:
    """This reads the file again, because counting lines while decoding would slow every file."""
    line = 1
    for block in source.blocks():
        line += block.count(b"\n", 0, offset)
        offset -= len(block)
        if offset <= 0:
            break
    return line


def read_lines(source: Source, options: DataOptions) -> Iterator[str]:
    """Yield the lines without their line endings."""
    line_ending = r"\r?\n" if options.verbatim else "\n"
    return split_records(decode(source, options), line_ending, source.name)


def fix_surrogates(text: str) -> str:
    """Join surrogate pairs, and replace a lone surrogate, such as half of a truncated emoji.
    No surrogate may remain, because the special tokens are represented by surrogates."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


# Records

# For each value of --records, this has the separator and the number of line breaks in it.
_SEPARATORS = {"line": (r"\r?\n", 1), "paragraph": (r"\r?\n[ \t\r]*\n", 2), "file": (r"(?!)", 0)}


class Record(NamedTuple):
    text: str
    line: int  # The record starts on this line of its file, counted from 1.
    label: str | None = None


def cut_text(
    chunks: Iterable[str], name: str, records: str | None, separator: str | None
) -> Iterator[Record]:
    """Cut the text as --records or --record_separator says."""
    pattern, separator_lines = _SEPARATORS[records or "file"]
    if separator:
        pattern, separator_lines = re.escape(separator), separator.count("\n")
    line = 1
    for text in split_records(chunks, pattern, name):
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
    chunks: Iterable[str],
    source: Source,
    options: DataOptions,
    advice: str = "--format text keeps them",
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
    return _legacy_strip_boilerplate(chunks) if is_legacy(options) else _strip_boilerplate(chunks)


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


def _legacy_strip_boilerplate(chunks: Iterable[str]) -> Iterator[str]:
    """Keep only the text between each start mark and its end mark."""
    text, in_book, at_start = "", False, True
    for chunk in itertools.chain(filter(None, chunks), [""]):
        text += chunk
        while mark := (_END if in_book else _START).search(text):
            if in_book:
                last = text[: mark.start()]
                yield (last.lstrip("\r\n") if at_start else last).rstrip() + "\n"
            text, in_book, at_start = text[mark.end() :], not in_book, True
        # The last characters are held back, because a mark may continue in the next chunk.
        done = max(len(text) - 1000, 0) if chunk else len(text)
        if in_book and done:
            yield text[:done].lstrip("\r\n") if at_start else text[:done]
            at_start = False
        text = text[done:]
