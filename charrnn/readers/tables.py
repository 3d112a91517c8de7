"""Tables: finding the header and the text column, and reading workbooks and Parquet."""

import contextlib
import datetime
import itertools
import re
import statistics
from collections import ChainMap
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from charrnn.errors import CharRNNError, describe
from charrnn.readers import fields
from charrnn.readers.archives import Source
from charrnn.readers.fields import join_fields, match_names, missing_field_error
from charrnn.readers.records import Record
from charrnn.readers.spec import Spec

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

LAYOUT_ROWS = 100  # The layout of a table is guessed from this many rows.
_MAX_TITLE_ROWS = 10
# The first cell of a single column is a header if it is one of these. Any other may be a record.
_COLUMN_NAME = re.compile(
    r"(\w+_)?(text|name|title|content|body|message|sentence|comment|tweet|quote)s?", re.IGNORECASE
)


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return max((index + 1 for index, cell in enumerate(self.cells) if cell.strip()), default=0)

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Layout(NamedTuple):
    top: list[Row]  # These are the first rows that aren't empty.
    first: Row  # This is the first row below any titles. It is the header, if there is one.
    width: int
    has_header: bool
    has_field: bool

    @property
    def examples(self) -> dict[str, list[str]]:
        body = [row for row in self.top if row.line > self.first.line]
        names = ((index, name) for index, name in enumerate(self.first.cells) if name.strip())
        return {name[:80]: [row.cell(index) for row in body] for index, name in names}

    def overflows(self, row: Row) -> bool:
        return any(map(str.strip, row.cells[self.width :]))


def records_from_table(
    rows: Iterable[Row], layout: Layout, source: Source, spec: Spec
) -> Iterator[Record]:
    columns, others = choose_columns(layout, source, spec)
    start = layout.first.line
    if not layout.has_header:
        source.note(f"records start on line {start}. If that is a header, name the column instead.")
    elif start > 1 or not (spec.fields or match_names(layout.first.cells, "text")):
        names = describe([layout.first.cell(column) for column in columns])
        source.note(f"line {start} is taken as the header, and {names} as the column.")
    start, is_single = start + layout.has_header, len(columns) == 1
    for row in rows:
        if row.line >= start:
            text = row.cell(columns[0]) if is_single else join_fields(list(map(row.cell, columns)))
            if others:
                yield fields.make_record(text, row.line, list(map(row.cell, others)), spec)
            else:
                yield Record(text, row.line)


# Finding the header


def find_layout(top: list[Row], spec: Spec) -> Layout | None:
    if not top:
        return None
    wanted = [*spec.fields, *fields.other_fields(spec)]
    columns = statistics.mode(len(row.filled) for row in top)
    candidates = top[: _MAX_TITLE_ROWS + 1]
    if wanted and _are_column_numbers(wanted, top):
        first = next((row for row in candidates if columns == 1 or row.width > 1), top[0])
        if "1" in wanted and not _follows_title_gap(first, top):
            first = top[0]  # The rows above may be records that have only their first cell.
        width = max(statistics.mode(len(row.cells) for row in top), first.width)
        return Layout(top, first, width, has_header=False, has_field=True)

    below_titles = next((row for row in candidates if not _is_title(row, columns)), candidates[-1])
    names = [name for name in wanted if not name.isdecimal()] or wanted or ["text"]
    for row in candidates:
        # Unless the user named it, a cell "text" below the first full row is probably data.
        may_be_header = row.line <= below_titles.line
        if columns == len(row.filled) == 1:
            may_be_header = row == top[0] or _follows_title_gap(row, top)
        if match_names(row.cells, names[0]) and (wanted or may_be_header):
            return Layout(top, row, row.width, has_header=True, has_field=True)
    first = below_titles if columns > 1 else top[0]
    return Layout(top, first, first.width, has_header=True, has_field=False)


def _are_column_numbers(wanted: list[str], top: list[Row]) -> bool:
    """If pandas has written the header 0, 1, 2, then a number is the name of a column instead."""
    header, width = top[0].filled, max(len(row.cells) for row in top)
    # A single column that starts with 0 may be a list of numbers.
    if header == list(map(str, range(len(header)))) and width != 1:
        return False
    return all(_column_index(name, width) is not None for name in wanted)


def _column_index(name: str, width: int) -> int | None:
    """Convert a column number, which counts from 1."""
    return int(name) - 1 if name.isdecimal() and len(name) < 9 and 0 < int(name) <= width else None


def _line_steps(rows: list[Row]) -> list[int]:
    return [below.line - above.line for above, below in itertools.pairwise(rows)]


def _follows_title_gap(row: Row, top: list[Row]) -> bool:
    """Whether the table's first empty row is just above this row, and the next row follows it."""
    index = top.index(row)
    steps = _line_steps(top[: index + 2])
    return 0 < index < len(steps) and steps[index - 1] > 1 and steps.count(1) == len(steps) - 1


def _is_title(row: Row, columns: int) -> bool:
    return row.filled == row.cells[:1] or 1 < len(row.filled) < columns


# Choosing the columns


def choose_columns(layout: Layout, source: Source, spec: Spec) -> tuple[list[int], list[int]]:
    """Return the indices of the text columns, and of the columns of `fields.other_fields`."""
    if spec.chat:
        has_column = partial(match_names, layout.first.cells)
        spec = fields.with_chat_fields(spec, source, has_column, layout.examples)
    others = [
        _find_column(
            name, "--label_field" if name == spec.label_field else "--where", layout, source
        )
        for name in fields.other_fields(spec)
    ]
    columns = [_find_column(name, "--field", layout, source) for name in spec.fields]
    return columns or [_default_column(others, layout, source, spec)], others


