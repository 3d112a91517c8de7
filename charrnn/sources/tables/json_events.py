"""JSON as ijson's stream of events, so that no more than a row of it is ever in memory."""

import contextlib
import itertools
import operator
import re
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator
from typing import Any

import ijson

from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.sources.decoding import decode
from charrnn.sources.limits import MAX_RECORD_CHARS
from charrnn.sources.source import Source
from charrnn.sources.tables.fields import folded
from charrnn.sources.tables.paths import EVERY, Path
from charrnn.sources.tables.survey import MOST_KEYS

Event = tuple[str, Any]  # such as ("start_map", None), ("map_key", "text") or ("string", "hello")
Events = Iterator[Event]

_DEPTH = defaultdict(int, start_map=1, start_array=1, end_map=-1, end_array=-1)
_SAMPLED_ITEMS, _SAMPLED_VALUES = MOST_KEYS, 200_000

# A number of thousands of digits comes out of ijson as a SystemError.
_MALFORMED = ijson.JSONError, ValueError, ArithmeticError, SystemError
_ASSIGNMENT = re.compile(r"\s*window\.YTD\.[\w.]+\s*=")  # how a Twitter archive's files start
_NOT_NUMBERS = re.compile(r"(NaN|-?Infinity)")
_ESCAPES = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f]..))", re.IGNORECASE)
_IN_THOSE = "\\u0123456789abcdefABCDEF" + "NaN-Infinity"


@contextlib.contextmanager
def events_of(source: Source, options: DataOptions) -> Iterator[Events]:
    with contextlib.closing(_parsed(source, options)) as lists:
        yield itertools.chain.from_iterable(lists)


def sample_of(events: Events) -> object:
    """The value with its long lists cut short. Several values in a row count as a list."""
    room = _SAMPLED_VALUES

    def sample(kind: str, value: object, is_whole_file: bool = False) -> object:
        nonlocal room
        room -= 1 + len(value) // 100 if isinstance(value, str) else 1
        if not _DEPTH[kind]:
            return value
        found = {}
        for key, event in _children(kind, events):
            found[key] = sample(*event)
            # When room runs out, a few items must do; and far beyond that, a few keys.
            is_short = room < (0 if kind == "start_array" else -2 * _SAMPLED_VALUES)
            if len(found) >= (5 if is_short else _SAMPLED_ITEMS):
                if not (is_whole_file and kind == "start_array"):
                    _skip(events)
                break
        return found if kind == "start_map" else list(found.values())

    values = []
    for kind, value in itertools.islice(events, _SAMPLED_ITEMS):
        values.append(sample(kind, value, is_whole_file=True))
        if kind == "start_array" or room < 0 < len(values) - 1:
            break
    return values[0] if len(values) == 1 else values


def values_at(events: Events, path: Path, keys: Collection[str] = ()) -> Iterator[object]:
    """Each value at the path, or each item of a list there. Objects keep only the `keys` given."""
    wanted = None if not keys or EVERY in keys else {*map(folded, keys), "type", "text"}

    def build(kind: str, value: object) -> object:
        if not _DEPTH[kind]:
            return value
        if kind == "start_array":
            return [build(*event) for _, event in _children(kind, events)]
        found = {}
        for key, (inner, value) in _children(kind, events):
            if wanted is None or folded(key) in wanted:
                found[key] = build(inner, value)
            elif _DEPTH[inner]:
                _skip(events)
        return found

    def walk(kind: str, value: object, path: Path) -> Iterator[object]:
        if not path and kind != "start_array":
            yield build(kind, value)
        elif kind == "start_array":
            for _, event in _children(kind, events):
                yield from walk(*event, path) if path else [build(*event)]
        elif kind == "start_map":
            for key, event in _children(kind, events):
                if path[0] == EVERY or folded(key) == folded(path[0]):
                    yield from walk(*event, path[1:])
                elif _DEPTH[event[0]]:
                    _skip(events)

    for event in events:
        yield from walk(*event, path)


def _children(kind: str, events: Events) -> Iterator[tuple[Any, Event]]:
    """Each key or index, with its value's first event. The caller takes the rest of that value."""
    for index, event in enumerate(events):
        if _DEPTH[event[0]] < 0:
            return
        yield (event[1], next(events)) if kind == "start_map" else (index, event)


def _skip(events: Events) -> None:
    """To the end of the list or object that is open, with no loop in Python."""
    steps = map(_DEPTH.__getitem__, map(operator.itemgetter(0), events))
    operator.indexOf(itertools.accumulate(steps, initial=1), 0)


def _parsed(source: Source, options: DataOptions) -> Generator[list[Event], None, None]:
    found = ijson.sendable_list()
    parser = ijson.basic_parse_coro(found, multiple_values=True)
    fed = silent = 0  # pieces; and characters that gave no event
    try:
        for piece in _pieces(source, options):
            parser.send(piece.encode())
            fed, silent = fed + 1, 0 if found else silent + len(piece)
            if silent > 6 * MAX_RECORD_CHARS:  # an escape takes 6 characters for one
                raise _too_long(source)
            yield found
            found.clear()
        if fed:
            parser.close()
        yield found
    except _MALFORMED as error:
        problem = str(cause := error.__cause__ or error)
        if cause.args and isinstance(cause.args[0], bytes):  # ijson's excerpt split a character
            problem = cause.args[0].decode(errors="replace")
        problem = re.sub(r"\w+ error: ", "", problem.partition("\n")[0]).rstrip(".")
        raise CharRNNError(
            f"{source.name}, line {_failing_line(source, options, fed)}: not valid JSON "
            f"({problem}). Mend or delete that row."
        ) from error


def _failing_line(source: Source, options: DataOptions, sound_pieces: int) -> int:
    """ijson doesn't say, so the piece that failed is fed again, a line at a time."""
    found, line = ijson.sendable_list(), 1
    parser = ijson.basic_parse_coro(found, multiple_values=True)
    with contextlib.suppress(*_MALFORMED):
        for number, piece in enumerate(_pieces(source, options)):
            for part in [piece] if number < sound_pieces else piece.splitlines(keepends=True):
                parser.send(part.encode())
                line += part.count("\n")
                found.clear()
    return line


def _pieces(source: Source, options: DataOptions) -> Iterator[str]:
    """The text as strict JSON. None is empty, and none ends within a word that is mended."""
    held, in_string = "", False
    for number, chunk in enumerate(itertools.chain(filter(None, decode(source, options)), [""])):
        text = held + chunk
        if len(held) > 6 * MAX_RECORD_CHARS:
            raise _too_long(source)
        cut = len(text.rstrip(_IN_THOSE)) if chunk else len(text)
        text, held = text[:cut], text[cut:]
        if not number and (assignment := _ASSIGNMENT.match(text)):
            text = text[assignment.end() :]
        parts = _NOT_NUMBERS.split(text) if "NaN" in text or "Infinity" in text else [text]
        for at, part in enumerate(parts):
            if at % 2 and not in_string:
                parts[at] = "null"  # Python writes NaN for an empty cell
            in_string ^= part.replace("\\\\", "").replace('\\"', "").count('"') % 2 == 1
        # ijson would garble half an emoji, and the character after it.
        text = _ESCAPES.sub(lambda found: "\ufffd" if found[1] else found[0], "".join(parts))
        if text:
            yield text


def _too_long(source: Source) -> CharRNNError:
    return CharRNNError(
        f"{source.name} has a text of over {MAX_RECORD_CHARS:,} characters, which is the limit."
    )
