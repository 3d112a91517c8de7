"""JSON and JSON Lines.

A JSON file is parsed as a stream of ijson events, so that only one row is in memory at a time. The
first pass takes a sample to find the rows, and the second pass reads them.
"""

import contextlib
import itertools
import json
import operator
import re
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator
from typing import Any

from charrnn.errors import CharRNNError
from charrnn.readers import chats, fields, tables
from charrnn.readers.archives import MAX_RECORD_CHARS, Source
from charrnn.readers.decoding import decode, read_lines
from charrnn.readers.fields import WILDCARD, KeyPath, NumberedRows, Paths, fold
from charrnn.readers.records import Record
from charrnn.readers.spec import Spec
from charrnn.strings import fix_surrogates

# JSON Lines

# A number is kept as it is written. Python writes NaN for an empty cell.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def read_json_lines(source: Source, spec: Spec) -> Iterator[Record]:
    rows = _parse_lines(source, spec)
    top = list(itertools.islice(rows, tables.LAYOUT_ROWS))
    rows = itertools.chain(top, rows)
    if spec.requires_field and _is_grid([row for _, row in top if row]):
        return _records_from_grid(rows, source, spec)
    return fields.records_from_rows(rows, source, spec)


def is_json_lines(start: str) -> bool:
    first, _, rest = start.strip().partition("\n")
    try:
        return bool(rest and _DECODER.decode(first))
    except (ValueError, RecursionError):
        return False


def _parse_lines(source: Source, spec: Spec) -> NumberedRows:
    for line, text in enumerate(read_lines(source, spec), start=1):
        try:
            yield line, _DECODER.decode(text) if text.strip() else None
        except (ValueError, RecursionError) as error:
            advice = "Fix or delete that row."
            if text.strip() in ("[", "{"):
                advice = "If its rows span lines, give --format json."
            problem = getattr(error, "msg", "nested too deeply")
            message = f"{source.name}, line {line}: not valid JSON ({problem}). {advice}"
            raise CharRNNError(message) from error


# JSON


def read_json(source: Source, spec: Spec) -> Iterator[Record]:
    try:
        with _open_events(source, spec) as events:
            sample = _take_sample(events)
        if sample in ([], {}):
            return
        grid_rows = _find_grid(sample, source, spec) if spec.requires_field else None
        if grid_rows is not None:
            yield from _records_from_grid(enumerate(grid_rows, start=1), source, spec)
            return
        paths = fields.choose_paths(sample, source, spec)
        if all(_is_column(sample, path) for path in paths.all):
            rows = _zip_columns(paths, source, spec)
            paths = paths.with_all([(".".join(path),) for path in paths.all])
        else:
            prefix, paths = paths.split_prefix()
            rows = _read_values(source, spec, prefix, {key for path in paths.all for key in path})
        records = fields.records_at(enumerate(rows, start=1), paths, source, spec)
        is_facebook = chats.is_facebook_export(sample)
        if is_facebook and not spec.verbatim:
            records = chats.fix_facebook_encoding(records, source)
        # Facebook lists the newest message first, in files of at most 10,000.
        yield from reversed(list(records)) if is_facebook and spec.chat else records
    except RecursionError as error:
        raise CharRNNError(f"{source.name} is nested too deeply to be a table.") from error


def _is_column(sample: object, path: KeyPath) -> bool:
    """Whether the path leads to a whole column, as in `{"names": [...]}` or in pandas' default."""
    if not path or not fields.is_single_object(sample, path[:-1]):
        return False
    return path[-1] == WILDCARD or isinstance(next(fields.descend(sample, path)), list)


def _zip_columns(paths: Paths, source: Source, spec: Spec) -> Iterator[object]:
    """Read each column in a pass of its own. The keys of each row are the dotted paths."""
    keys = [".".join(path) for path in paths.all]
    columns = [_read_values(source, spec, path) for path in paths.all]
    for cells in itertools.zip_longest(*columns, fillvalue=...):
        if ... in cells:
            raise CharRNNError(f"{source.name}: those fields differ in length. Choose one.")
        yield dict(zip(keys, cells, strict=True))


def _is_grid(rows: object) -> bool:
    """Whether the rows are lists of cells, as in pandas' `split` and `values` layouts."""
    if not isinstance(rows, list) or not rows:
        return False
    return all(isinstance(row, list) and not fields.has_objects(row) for row in rows)


