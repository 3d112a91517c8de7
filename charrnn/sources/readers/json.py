"""A JSON file of any shape and size. A first pass finds the rows, and a second reads them."""

import itertools
from collections.abc import Collection, Iterator

from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.sources.readers import facebook
from charrnn.sources.records import Record
from charrnn.sources.source import Source
from charrnn.sources.tables import nested
from charrnn.sources.tables.finding import choose_paths
from charrnn.sources.tables.json_events import events_of, sample_of, values_at
from charrnn.sources.tables.paths import EVERY, Path, Paths, descend, is_alone


def read(source: Source, options: DataOptions) -> Iterator[Record]:
    try:
        with events_of(source, options) as events:
            sample = sample_of(events)
        if sample in ([], {}):
            return
        if options.insists_on_field and (cells := _find_grid(sample, options)) is not None:
            yield from _read_grid(sample, cells, source, options)
            return
        paths = choose_paths(sample, source, options)
        if all(_is_column(sample, path) for path in paths.all) and not options.reads_as_v1:
            rows, paths = _read_columns(paths, source, options)
        else:
            above, paths = paths.from_shared_start()
            keys = {key for path in paths.all for key in path}
            rows = _rows(source, options, above, keys)
        records = nested.records_at(enumerate(rows, start=1), paths, source)
        if facebook.is_export(sample) and not (options.verbatim or options.reads_as_v1):
            records = facebook.decoded(records, source)
        yield from records
    except RecursionError as error:
        raise CharRNNError(f"{source.name} is nested too deeply to be a table.") from error


def _rows(
    source: Source, options: DataOptions, path: Path, keys: Collection[str] = ()
) -> Iterator[object]:
    with events_of(source, options) as events:
        yield from values_at(events, path, keys)


def _is_column(sample: object, path: Path) -> bool:
    """Such as a list of names in an object, or what pandas writes by default."""
    if not path or not is_alone(sample, path[:-1]):
        return False
    return path[-1] == EVERY or isinstance(next(descend(sample, path)), list)


def _read_columns(
    paths: Paths, source: Source, options: DataOptions
) -> tuple[Iterator[object], Paths]:
    """Side by side, each in a pass of its own. The rows have the columns' places as their keys."""

    def rows() -> Iterator[object]:
        columns = [_rows(source, options, path) for path in paths.all]
        for cells in itertools.zip_longest(*columns, fillvalue=...):
            if ... in cells:
                raise CharRNNError(f"{source.name}: those fields differ in length. Choose one.")
            yield dict(zip(keys, cells, strict=True))

    keys = [".".join(path) for path in paths.all]
    return rows(), paths.replaced([(key,) for key in keys])


def _find_grid(sample: object, options: DataOptions) -> Path | None:
    """Where the rows are, if they are lists of cells, as in pandas' `split` and `values`."""
    places: dict[Path, object] = {(): sample}
    if isinstance(sample, dict) and not any(name in sample for name in options.fields):
        places = {(key,): sample.get(key) for key in ("data", "values", "rows")}
    for path, rows in places.items():
        if nested.are_rows_of_cells(rows):
            return path
    return None


def _read_grid(
    sample: object, path: Path, source: Source, options: DataOptions
) -> Iterator[Record]:
    header = sample.get("columns") if isinstance(sample, dict) else None
    rows = _rows(source, options, path)
    if header and not all(map(str.isdecimal, options.fields)):
        rows = itertools.chain([header], rows)
    return nested.grid_records(enumerate(rows, start=1), source, options)