def _find_column(name: str, flag: str, layout: Layout, source: Source) -> int:
    headers = layout.first.filled if layout.has_header else []
    found = match_names(headers, name)
    if not found:  # The name "full_text" also finds the column "tweet.full_text".
        found = [header for header in headers if match_names([header.rpartition(".")[2]], name)]
    if len(found) > 1:
        raise CharRNNError(
            f"{source.name} has several fields that match: {describe(found)}. Rename one."
        )
    if found:
        return layout.first.cells.index(found[0])
    index = _column_index(name, max(len(row.cells) for row in layout.top))
    if index is None:
        raise _missing_column_error(name, flag, layout, source)
    return index


def _default_column(taken: list[int], layout: Layout, source: Source, spec: Spec) -> int:
    """The default is the column called "text", or else the only one that has no other use."""
    first = layout.first
    if layout.has_header and match_names(first.cells, "text"):
        return _find_column("text", "--field", layout, source)
    others = [
        index for index, cell in enumerate(first.cells) if cell.strip() and index not in taken
    ]
    if len(first.filled) == 1 and not spec.label_field:  # --where may test the text itself.
        others = others or taken[:1]
    if len(others) != 1:
        raise _missing_column_error(None, "--field", layout, source)
    column, steps = others[0], _line_steps(layout.top)
    if not taken and 1 in steps and steps[0] > 1:
        raise CharRNNError(
            f"{source.name}: line {first.line} may be a title or the header, because an empty "
            "row follows it. Name the column with --field."
        )
    name = first.cell(column).strip()
    # pandas leaves the header cell above its index column empty.
    has_index = column > 0 and all(row.cell(0).isdecimal() for row in layout.top[1:])
    is_header = taken or has_index or _COLUMN_NAME.fullmatch(name)
    if not is_header:
        raise CharRNNError(
            f"{source.name}: line {first.line} may be the header or the first record. Give "
            f"--field {name[:40]!r} if it is the header, or --field {column + 1} if it is not."
        )
    return column


def _missing_column_error(
    name: str | None, flag: str, layout: Layout, source: Source
) -> CharRNNError:
    advice = f", or give its number (from 1) if line {layout.first.line} is not a header"
    return missing_field_error(source, name, flag, layout.examples, advice)


# Workbooks and Parquet


def read_workbook(source: Source, spec: Spec) -> Iterator[Record]:
    """Read the visible sheets of an Excel or LibreOffice file that have the field."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with source.on_disk() as path, path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    sheets, hidden = {}, []
    for info in book.sheets_metadata:
        if info.visible != SheetVisibleEnum.Visible:
            hidden.append(info.name)
            continue
        sheet = book.get_sheet_by_name(info.name)
        filled_rows = (row for row in _sheet_rows(sheet) if row.filled)
        if layout := find_layout(list(itertools.islice(filled_rows, LAYOUT_ROWS)), spec):
            sheets[info.name] = sheet, layout

    wanted = [name for name, (_, layout) in sheets.items() if layout.has_field]
    if not wanted and len(sheets) > 1:
        examples = dict(ChainMap(*(layout.examples for _, layout in reversed(sheets.values()))))
        raise missing_field_error(source, next(iter(spec.fields), None), "--field", examples)
    wanted = wanted or list(sheets)
    if others := [name for name in [*sheets, *hidden] if name not in wanted]:
        source.note(f"sheets that are hidden or lack the column are left out: {describe(others)}.")
    if len(wanted) > 1:
        source.note(f"these sheets are all read: {describe(wanted)}. To read one, save it as CSV.")
    for name in wanted:
        sheet, layout = sheets[name]
        yield from records_from_table(_sheet_rows(sheet), layout, source, spec)


def _sheet_rows(sheet: "CalamineSheet") -> Iterator[Row]:
    if not sheet.start:  # The sheet is empty.
        return
    margin = [""] * sheet.start[1]  # With this margin, column 1 is always column A.
    for line, cells in enumerate(sheet.iter_rows(), start=1):
        yield Row(line, margin + list(map(_format_cell, cells)))


def _format_cell(cell: object) -> str:
    """Format a cell much as a spreadsheet shows it. Every number is stored as a float."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return cell.isoformat(" ") if isinstance(cell, datetime.datetime) else str(cell)


def read_parquet(source: Source, spec: Spec) -> Iterator[Record]:
    import pyarrow.parquet

    def as_text(column: "pyarrow.Array") -> "pyarrow.Array":
        with contextlib.suppress(pyarrow.ArrowInvalid):  # Some programs store text as binary.
            return column.cast("large_string") if "binary" in str(column.type)[:12] else column
        return column

    def read_rows(columns: list[str], batch_size: int) -> Iterator[object]:
        for batch in file.iter_batches(batch_size, columns=columns, use_threads=False):
            yield from pyarrow.record_batch(
                list(map(as_text, batch)), batch.schema.names
            ).to_pylist()

    with source.on_disk() as path, pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20) as file:
        # Only pandas can convert times with nanoseconds.
        leaves = [
            leaf.path
            for leaf in file.schema
            if leaf.physical_type != "INT96" and "nanoseconds" not in str(leaf.logical_type)
        ]
        sample = list(itertools.islice(read_rows(leaves, 20), fields.SAMPLE_ROWS))
        if sample:
            paths = fields.choose_paths(sample, source, spec)
            starts = tuple(keys[0].removeprefix(fields.WILDCARD) for keys in paths.all)
            # The other columns may hold large images.
            rows = read_rows([leaf for leaf in leaves if leaf.startswith(starts)], 500)
            yield from fields.records_at(enumerate(rows, start=1), paths, source, spec)
