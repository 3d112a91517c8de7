"""Rows of cells, as in a CSV file or a workbook: where the header is, and which column to read."""

import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from charrnn.errors import CharRNNError, describe
from charrnn.options import DataOptions
from charrnn.sources.records import Record, joined
from charrnn.sources.source import Source
from charrnn.sources.tables.fields import matching, no_such_field

ROWS_TO_LOOK_AT = 100
_MOST_TITLE_ROWS = 10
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
        return max((at + 1 for at, cell in enumerate(self.cells) if cell.strip()), default=0)

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Layout(NamedTuple):
    top: list[Row]  # the first that aren't empty
    first: Row  # below any titles: the header, if there is one
    width: int
    has_header: bool
    has_field: bool

    @property
    def examples(self) -> dict[str, list[str]]:
        body = [row for row in self.top if row.line > self.first.line]
        named = ((at, name) for at, name in enumerate(self.first.cells) if name.strip())
        return {name[:80]: [row.cell(at) for row in body] for at, name in named}

    def overflows(self, row: Row) -> bool:
        return any(map(str.strip, row.cells[self.width :]))


def find_layout(top: list[Row], options: DataOptions) -> Layout | None:
    if not top:
        return None
    wanted = [*options.fields, *filter(None, [options.label_field])]
    columns, candidates = (
        statistics.mode(len(row.filled) for row in top),
        top[: _MOST_TITLE_ROWS + 1],
    )
    if wanted and _are_numbers(wanted, top, options) and not options.reads_as_v1:
        first = next((row for row in candidates if columns == 1 or row.width > 1), top[0])
        if "1" in wanted and options.data_version >= 3 and not _is_set_apart(first, top):
            first = top[0]  # The rows above may be records that have only their first cell.
        width = max(statistics.mode(len(row.cells) for row in top), first.width)
        return Layout(top, first, width, has_header=False, has_field=True)

    below_titles = next((row for row in candidates if not _is_title(row, columns)), candidates[-1])
    name = next((each for each in wanted if not each.isdecimal()), wanted[0] if wanted else "text")
    for row in candidates:
        # Unless the user named it, "text" below the first full row is likelier to be data.
        may_be_header = row.line <= below_titles.line
        if columns == len(row.filled) == 1 and options.data_version >= 3:
            may_be_header = row == top[0] or _is_set_apart(row, top)
        if matching(row.cells, name) and (wanted or may_be_header):
            return Layout(top, row, row.width, has_header=True, has_field=True)
    first = below_titles if columns > 1 else top[0]
    return Layout(top, first, first.width, has_header=True, has_field=False)


def choose_columns(
    layout: Layout, source: Source, options: DataOptions
) -> tuple[list[int], int | None]:
    """Return the indices of the text's columns, and that of the label's."""
    label = None
    if options.label_field:
        label = _column(options.label_field, "--label_field", layout, source)
    columns = [_column(name, "--field", layout, source) for name in options.fields]
    return columns or [_default_column(label, layout, source, options)], label


def records(
    rows: Iterable[Row], layout: Layout, source: Source, options: DataOptions
) -> Iterator[Record]:
    columns, label = choose_columns(layout, source, options)
    start = layout.first.line
    if not layout.has_header:
        source.note(f"records start on line {start}. If that is a header, name the column instead.")
    elif start > 1 or not (options.field or matching(layout.first.cells, "text")):
        names = describe([layout.first.cell(column) for column in columns])
        source.note(f"line {start} is taken as the header, and {names} as the column.")
    for row in rows:
        if row.line >= start + layout.has_header:
            text = joined([row.cell(column) for column in columns])
            yield Record(text, row.line, None if label is None else row.cell(label))


def _are_numbers(wanted: list[str], top: list[Row], options: DataOptions) -> bool:
    """Of columns. Where pandas has numbered them in a header, from 0, those are their names."""
    header, width = top[0].filled, max(len(row.cells) for row in top)
    is_counted = header == list(map(str, range(len(header))))
    if width == 1 and options.data_version >= 3:
        is_counted = False  # A list may start with 0.
    return not is_counted and all(_number(name, width) is not None for name in wanted)


def _number(name: str, width: int) -> int | None:
    return int(name) - 1 if name.isdecimal() and len(name) < 9 and 0 < int(name) <= width else None


def _is_set_apart(row: Row, top: list[Row]) -> bool:
    """Whether the table's first empty row is just above this row, and the next row follows it."""
    index = top.index(row)
    gaps = [after.line - before.line for before, after in itertools.pairwise(top[: index + 2])]
    return 0 < index < len(gaps) and gaps[index - 1] > 1 and gaps.count(1) == len(gaps) - 1


def _is_title(row: Row, columns: int) -> bool:
    return row.filled == row.cells[:1] or 1 < len(row.filled) < columns


def _column(name: str, flag: str, layout: Layout, source: Source) -> int:
    names = layout.first.filled if layout.has_header else []
    # `full_text` finds `tweet.full_text`.
    found = matching(names, name) or [n for n in names if matching([n.rpartition(".")[2]], name)]
    if len(found) > 1:
        raise CharRNNError(
            f"{source.name} has several fields that fit: {describe(found)}. Rename one."
        )
    if found:
        return layout.first.cells.index(found[0])
    if (number := _number(name, max(len(row.cells) for row in layout.top))) is None:
        raise _no_column(name, flag, layout, source)
    return number


def _default_column(label: int | None, layout: Layout, source: Source, options: DataOptions) -> int:
    """The one called text, or the only one."""
    if layout.has_header and matching(layout.first.cells, "text"):
        return _column("text", "--field", layout, source)
    others = [at for at, cell in enumerate(layout.first.cells) if cell.strip() and at != label]
    if len(others) != 1:
        raise _no_column(None, "--field", layout, source)
    gaps = [after.line - before.line for before, after in itertools.pairwise(layout.top)]
    if label is None and 1 in gaps and gaps[0] > 1:
        raise CharRNNError(
            f"{source.name}: line {layout.first.line} may be a title or the header, as an empty "
            "row follows it. Name the column with --field."
        )
    name = layout.first.cell(others[0]).strip()
    # pandas leaves the corner above its index empty.
    has_index = others[0] > 0 and all(row.cell(0).isdecimal() for row in layout.top[1:])
    is_header = label is not None or has_index or _COLUMN_NAME.fullmatch(name)
    if not is_header and options.data_version >= 3:
        raise CharRNNError(
            f"{source.name}: line {layout.first.line} may be the header or the first record. Give "
            f"--field {name[:40]!r} if it is the header, or --field {others[0] + 1} if it is not."
        )
    return others[0]


def _no_column(name: str | None, flag: str, layout: Layout, source: Source) -> CharRNNError:
    by_number = f", or give its number, from 1, if line {layout.first.line} is no header"
    return no_such_field(source, name, flag, layout.examples, by_number)
