"""Selecting fields from nested rows, as in JSON, Parquet and messages.

A path is a tuple of keys, which the user writes as `data.*.cards.text`. Where a path meets a list,
the rest of the path applies to each item. Paths are chosen by looking at a sample, which has the
structure of the whole file but fewer rows.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from charrnn.errors import CharRNNError, describe
from charrnn.readers.archives import Source
from charrnn.readers.records import Record, check_length
from charrnn.readers.spec import Spec
from charrnn.strings import fix_surrogates

KeyPath = tuple[str, ...]
NumberedRows = Iterator[tuple[int, object]]  # Each row comes with its line or its row number.
Examples = Mapping[str, Sequence[str]]  # This maps the name of a field to some of its texts.

WILDCARD = "*"
SAMPLE_ROWS = 200
MAX_KEYS = 1000  # If an object has this many keys, they are data and not field names.
_MAX_CONTAINER_KEYS = 12  # This lower limit applies if all its values are objects or lists.
_MAX_LISTED_FIELDS = 20
_EXAMPLE_CHARS = 30
_SPEAKER_FIELDS = (
    *("speaker", "sender", "sender_name", "from", "from_name", "author", "author.name"),
    *("user_profile.real_name", "username", "user", "role", "name"),
)
_MESSAGE_FIELDS = "text", "content", "message", "body", "value"


class Paths(NamedTuple):
    texts: list[KeyPath]
    others: Sequence[KeyPath] = ()  # They follow the order of `other_fields`.

    @property
    def all(self) -> list[KeyPath]:
        return [*self.texts, *self.others]

    def with_all(self, paths: list[KeyPath]) -> "Paths":
        return Paths(paths[: len(self.texts)], paths[len(self.texts) :])

    def split_prefix(self) -> tuple[KeyPath, "Paths"]:
        """Return the path of the rows that contain all the fields, and the paths relative to it."""
        parents = [path if path[-1:] == (WILDCARD,) else path[:-1] for path in self.all]
        shared = itertools.takewhile(lambda keys: len(set(keys)) == 1, zip(*parents, strict=False))
        prefix = tuple(keys[0] for keys in shared)
        return prefix, self.with_all([path[len(prefix) :] for path in self.all])


# Making records


def other_fields(spec: Spec) -> list[str]:
    """Name the fields that are read besides the text: the label, and then those of --where."""
    return [*filter(None, [spec.label_field]), *(test.field for test in spec.where)]


def make_record(text: str, line: int, others: list[str], spec: Spec) -> Record:
    if len(others) > len(spec.where):
        return Record(text, line, others[0], tuple(others[1:]))
    return Record(text, line, None, tuple(others))


def records_from_rows(rows: NumberedRows, source: Source, spec: Spec) -> Iterator[Record]:
    first = list(itertools.islice(rows, SAMPLE_ROWS))
    if any(row for _, row in first):
        paths = choose_paths([row for _, row in first], source, spec)
    else:
        others = [(name,) for name in other_fields(spec)] if spec.where else []
        paths = Paths([(name,) for name in spec.fields or ["text"]], others)
    yield from records_at(itertools.chain(first, rows), paths, source, spec)


def records_at(rows: NumberedRows, paths: Paths, source: Source, spec: Spec) -> Iterator[Record]:
    """Yield a record for each object that holds the text. Outer objects may hold other fields."""
    prefix, own = Paths(paths.texts).split_prefix()
    depths = [len(Paths(paths.texts, [path]).split_prefix()[0]) for path in paths.others]
    levels = sorted({*depths, len(prefix)})
    steps = [prefix[start:end] for start, end in itertools.pairwise([0, *levels])]
    others = [
        (levels.index(depth), path[depth:])
        for depth, path in zip(depths, paths.others, strict=True)
    ]
    first_test = len(others) - len(spec.where)

    def text_at(row: object, path: KeyPath, is_test: bool = False) -> str:
        value = row.get(path[0]) if type(row) is dict and len(path) == 1 else None
        # This is the common case, so it skips the general search.
        texts = (
            [value]
            if type(value) is str and path[0] != WILDCARD
            else [to_text(value) for value in descend(row, path)]
        )
        if None in texts:
            if is_test:
                return "{...}"  # --where can test whether an object is present.
            name = repr(".".join(path)) if path else "the field"
            raise CharRNNError(f"{source.name}, row {line}: {name} is not text or a list of texts.")
        text = join_fields(texts)  # type: ignore[arg-type]
        check_length(text, source.name)
        return fix_surrogates(text)

    for line, row in rows:
        # A chain has the object at each level, from the outermost to the one with the text.
        chains = [(item,) for item in _rows_at(row, steps[0])]
        for step in steps[1:]:
            chains = [(*chain, item) for chain in chains for item in _rows_at(chain[-1], step)]  # type: ignore[misc]
        for chain in chains:
            text = join_fields([text_at(chain[-1], path) for path in own.texts])
            if not others:
                yield Record(text, line)
                continue
            values = [
                text_at(chain[level], path, index >= first_test)
                for index, (level, path) in enumerate(others)
            ]
            yield make_record(text, line, values, spec)


def _rows_at(value: object, path: KeyPath) -> Iterable[object]:
    if not path and not isinstance(value, list):
        return (value,)  # This is the common case, so it avoids a generator.
    return (
        row
        for found in descend(value, path)
        for row in (found if isinstance(found, list) and has_objects(found) else [found])
    )


def join_fields(texts: list[str]) -> str:
    return texts[0] if len(texts) == 1 else "\n".join(filter(str.strip, texts))


def to_text(value: object) -> str | None:
    """A list of strings becomes lines, and a list of typed parts becomes one message. The result is
    None if the value is not text."""
    if isinstance(value, str):
        return value
    if not _is_text(value):
        return None
    if not isinstance(value, list):
        return "" if value is None or value != value else str(value)  # NaN differs from itself.
    items = (item.get("text") if isinstance(item, dict) else item for item in value)
    parts = [to_text(item) or "" for item in items]
    # In a notebook, each line has its own line break.
    has_breaks = all(part.endswith("\n") for part in parts[:-1])
    return ("" if has_breaks or has_objects(value) else "\n").join(parts)


# Nested values


def descend(value: object, path: KeyPath) -> Iterator[object]:
    """Yield each value at the path, and None where a key is missing."""
    if not path:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from descend(item, path)
    elif not isinstance(value, dict):
        yield None
    elif path[0] == WILDCARD:
        for inner in value.values():
            yield from descend(inner, path[1:])
    else:
        key = path[0] if path[0] in value else next(iter(match_names(value, path[0])), None)
        yield from descend(value.get(key), path[1:])


def is_single_object(value: object, path: KeyPath) -> bool:
    """Whether the path leads to one object, with no list and no wildcard on the way."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) and key != WILDCARD else None
    return isinstance(value, dict)


