"""Records, and cutting plain text into them."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from charrnn.errors import CharRNNError
from charrnn.readers.archives import MAX_RECORD_CHARS
from charrnn.readers.spec import Spec
from charrnn.strings import user_pattern

# For each value of --records, this has the separator and the number of line breaks in it.
_SEPARATORS = {"line": (r"\r?\n", 1), "paragraph": (r"\r?\n[ \t\r]*\n", 2), "file": (r"(?!)", 0)}
# A passage is about as long as a sample. It ends with a paragraph, a line, a sentence or a word.
PASSAGE_CHARS, _PASSAGE_ENDS = (250, 600), (r"\n[ \t\r]*\n", r"\n", r"[.!?] |\u3002", " ", "")
_PASSAGE = re.compile(
    "|".join(".{{{},{}}}?(?:{})".format(*PASSAGE_CHARS, end) for end in _PASSAGE_ENDS), re.DOTALL
)
_BATCH_CHARS = 1 << 19


class Record(NamedTuple):
    text: str
    line: int  # The record starts on this line of its file, counted from 1.
    label: str | None = None
    values: tuple[str, ...] = ()  # These are the fields that --where tests.


def cut_text(chunks: Iterable[str], name: str, spec: Spec) -> Iterator[Record]:
    """Cut the text as --records, --record_separator or --record_start says."""
    pattern, separator_lines = _SEPARATORS.get(spec.records or "", ("", 0))
    if separator := spec.record_separator:
        pattern, separator_lines = re.escape(separator), separator.count("\n")
    if spec.record_start:
        texts = _split_before(chunks, spec.record_start, name)
    else:
        texts = split_records(chunks, pattern, name) if pattern else _passages(chunks)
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


def _passages(chunks: Iterable[str]) -> Iterator[str]:
    text = ""
    for chunk in chunks:
        text, start = text + chunk, 0
        while len(text) - start > sum(PASSAGE_CHARS) and (match := _PASSAGE.match(text, start)):
            yield match[0]
            start = match.end()
        text = text[start:]
    yield text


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


def in_batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch, chars = [], 0
    for record in records:
        batch.append(record)
        chars += len(record.text)
        if chars >= _BATCH_CHARS:
            yield batch
            batch, chars = [], 0
    yield batch
