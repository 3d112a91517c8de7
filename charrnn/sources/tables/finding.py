"""Which paths the fields mean, judged by a sample: the whole's shape, with fewer rows."""

from collections.abc import Collection

from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.sources.source import Source
from charrnn.sources.tables.fields import folded, listed, matching, no_such_field
from charrnn.sources.tables.paths import (
    EVERY,
    Path,
    Paths,
    descend,
    flattened,
    is_alone,
    is_text,
    objects_in,
)
from charrnn.sources.tables.survey import survey


def choose_paths(sample: object, source: Source, options: DataOptions) -> Paths:
    if not (options.insists_on_field or options.label_field or objects_in([sample])):
        return Paths([()], None)  # the rows are texts themselves
    found = [_meanings(sample, name) for name in options.fields]
    deepest = max((paths[0] for paths in found if paths), key=len, default=())

    def choose(name: str, flag: str, paths: list[Path]) -> Path:
        if len(paths) == 1:
            return paths[0]
        if not paths:
            raise no_such_field(source, name, flag, _examples(sample))
        raise CharRNNError(
            f"{source.name} has several fields that fit {name!r}. Give one's whole path, or one "
            f"with * for all:\n{listed(_examples(sample, paths))}"
        )

    texts = [
        choose(name, "--field", _beside(sample, name, deepest) or paths)
        for name, paths in zip(options.fields, found, strict=True)
    ]
    if not texts:
        if (default := _default(sample, options.label_field)) is None:
            raise no_such_field(source, None, "--field", _examples(sample))
        texts, deepest = [default], default
    endings = [path[-1:] for path, _ in survey([sample]) if path[-1:] != (EVERY,)]
    for name, path in zip(options.fields, texts, strict=False):
        if endings.count(path[-1:]) > 1 and len(path) > name.count(".") + 1:
            source.note(f"{name!r} is taken as {'.'.join(path)!r}. For another, give its path.")
    if not (label := options.label_field):
        return Paths(texts, None)
    labels = _beside(sample, label, deepest) or _meanings(sample, label)
    return Paths(texts, choose(label, "--label_field", labels))


def _meanings(sample: object, name: str) -> list[Path]:
    """A whole path, or else the end of one: in rows rather than alone, and as shallow as can be."""
    if (whole := _follow([sample], name)) is not None:
        return [whole]
    ranks = {
        path: (is_alone(sample, path[:-1]), len(path))
        for path, _ in survey([sample])
        if folded(".".join(("", *path))).removesuffix(".*").endswith(f".{folded(name)}")
    }
    best = min(ranks.values(), default=None)
    return [path for path, rank in ranks.items() if rank == best]


def _beside(sample: object, name: str, other: Path) -> list[Path]:
    """With a card's text, `name` is that card's name, and not its set's."""
    for start in (other[:depth] for depth in range(len(other) - 1, 0, -1)):
        if near := _meanings(list(descend(sample, start)), name):
            return [(*start, *path) for path in near if (*start, *path) != other]
    return []


def _follow(values: list[object], name: str) -> Path | None:
    objects = objects_in(values)
    keys = list({key: None for each in objects for key in each})
    # A key may hold dots of its own, so the longest is tried first.
    for cut in [len(name), *(at for at in range(len(name))[::-1] if name[at] == ".")]:
        head, rest = name[:cut], name[cut + 1 :]
        for key in [EVERY] if head == EVERY and keys else matching(keys, head):
            inner = list(descend(objects, (key,)))
            if (tail := _follow(inner, rest) if rest else _ending(inner)) is not None:
                return (key, *tail)
    if name.isdecimal() and name in map(str, range(1, len(keys) + 1)):
        return _follow(values, keys[int(name) - 1])
    return None


def _ending(values: list[object]) -> Path | None:
    """What a path that leads to these still needs, to reach text."""
    present = [value for value in values if value not in (None, [])]
    has_strings = any(isinstance(each, str) for each in flattened(present))
    if (
        len(values) == 1 and objects_in(present) and not has_strings
    ):  # all of the file's rows, or a column
        column = present[0]
        return (EVERY,) if isinstance(column, dict) and all(map(is_text, column.values())) else None
    return () if not present or any(map(is_text, present)) else None


def _default(sample: object, label: str | None) -> Path | None:
    """The rows' field called text, or their only one."""
    if (path := _follow([sample], "text")) is not None:
        return path
    if isinstance(sample, dict):
        tables = [
            key for key, rows in sample.items() if isinstance(rows, list) and objects_in(rows)
        ]
        if len(tables) == 1:
            path = _default(sample[tables[0]], label)
            return None if path is None else (tables[0], *path)
    labels = _meanings(sample, label) if label else []
    others = [path for path, _ in survey([sample]) if path not in labels]
    return others[0] if len(others) == 1 else None


def _examples(sample: object, only: Collection[Path] = ()) -> dict[str, list[str]]:
    """Paths with no letter in their texts are left out, unless that is all there is."""
    every = {".".join(path): texts for path, texts in survey([sample]) if path in only or not only}
    lettered = {name: each for name, each in every.items() if any(map(str.isalpha, "".join(each)))}
    return every if only else lettered or every
