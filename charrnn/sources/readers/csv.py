"""A CSV or TSV file, as spreadsheets really save them."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.sources.decoding import lines_of
from charrnn.sources.limits import MAX_RECORD_CHARS
from charrnn.sources.records import Record
from charrnn.sources.source import Source
from charrnn.sources.tables import grid
from charrnn.sources.tables.grid import Layout, Row

_NAMED_DELIMITER = re.compile(r'"?sep=(.)\W*$', re.IGNORECASE)  # a first line that Excel obeys
_NO_DELIMITER = "\x1f"  # for one column whose cells hold all the others


class _MalformedRowError(CharRNNError):
    pass


class _Dialect(NamedTuple):
    delimiter: str
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL


class _Reading(NamedTuple):
    rank: tuple[float, ...]
    dialect: _Dialect
    layout: Layout


def read(source: Source, options: DataOptions) -> Iterator[Record]:
    csv.field_size_limit(MAX_RECORD_CHARS)
    lines: Iterator[str] = (line + "\n" for line in lines_of(source, options))
    start, dialects = list(itertools.islice(lines, 20)), _dialects(source, options)
    if start and (named := _NAMED_DELIMITER.match(start[0])) and not options.reads_as_v1:
        start[0], dialects = "\n", [_Dialect(named[1])]
    lines, readings = itertools.chain(start, lines), []
    for dialect in dialects:
        lines, preview = itertools.tee(lines)
        readings += _try_dialect(_rows(preview, source, dialect), dialect, "".join(start), options)
        del preview  # or it would keep every line that is read from here on
    if not readings:
        return (Record("", row.line) for row in _rows(lines, source, dialects[0]))
    _, dialect, layout = max(readings, key=lambda reading: reading.rank)
    rows = _checked(_rows(lines, source, dialect), layout, source, dialect)
    return grid.records(rows, layout, source, options)


def _dialects(source: Source, options: DataOptions) -> list[_Dialect]:
    """Likeliest first. Many TSV files are written with no regard for quotes."""
    tabs = "tsv" in (options.format, source.plain_name.suffix[1:])
    dialects = list(map(_Dialect, ("\t,;|" if tabs else ",;\t|") + _NO_DELIMITER))
    is_untold = source.plain_name.suffix != ".csv" and options.format != "csv"
    if tabs or is_untold:
        dialects.insert(1 if tabs else 3, _Dialect("\t", csv.QUOTE_NONE))
    return dialects


def _rows(lines: Iterator[str], source: Source, dialect: _Dialect) -> Iterator[Row]:
    reader = csv.reader(lines, strict=True, skipinitialspace=True, **dialect._asdict())
    line = 1
    try:
        for cells in reader:
            if dialect.delimiter == "\t" and _swallows_rows(cells):
                raise csv.Error("a quote opens here, and swallows the rows after it")
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise _MalformedRowError(
            f"{source.name}, line {line}: {str(error).expandtabs(1)}. "
            "Text that holds a quote must be in quotes, with its own quote doubled."
        ) from error


def _swallows_rows(cells: list[str]) -> bool:
    """Whether a row of several lines reads just as well as one row on each line."""
    lines = "\t".join(cells).split("\n")
    return min(len(lines), len(cells)) > 1 and all(
        line.count("\t") == len(cells) - 1 for line in lines
    )


def _try_dialect(
    rows: Iterator[Row], dialect: _Dialect, start: str, options: DataOptions
) -> list[_Reading]:
    """Nothing if no row can be read so."""
    top: list[Row] = []
    well_formed = True
    try:
        for row in itertools.islice(rows, grid.ROWS_TO_LOOK_AT):
            top += [row] if row.filled else []
    except _MalformedRowError:  # reported by the real pass, if this dialect wins all the same
        well_formed = False
    if not (layout := grid.find_layout(top, options)):
        return []
    body = [row for row in top if row.line >= layout.first.line]
    fits = well_formed and not any(layout.overflows(row) for row in body)
    if layout.has_header:
        columns = (
            0 if _is_one_column(layout, dialect.delimiter, start) else len(layout.first.filled)
        )
        return [_Reading((layout.has_field, columns, fits), dialect, layout)]
    # With no header, the delimiter is the one that cuts the rows alike. Commas are the commonest
    # in text and in numbers, so they lose a tie.
    alike = sum(len(row.cells) == layout.width > 1 for row in body) / len(top)
    rank = layout.has_field, round(alike, 1), fits, dialect.delimiter != ","
    return [_Reading(rank, dialect, layout)]


def _is_one_column(layout: Layout, delimiter: str, start: str) -> bool:
    """Whether what passes for a title is rather the header of one column, cut here in mid-text."""
    title, below = layout.top[0], layout.top[layout.top.index(layout.first) :]
    if layout.has_field or layout.first == title or title.width > 1:
        return False
    is_ragged = any(layout.overflows(row) or len(row.cells) == 1 for row in below[1:])
    return is_ragged or start.count(delimiter) == start.count(f"{delimiter} ")


def _checked(
    rows: Iterator[Row], layout: Layout, source: Source, dialect: _Dialect
) -> Iterator[Row]:
    """Cells that are too many, or too few, may be text that lacks its quotes."""
    short = 0
    for row in rows:
        if len(row.cells) != layout.width and row.line > layout.first.line and row.filled:
            if layout.overflows(row):
                raise CharRNNError(
                    f"{source.name}, line {row.line}: {len(row.cells)} cells, but the table has "
                    f"{layout.width}. Text that holds {dialect.delimiter!r} needs quotes."
                )
            if len(row.cells) < layout.width and not short:
                short = row.line
                source.note(
                    f"the cells that rows lack, first on line {short}, are taken as empty. "
                    "Text with a line break needs quotes."
                )
        yield row
