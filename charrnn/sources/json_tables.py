"""One field of the rows of a JSON array or of JSON Lines, without holding the whole file."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator

from charrnn.errors import CharRNNError
from charrnn.sources.fields import choose_fields, matching
from charrnn.sources.limits import MAX_RECORD_CHARS
from charrnn.sources.records import Record, check_length, split_records

Rows = Iterator[tuple[int, object]]  # each with its line number

_ROWS_TO_LOOK_AT = 100
_SPACE = re.compile(r"\s*")
_TWEET_EXPORT_START = re.compile(r"\s*window\.YTD\.[\w.]+\s*=")
_HALF_CHARACTERS = re.compile("[\ud800-\udfff]")  # left where an export cut an emoji in two
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # a number is text as it is written


def read_field(
    rows: Rows, name: str, field: str | None, label_field: str | None
) -> Iterator[Record]:
    first = list(itertools.islice(rows, _ROWS_TO_LOOK_AT))
    if len(first) == 1 and (inner := _wrapped_rows(first[0][1], field or "text")):
        first = [(first[0][0], row) for row in inner]
    keys = list({key: None for _, row in first if isinstance(row, dict) for key in _flat(row)})
    chosen, labels = field or "text", None
    if keys or label_field:
        chosen, labels = choose_fields(keys, field, label_field, name)
    for line, row in itertools.chain(first, rows):
        label = _text_at(row, labels, f"{name}, line {line}") if labels else None
        yield Record(_text_at(row, chosen, f"{name}, line {line}"), line, label)


def _text_at(row: object, key: str, place: str) -> str:
    value = row
    if isinstance(row, dict):
        flat = row if key in row else _flat(row)
        value = next((flat[each] for each in matching(list(flat), key)), None)
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "\n".join(value)
    if not isinstance(value, str | None):
        raise CharRNNError(
            f"{place}: {key!r} is not text or a list of texts. "
            "The file must be an array of rows, or have one row on each line."
        )
    check_length(value or "", f"{place},")
    return _HALF_CHARACTERS.sub("\ufffd", value or "")


def json_lines(chunks: Iterable[str], name: str) -> Rows:
    for line, text in enumerate(split_records(chunks, "\n", name), start=1):
        try:
            yield line, _DECODER.decode(text) if text.strip() else None
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", "nested too deeply")
            if text.strip() in ("[", "{"):
                problem = "if rows span lines, the file's name should end in .json"
            raise _malformed(name, line, problem) from error


def json_array(chunks: Iterable[str], name: str) -> Rows:
    """The items of an array; or, if the file starts otherwise, the values in it."""
    cursor = _Cursor(iter(chunks), name)
    if cursor.peek() and (start := _TWEET_EXPORT_START.match(cursor.text)):
        cursor.move_to(start.end())
    if not cursor.take("["):
        while cursor.peek():
            yield cursor.line, cursor.value()
        return
    while cursor.peek() != "]":
        yield cursor.line, cursor.value()
        if not cursor.take(",") and cursor.peek() != "]":
            raise _malformed(name, cursor.line, "expected ',' or ']'")
    if cursor.take("]") and cursor.peek():
        raise _malformed(name, cursor.line, "there is more after the array")


class _Cursor:
    """A place in a stream of JSON text."""

    def __init__(self, chunks: Iterator[str], name: str) -> None:
        self.chunks, self.name = chunks, name
        self.text, self.at, self.line = "", 0, 1

    def move_to(self, position: int) -> None:
        self.line += self.text.count("\n", self.at, position)
        self.at = position

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while True:
            self.move_to(_SPACE.match(self.text, self.at).end())  # type: ignore[union-attr]
            if self.at < len(self.text) or not self._read_more():
                return self.text[self.at : self.at + 1]

    def take(self, char: str) -> bool:
        found = self.peek() == char
        self.at += found
        return found

    def value(self) -> object:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                # It may only be cut off by the chunk's end. Escapes take 6 characters for one.
                line = self.line + self.text.count("\n", self.at, error.pos)
                cut_off = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 12
                if cut_off and len(self.text) - self.at > 6 * MAX_RECORD_CHARS:
                    check_length(self.text, f"{self.name}, line {self.line},")
                if not (cut_off and self._read_more()):
                    raise _malformed(self.name, line, error.msg) from error
            except RecursionError as error:
                raise _malformed(self.name, self.line, "nested too deeply") from error
            else:
                if end < len(self.text) - 2 or not self._read_more():  # a number may go on
                    self.move_to(end)
                    return value

    def _read_more(self) -> bool:
        chunk = next(filter(None, self.chunks), "")
        if chunk:
            self.text, self.at = self.text[self.at :] + chunk, 0
        return bool(chunk)


def _wrapped_rows(whole: object, field: str) -> list[object]:
    """The rows of a file such as {"count": 2, "messages": [{...}, {...}]}."""
    if not isinstance(whole, dict) or matching(list(whole), field):
        return []
    lists = [each for each in whole.values() if isinstance(each, list) and each]
    tables = [each for each in lists if isinstance(each[0], dict)]
    return tables[0] if len(tables) == 1 else []


def _flat(row: dict[str, object], prefix: str = "") -> dict[str, object]:
    """Nested keys joined by dots, such as `tweet.full_text`."""
    flat: dict[str, object] = {}
    for key, value in row.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def _malformed(name: str, line: int, problem: str) -> CharRNNError:
    return CharRNNError(
        f"{name}, line {line}: not valid JSON ({problem}). Mend or delete that row."
    )
