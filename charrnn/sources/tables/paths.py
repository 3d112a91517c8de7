"""Paths through objects and lists, such as `data.*.cards.text`.

A path is a row of keys. A list on the way is passed through: the rest applies to each item.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from charrnn.sources.tables.fields import matching

Path = tuple[str, ...]
EVERY = "*"


class Paths(NamedTuple):
    texts: list[Path]
    label: Path | None

    @property
    def all(self) -> list[Path]:
        return self.texts if self.label is None else [*self.texts, self.label]

    def replaced(self, paths: list[Path]) -> "Paths":
        return Paths(paths, None) if self.label is None else Paths(paths[:-1], paths[-1])

    def from_shared_start(self) -> tuple[Path, "Paths"]:
        """The path of the rows that hold all of these, and these from such a row."""
        holders = [path if path[-1:] == (EVERY,) else path[:-1] for path in self.all]
        shared = itertools.takewhile(lambda keys: len(set(keys)) == 1, zip(*holders, strict=False))
        start = tuple(keys[0] for keys in shared)
        return start, self.replaced([path[len(start) :] for path in self.all])


def descend(value: object, path: Path) -> Iterator[object]:
    """Each value at the path; None where a key is missing."""
    if not path:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from descend(item, path)
    elif not isinstance(value, dict):
        yield None
    elif path[0] == EVERY:
        for inner in value.values():
            yield from descend(inner, path[1:])
    else:
        key = path[0] if path[0] in value else next(iter(matching(value, path[0])), None)
        yield from descend(value.get(key), path[1:])


def is_alone(value: object, path: Path) -> bool:
    """Whether the path leads to one object, with no list and no `*` on the way."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) and key != EVERY else None
    return isinstance(value, dict)


def is_text(value: object) -> bool:
    """A list of objects is text if they are typed pieces of it, as in chats with formatting."""
    if isinstance(value, list):
        return all("type" in item if isinstance(item, dict) else is_text(item) for item in value)
    return not isinstance(value, dict | bytes)


def flattened(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        yield from flattened(value) if isinstance(value, list) else [value]


def objects_in(values: Iterable[object]) -> list[dict[str, object]]:
    return [each for each in flattened(values) if isinstance(each, dict)]
