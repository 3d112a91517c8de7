"""A Parquet table, a few rows at a time."""

import itertools
from collections.abc import Iterator

import pyarrow.parquet

from charrnn.options import DataOptions
from charrnn.sources.records import Record
from charrnn.sources.source import Source
from charrnn.sources.tables import nested
from charrnn.sources.tables.finding import choose_paths
from charrnn.sources.tables.paths import EVERY


def read(source: Source, options: DataOptions) -> Iterator[Record]:
    with source.on_disk() as path, pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20) as file:

        def rows(columns: list[str] | None, at_once: int) -> Iterator[object]:
            for batch in file.iter_batches(at_once, columns=columns, use_threads=False):
                yield from batch.to_pylist()

        sample = list(itertools.islice(rows(None, 20), nested.ROWS_TO_LOOK_AT))
        if sample:
            paths = choose_paths(sample, source, options)
            columns = {path[0] for path in paths.all}  # the others may be pictures
            wanted = rows(None if EVERY in columns else sorted(columns), 500)
            yield from nested.records_at(enumerate(wanted, start=1), paths, source)
