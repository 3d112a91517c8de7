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
    if options.data_version >= 3:
        rows = _refuse_broken_rows(rows, layout, source, options)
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
    if options.fields == ("1",) and options.data_version >= 3 and _is_list(body, dialect, start):
        alike = -1
    rank = layout.has_field, round(alike, 1), fits, dialect.delimiter != ","
    return [_Reading(rank, dialect, layout)]


def _is_list(rows: list[Row], dialect: _Dialect, start: str) -> bool:
    """Whether this delimiter is only punctuation in a few rows of a one-column list."""
    whole = sum(len(row.cells) == 1 for row in rows)
    is_punctuation = start.count(dialect.delimiter) == start.count(f"{dialect.delimiter} ")
    return 0 < whole < len(rows) and (is_punctuation or 2 * whole > len(rows))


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
    """A row with too many cells may be text that lacks its quotes."""
    for row in rows:
        if row.line > layout.first.line and layout.overflows(row):
            raise CharRNNError(
                f"{source.name}, line {row.line}: {len(row.cells)} cells, but the table has "
                f"{layout.width}. Text that holds {dialect.delimiter!r} needs quotes."
            )
        yield row


def _refuse_broken_rows(
    rows: Iterator[Row], layout: Layout, source: Source, options: DataOptions
) -> Iterator[Row]:
    """A line break in a cell without quotes makes two rows of one."""
    columns, label = grid.choose_columns(layout, source, options)
    wanted = columns if label is None else [*columns, label]
    start, full = layout.first.line + layout.has_header, max(len(layout.first.cells), layout.width)
    # The rest of a last cell looks like a full row if it holds delimiters, but it has no id.
    numbered = [row.cell(0).isdecimal() for row in layout.top if row.line >= start]
    has_ids = layout.first.cell(0).lower().endswith("id") and 2 * sum(numbered) > len(numbered)
    checks_ids = has_ids and layout.width - 1 in wanted
    above = None
    for row in rows:
        if row.line >= start and any(map(str.strip, row.cells)):
            is_short = above and min(len(above.cells), len(row.cells)) < full
            lacks_id = checks_ids and re.fullmatch(r"\D+", row.cell(0))
            if above and (lacks_id or (is_short and _may_continue(above, row, layout, wanted))):
                raise CharRNNError(
                    f"{source.name}, line {row.line} may be the rest of the row on line "
                    f"{above.line}. Put text that has a line break in quotes, or give each row "
                    f"all of its {layout.width} cells."
                )
            above = row
        yield row


def _may_continue(above: Row, row: Row, layout: Layout, wanted: list[int]) -> bool:
    """Whether the two rows fit together as one, so that reading them apart could lose text.
    Otherwise a short row just lacks its empty cells at the end."""
    whole = Row(
        above.line, [*above.cells[:-1], f"{above.cells[-1]}\n{row.cells[0]}", *row.cells[1:]]
    )
    if layout.overflows(whole) or _has_next_id(above, row):
        return False
    if wanted == [0]:  # Nothing is lost, but a row that lacks the next row's number is half of it.
        return len(above.cells) == 1 < len(row.cells) and row.cells[-1].isdecimal()
    apart = [part.cell(column) for part in (above, row) for column in wanted]
    return list(filter(None, apart)) != list(filter(None, map(whole.cell, wanted)))


def _has_next_id(above: Row, row: Row) -> bool:
    """Whether both rows start with ids or dates of one form. A lone number must be the next one."""
    first, second = above.cells[0], row.cells[0]
    if len(row.cells) == 1:
        is_id = all(re.fullmatch(r"\d{1,18}", cell) for cell in (first, second))
        return is_id and int(second) == int(first) + 1
    forms = {re.sub(r"\d+", "0", cell) for cell in (first, second)}
    return len(forms) == 1 and "0" in forms.pop() and abs(len(first) - len(second)) <= 1
