"""Records from rows of objects and lists, as in JSON, Parquet and messages."""

import itertools
from collections.abc import Iterable, Iterator

from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.sources.decoding import mend_halves
from charrnn.sources.records import Record, check_length, joined
from charrnn.sources.source import Source
from charrnn.sources.tables import grid
from charrnn.sources.tables.finding import choose_paths
from charrnn.sources.tables.paths import Path, Paths, descend, is_text

ROWS_TO_LOOK_AT = 200

Rows = Iterator[tuple[int, object]]  # each with its line, or its number


def records(rows: Rows, source: Source, options: DataOptions) -> Iterator[Record]:
    first = list(itertools.islice(rows, ROWS_TO_LOOK_AT))
    if any(row for _, row in first):
        paths = choose_paths([row for _, row in first], source, options)
    else:
        paths = Paths([(name,) for name in options.fields or ["text"]], None)
    yield from records_at(itertools.chain(first, rows), paths, source)


def records_at(rows: Rows, paths: Paths, source: Source) -> Iterator[Record]:
    """A record for each object that holds the text. Its label may lie further out."""
    outer, paths = paths.from_shared_start()
    inner, own = Paths(paths.texts, None).from_shared_start()

    def text_at(row: object, path: Path) -> str:
        texts = [text_of(value) for value in descend(row, path)]
        if None in texts:
            name = repr(".".join(path)) if path else "the field"
            raise CharRNNError(f"{source.name}, row {line}: {name} is not text or a list of texts.")
        check_length(text := joined(texts), source.name)  # type: ignore[arg-type]
        return mend_halves(text)

    for line, row in rows:
        for labelled in _rows_at(row, outer):
            label = None if paths.label is None else text_at(labelled, paths.label)
            for each in _rows_at(labelled, inner):
                yield Record(joined([text_at(each, path) for path in own.texts]), line, label)


def are_rows_of_cells(rows: object) -> bool:
    if not isinstance(rows, list) or not rows:
        return False
    return all(isinstance(row, list) and not _has_objects(row) for row in rows)


def grid_records(lists: Rows, source: Source, options: DataOptions) -> Iterator[Record]:
    """From rows that are lists of cells."""
    rows = (
        grid.Row(line, [mend_halves(text_of(cell) or "") for cell in cells])
        for line, cells in lists
        if isinstance(cells, list)
    )
    top = list(itertools.islice(rows, grid.ROWS_TO_LOOK_AT))
    if layout := grid.find_layout([row for row in top if row.filled], options):
        yield from grid.records(itertools.chain(top, rows), layout, source, options)


def text_of(value: object) -> str | None:
    """A list of texts is lines, and typed pieces are one message. None if it is no text."""
    if isinstance(value, str):
        return value
    if not is_text(value):
        return None
    if not isinstance(value, list):
        return "" if value is None or value != value else str(value)  # NaN differs from itself
    pieces = [text_of(item.get("text") if isinstance(item, dict) else item) for item in value]
    return ("" if _has_objects(value) else "\n").join(piece or "" for piece in pieces)


def _rows_at(value: object, path: Path) -> Iterable[object]:
    if not path and not isinstance(value, list):
        return (value,)
    return (
        row
        for found in descend(value, path)
        for row in (found if isinstance(found, list) and _has_objects(found) else [found])
    )


def _has_objects(items: list[object]) -> bool:
    return any(isinstance(item, dict) for item in items)