def _is_text(value: object) -> bool:
    """A list of objects is text if each has a "type", like the parts of a formatted message."""
    if isinstance(value, list):
        return all("type" in item if isinstance(item, dict) else _is_text(item) for item in value)
    return not isinstance(value, dict | bytes)


def _flatten(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        yield from _flatten(value) if isinstance(value, list) else [value]


def objects_in(values: Iterable[object]) -> list[dict[str, object]]:
    return [item for item in _flatten(values) if isinstance(item, dict)]


def has_objects(items: list[object]) -> bool:
    return any(isinstance(item, dict) for item in items)


def _text_paths(values: list[object], path: KeyPath = ()) -> Iterator[tuple[KeyPath, list[str]]]:
    """Yield every path that leads to text, with examples of that text."""
    items = list(_flatten(values))
    texts = [str(item) for item in items if _is_text(item) and not isinstance(item, bool | None)]
    if texts:
        yield path, texts[:100]
    by_key: dict[str, list[object]] = {}
    for item in objects_in(items):
        for key, inner in item.items():
            by_key.setdefault(key, []).append(inner)
    if _keys_are_data(by_key):
        by_key = {WILDCARD: list(itertools.chain.from_iterable(by_key.values()))}
    for key, inner in by_key.items():
        yield from _text_paths(inner, (*path, key))


def _keys_are_data(by_key: dict[str, list[object]]) -> bool:
    """Whether the keys are data, such as product names or row numbers, and not field names."""
    if len(by_key) >= MAX_KEYS or (by_key and all(map(str.isdecimal, by_key))):
        return True
    values = [value for group in by_key.values() for value in group if value is not None]
    keys_repeat = len(values) > 1.5 * len(by_key)
    if keys_repeat or len(values) < 2 or set(map(type, values)) not in ({dict}, {list}):
        return False
    inner_keys = Counter(key for value in values if isinstance(value, dict) for key in value)
    if any(2 * count > len(values) and not key.isdecimal() for key, count in inner_keys.items()):
        return True  # Most values share a field, so they are rows.
    return len(values) > _MAX_CONTAINER_KEYS and not any(map(str.isdecimal, inner_keys))


# Resolving --field and --label_field


def fold(name: str) -> str:
    return name.strip().casefold()


def match_names(names: Iterable[str], wanted: str) -> list[str]:
    """Return the exact matches, or else the names that differ only in case or outer spaces."""
    similar = [name for name in names if fold(name) == fold(wanted)]
    return [name for name in similar if name == wanted] or similar


def with_chat_fields(
    spec: Spec, source: Source, has_field: Callable[[str], object], examples: Examples
) -> Spec:
    """For --chat, find the fields of the speaker and the message by their usual names."""
    speaker = spec.label_field or next(filter(has_field, _SPEAKER_FIELDS), None)
    if not speaker:
        raise CharRNNError(
            f"{source.name} has no field that looks like the speaker. Choose it with "
            f"--label_field:\n{list_fields(examples)}"
        )
    message = spec.fields or tuple(filter(has_field, _MESSAGE_FIELDS))[:1]
    return replace(spec, label_field=speaker, fields=message)


def choose_paths(sample: object, source: Source, spec: Spec) -> Paths:
    if spec.chat:
        spec = with_chat_fields(spec, source, partial(_candidates, sample), _examples(sample))
    if not (spec.requires_field or other_fields(spec) or objects_in([sample])):
        return Paths([()])  # Each row is a text itself.

    def only(paths: list[KeyPath], name: str, flag: str) -> KeyPath:
        if not paths:
            raise missing_field_error(source, name, flag, _examples(sample))
        if len(paths) > 1:
            raise CharRNNError(
                f"{source.name} has several fields that match {name!r}. Give the full path of "
                f"one, or a path with * for all:\n{list_fields(_examples(sample, paths))}"
            )
        return paths[0]

    candidates = [_candidates(sample, name) for name in spec.fields]
    deepest = max((paths[0] for paths in candidates if paths), key=len, default=())
    texts = [
        only(_candidates_near(sample, name, deepest) or paths, name, "--field")
        for name, paths in zip(spec.fields, candidates, strict=True)
    ]
    if not texts:
        default = _default_path(sample, spec.label_field)
        if default is None:
            raise missing_field_error(source, None, "--field", _examples(sample))
        texts, deepest = [default], default
    last_keys = [path[-1:] for path, _ in _text_paths([sample]) if path[-1:] != (WILDCARD,)]
    for name, path in zip(spec.fields, texts, strict=False):
        if last_keys.count(path[-1:]) > 1 and len(path) > name.count(".") + 1:
            source.note(
                f"{name!r} is read as {'.'.join(path)!r}. For another field, give its path."
            )
    others = []
    for name in other_fields(spec):
        paths = _candidates_near(sample, name, deepest) or _candidates(sample, name)
        if name == spec.label_field:
            others.append(only(paths, name, "--label_field"))
        else:  # A rare field may be missing from the sample, and is then expected beside the text.
            others.append(only(paths or [(*deepest[:-1], *name.split("."))], name, "--where"))
    return Paths(texts, others)


def _candidates(sample: object, name: str) -> list[KeyPath]:
    """Take the name as a full path, or else as the end of a path. In that case fields of rows are
    preferred to fields of a single object, and then shorter paths to longer ones."""
    full_path = _resolve([sample], name)
    if full_path is not None:
        return [full_path]
    ranks = {
        path: (is_single_object(sample, path[:-1]), len(path))
        for path, _ in _text_paths([sample])
        if fold(".".join(("", *path))).removesuffix(".*").endswith(f".{fold(name)}")
    }
    best = min(ranks.values(), default=None)
    return [path for path, rank in ranks.items() if rank == best]


def _candidates_near(sample: object, name: str, other: KeyPath) -> list[KeyPath]:
    """Search outward from another field. Near `sets.cards.text`, "name" is `sets.cards.name`."""
    for depth in range(len(other) - 1, 0, -1):
        prefix = other[:depth]
        if paths := _candidates(list(descend(sample, prefix)), name):
            return [prefix + path for path in paths if prefix + path != other]
    return []


def _resolve(values: list[object], name: str) -> KeyPath | None:
    """Turn a full dotted path, or the number of a field, into keys that lead to text."""
    objects = objects_in(values)
    keys = list(dict.fromkeys(key for item in objects for key in item))
    dots = [index for index, char in enumerate(name) if char == "."]
    for end in [len(name), *reversed(dots)]:  # A key may contain dots, so long keys come first.
        head, rest = name[:end], name[end + 1 :]
        for key in [WILDCARD] if head == WILDCARD and keys else match_names(keys, head):
            inner = list(descend(objects, (key,)))
            tail = _resolve(inner, rest) if rest else _path_to_text(inner)
            if tail is not None:
                return (key, *tail)
    if name.isdecimal() and name in map(str, range(1, len(keys) + 1)):
        return _resolve(values, keys[int(name) - 1])
    return None


def _path_to_text(values: list[object]) -> KeyPath | None:
    """Return the remaining keys from these values to text, or None if they hold no text."""
    present = [value for value in values if value not in (None, [])]
    has_strings = any(isinstance(item, str) for item in _flatten(present))
    if len(values) == 1 and objects_in(present) and not has_strings:
        # The one value is either the list of all rows, or a column in the form of an object.
        is_column = isinstance(present[0], dict) and all(map(_is_text, present[0].values()))
        return (WILDCARD,) if is_column else None
    return () if not present or any(map(_is_text, present)) else None


def _default_path(sample: object, label: str | None) -> KeyPath | None:
    """The default is the field called "text", or else the only field besides the label."""
    path = _resolve([sample], "text")
    if path is not None:
        return path
    if isinstance(sample, dict):
        keys = [key for key, rows in sample.items() if isinstance(rows, list) and objects_in(rows)]
        if len(keys) == 1:
            path = _default_path(sample[keys[0]], label)
            return None if path is None else (keys[0], *path)
    labels = _candidates(sample, label) if label else []
    others = [path for path, _ in _text_paths([sample]) if path not in labels]
    return others[0] if len(others) == 1 else None


def _examples(sample: object, only: Collection[KeyPath] = ()) -> Examples:
    """Without `only`, fields that contain no letters are omitted, unless no others exist."""
    paths = _text_paths([sample])
    found = {".".join(path): texts for path, texts in paths if path in only or not only}
    words = {name: texts for name, texts in found.items() if any(map(str.isalpha, "".join(texts)))}
    return words if words and not only else found


def missing_field_error(
    source: Source, name: str | None, flag: str, examples: Examples, advice: str = ""
) -> CharRNNError:
    problem = f"has no field {name!r} that holds text" if name else "has no field called text"
    if source.all_members:
        advice += f", or pick files with --members, from {describe(source.all_members, 6)}"
    return CharRNNError(
        f"{source.name} {problem}. Choose one with {flag}{advice}:\n{list_fields(examples)}"
    )


def list_fields(examples: Examples) -> str:
    """Show each field with an example. The fields with the most words come first."""

    def count_words(name: str) -> int:
        return sum(word.isalpha() for text in examples[name] for word in text[:200].split()[:20])

    items = []
    for name in sorted(examples, key=count_words, reverse=True)[:_MAX_LISTED_FIELDS]:
        text = " ".join(next(filter(str.strip, examples[name]), "")[:200].split())
        ellipsis = "..." if len(text) > _EXAMPLE_CHARS else ""
        items.append(f"{name!r} ({text[:_EXAMPLE_CHARS]}{ellipsis})")
    if len(examples) > _MAX_LISTED_FIELDS:
        items.append(f"and {len(examples) - _MAX_LISTED_FIELDS:,} more")
    return ", ".join(items)