def _find_grid(sample: object, source: Source, spec: Spec) -> Iterator[object] | None:
    """If the file holds a grid, return its rows, with the header first."""
    if _is_grid(sample):
        return _read_values(source, spec, ())
    if not isinstance(sample, dict) or any(name in sample for name in spec.fields):
        return None
    for key in "data", "values", "rows":
        if _is_grid(sample.get(key)):
            rows, header = _read_values(source, spec, (key,)), sample.get("columns")
            uses_header = header and not all(map(str.isdecimal, spec.fields))
            return itertools.chain([header], rows) if uses_header else rows
    return None


def _records_from_grid(grid: NumberedRows, source: Source, spec: Spec) -> Iterator[Record]:
    rows = (
        tables.Row(line, [fix_surrogates(fields.to_text(cell) or "") for cell in cells])
        for line, cells in grid
        if isinstance(cells, list)
    )
    top = list(itertools.islice(rows, tables.LAYOUT_ROWS))
    if layout := tables.find_layout([row for row in top if row.filled], spec):
        yield from tables.records_from_table(itertools.chain(top, rows), layout, source, spec)


# Building values from events

Event = tuple[str, Any]  # Examples are ("start_map", None), ("map_key", "id") and ("string", "a").
Events = Iterator[Event]

_DEPTH_CHANGE = defaultdict(int, start_map=1, start_array=1, end_map=-1, end_array=-1)
_MAX_SAMPLE_ITEMS = fields.MAX_KEYS
_MAX_SAMPLE_VALUES = 200_000


def _take_sample(events: Events) -> object:
    """Build the value with its long lists shortened. Several top-level values count as a list."""
    budget = _MAX_SAMPLE_VALUES

    def build(kind: str, value: object, is_top_level: bool = False) -> object:
        nonlocal budget
        budget -= 1 + len(value) // 100 if isinstance(value, str) else 1
        if not _DEPTH_CHANGE[kind]:
            return value
        children = {}
        for key, event in _children(kind, events):
            children[key] = build(*event)
            # Over the budget, a list keeps only a few items. Far over it, so does an object.
            is_over_budget = budget < (0 if kind == "start_array" else -2 * _MAX_SAMPLE_VALUES)
            if len(children) >= (5 if is_over_budget else _MAX_SAMPLE_ITEMS):
                if not (is_top_level and kind == "start_array"):
                    _skip_container(events)
                break
        return children if kind == "start_map" else list(children.values())

    values = []
    for kind, value in itertools.islice(events, _MAX_SAMPLE_ITEMS):
        values.append(build(kind, value, is_top_level=True))
        if kind == "start_array" or (budget < 0 and len(values) > 1):
            break
    return values[0] if len(values) == 1 else values


def _read_values(
    source: Source, spec: Spec, path: KeyPath, keys: Collection[str] = ()
) -> Iterator[object]:
    """Yield each value at the path, or each item of a list there. Objects keep only `keys`."""
    wanted = None if not keys or WILDCARD in keys else {*map(fold, keys), "type", "text"}

    def build(kind: str, value: object) -> object:
        if not _DEPTH_CHANGE[kind]:
            return value
        if kind == "start_array":
            return [build(*event) for _, event in _children(kind, events)]
        children = {}
        for key, (child_kind, child) in _children(kind, events):
            if wanted is None or fold(key) in wanted:
                children[key] = build(child_kind, child)
            elif _DEPTH_CHANGE[child_kind]:
                _skip_container(events)
        return children

    def walk(kind: str, value: object, path: KeyPath) -> Iterator[object]:
        if kind == "start_array":
            for _, event in _children(kind, events):
                yield from walk(*event, path) if path else [build(*event)]
        elif not path:
            yield build(kind, value)
        elif kind == "start_map":
            for key, event in _children(kind, events):
                if path[0] == WILDCARD or fold(key) == fold(path[0]):
                    yield from walk(*event, path[1:])
                elif _DEPTH_CHANGE[event[0]]:
                    _skip_container(events)

    with _open_events(source, spec) as events:
        for event in events:
            yield from walk(*event, path)


def _children(kind: str, events: Events) -> Iterator[tuple[Any, Event]]:
    """Yield each key or index with the first event of its value. The caller consumes the rest."""
    for index, event in enumerate(events):
        if _DEPTH_CHANGE[event[0]] < 0:
            return
        yield (event[1], next(events)) if kind == "start_map" else (index, event)


