"""One column of a CSV or TSV file, as spreadsheets really save them."""

import csv
import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from charrnn.data.fields import choose_field, matching
from charrnn.data.limits import MAX_RECORD_CHARS
from charrnn.data.records import split_records
from charrnn.errors import CharRNNError

_ROWS_TO_LOOK_AT = 100
_MOST_TITLE_ROWS = 10


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


class _MalformedRowError(CharRNNError):
    pass


class _Layout(NamedTuple):
    """The first three rank the ways to read a file."""

    has_field: bool
    columns: int
    well_formed: bool
    header: _Row
    stands_apart: bool  # an empty row follows the header, and not every row
    dialect: dict[str, Any]


def read_column(
    chunks: Iterable[str], name: str, field: str | None, tabs: bool, note: Callable[[str], None]
) -> Iterator[str]:
    csv.field_size_limit(MAX_RECORD_CHARS)
    lines: Iterator[str] = (line + "\n" for line in split_records(chunks, r"\r?\n", name))
    layouts = []
    for dialect in _dialects(tabs):
        lines, preview = itertools.tee(lines)
        layouts += _try_dialect(preview, name, dialect, field or "text")
        del preview  # or it would keep every line that is read from here on
    if not layouts:
        yield from ("" for _ in _rows(lines, name, _dialects(tabs)[0]))  # empty, or malformed
        return
    has_field, columns, _, header, stands_apart, dialect = max(
        layouts, key=lambda layout: layout[:3]
    )
    if not has_field and not field and columns == 1 and stands_apart:
        raise CharRNNError(
            f"{name}: line {header.line} may be a title or the header, as an empty row follows it. "
            "Name the column with --field."
        )
    chosen = choose_field(header.filled, field, f"{name}, whose header is on line {header.line},")
    if header.line > 1 or not matching([chosen], field or "text"):
        note(f"Reading the column {chosen!r} of {name}, from the header on line {header.line}.")

    column = header.cells.index(chosen)
    named = 1 + max(index for index, cell in enumerate(header.cells) if cell.strip())
    for row in _rows(lines, name, dialect):
        if row.line <= header.line:
            continue
        if not row.filled:
            yield ""
        elif len(row.cells) < named or any(map(str.strip, row.cells[named:])):
            raise CharRNNError(
                f"{name}, line {row.line}: {len(row.cells)} cells, but the header on line "
                f"{header.line} has {named}. Text that holds {dialect['delimiter']!r} needs quotes."
            )
        else:
            yield row.cells[column]


def _dialects(tabs: bool) -> list[dict[str, Any]]:
    """Likeliest first. Many TSV files are written with no regard for quotes."""
    dialects: list[dict[str, Any]] = [
        {"delimiter": each} for each in ("\t,;|" if tabs else ",;\t|")
    ]
    if tabs:
        dialects.insert(1, {"delimiter": "\t", "quoting": csv.QUOTE_NONE})
    return dialects


def _rows(lines: Iterator[str], name: str, dialect: dict[str, Any]) -> Iterator[_Row]:
    reader = csv.reader(lines, strict=True, skipinitialspace=True, **dialect)
    line = 1
    try:
        for cells in reader:
            yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise _MalformedRowError(
            f"{name}, line {line}: {error}. Check that row's quotes; a quote in text is doubled."
        ) from error


def _try_dialect(
    lines: Iterator[str], name: str, dialect: dict[str, Any], field: str
) -> list[_Layout]:
    """Where the header is if the file has this dialect; nothing if no row can be read so."""
    rows: list[_Row] = []
    well_formed = True
    try:
        for row in itertools.islice(_rows(lines, name, dialect), _ROWS_TO_LOOK_AT):
            rows += [row] if row.filled else []
    except _MalformedRowError:  # reported by the real pass, if this dialect wins all the same
        well_formed = False
    if not rows:
        return []

    columns = statistics.mode(len(row.filled) for row in rows)
    header = rows[0]
    for row in rows[: _MOST_TITLE_ROWS + 1]:
        if matching(row.cells, field):
            return [_Layout(True, len(row.filled), well_formed, row, False, dialect)]
        is_title = row.filled == row.cells[:1] or 1 < len(row.filled) < columns
        if not is_title:
            header = row if columns > 1 else header
            break
    gaps = [after.line - before.line for before, after in itertools.pairwise(rows)]
    stands_apart = 1 in gaps and gaps[0] > 1
    return [_Layout(False, len(header.filled), well_formed, header, stands_apart, dialect)]