def _skip_container(events: Events) -> None:
    """Consume the rest of the open list or object. This avoids a Python loop, for speed."""
    changes = map(_DEPTH_CHANGE.__getitem__, map(operator.itemgetter(0), events))
    operator.indexOf(itertools.accumulate(changes, initial=1), 0)


# Parsing text into events

# For a number with thousands of digits, ijson raises SystemError.
_PARSE_ERRORS = ValueError, ArithmeticError, SystemError
_MAX_STRING_CHARS = 6 * MAX_RECORD_CHARS  # An escape sequence has 6 characters.
_TWITTER_PREFIX = re.compile(r"\s*window\.YTD\.[\w.]+\s*=")
_NON_FINITE = re.compile(r"(NaN|-?Infinity)")
# Group 1 matches a lone surrogate. The other alternatives skip backslashes and surrogate pairs.
_ESCAPES = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f]..))", re.IGNORECASE)
# A chunk must not end with one of these, because that could split a match of the two patterns.
_UNSAFE_ENDINGS = "\\u0123456789abcdefABCDEF" + "NaN-Infinity"


@contextlib.contextmanager
def _open_events(source: Source, spec: Spec) -> Iterator[Events]:
    with contextlib.closing(_event_batches(source, spec)) as batches:
        yield itertools.chain.from_iterable(batches)


def _event_batches(source: Source, spec: Spec) -> Generator[list[Event], None, None]:
    import ijson

    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    valid_chunks = chars_without_event = 0
    try:
        for chunk in _strict_json(source, spec):
            parser.send(chunk.encode())
            valid_chunks += 1
            chars_without_event = 0 if events else chars_without_event + len(chunk)
            _check_string_length(chars_without_event, source)
            yield events
            events.clear()
        if valid_chunks:
            parser.close()
        yield events
    except (ijson.JSONError, *_PARSE_ERRORS) as error:
        cause = error.__cause__ or error
        problem = str(cause)
        if cause.args and isinstance(cause.args[0], bytes):  # ijson's excerpt split a character.
            problem = cause.args[0].decode(errors="replace")
        problem = re.sub(r"\w+ error: ", "", problem.partition("\n")[0]).rstrip(".")
        raise CharRNNError(
            f"{source.name}, line {_failing_line(source, spec, valid_chunks)}: not valid JSON "
            f"({problem}). Fix or delete that row."
        ) from error


def _failing_line(source: Source, spec: Spec, valid_chunks: int) -> int:
    """ijson doesn't report the line, so the failing chunk is parsed again, one line at a time."""
    import ijson

    events, line = ijson.sendable_list(), 1
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    with contextlib.suppress(ijson.JSONError, *_PARSE_ERRORS):
        for index, chunk in enumerate(_strict_json(source, spec)):
            for part in [chunk] if index < valid_chunks else chunk.splitlines(keepends=True):
                parser.send(part.encode())
                line += part.count("\n")
                events.clear()
    return line


def _strict_json(source: Source, spec: Spec) -> Iterator[str]:
    """Yield the text in non-empty chunks, after replacing what ijson can't parse."""
    held_back, in_string = "", False
    for index, chunk in enumerate(itertools.chain(filter(None, decode(source, spec)), [""])):
        _check_string_length(len(held_back), source)
        text = held_back + chunk
        end = len(text.rstrip(_UNSAFE_ENDINGS)) if chunk else len(text)
        text, held_back = text[:end], text[end:]
        if index == 0 and (prefix := _TWITTER_PREFIX.match(text)):
            text = text[prefix.end() :]
        parts = _NON_FINITE.split(text) if "NaN" in text or "Infinity" in text else [text]
        for position, part in enumerate(parts):
            if position % 2 and not in_string:
                parts[position] = "null"  # Python writes NaN for an empty cell.
            quotes = part.replace("\\\\", "").replace('\\"', "").count('"')
            in_string ^= quotes % 2 == 1
        # ijson would corrupt a lone surrogate and the character after it.
        text = _ESCAPES.sub(lambda match: "\ufffd" if match[1] else match[0], "".join(parts))
        if text:
            yield text


def _check_string_length(chars: int, source: Source) -> None:
    if chars > _MAX_STRING_CHARS:
        raise CharRNNError(
            f"{source.name} has a string longer than the limit of {MAX_RECORD_CHARS:,} characters."
        )
