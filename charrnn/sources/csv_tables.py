"""One column of a CSV or TSV file, as spreadsheets really save them."""

import csv
import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from charrnn.errors import CharRNNError
from charrnn.sources.fields import choose_fields, matching
from charrnn.sources.limits import MAX_RECORD_CHARS
from charrnn.sources.records import Record, split_records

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


class _Dialect(NamedTuple):
    delimiter: str
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL


class _Layout(NamedTuple):
    """The first three rank the ways to read a file."""

    has_field: bool
    columns: int
    well_formed: bool
    header: _Row
    stands_apart: bool  # an empty row follows the header, and not every row
    dialect: _Dialect


def read_column(
    chunks: Iterable[str],
    name: str,
    field: str | None,
    label_field: str | None,
    tabs: bool,
    note: Callable[[str], None],
) -> Iterator[Record]:
    csv.field_size_limit(MAX_RECORD_CHARS)
    lines: Iterator[str] = (line + "\n" for line in split_records(chunks, r"\r?\n", name))
    layouts = []
    for dialect in _dialects(tabs):
        lines, preview = itertools.tee(lines)
        layouts += _try_dialect(preview, name, dialect, field or label_field)
        del preview  # or it would keep every line that is read from here on
    if not layouts:
        yield from (Record("", row.line) for row in _rows(lines, name, _dialects(tabs)[0]))
        return
    has_field, columns, _, header, stands_apart, dialect = max(
        layouts, key=lambda layout: layout[:3]
    )
    if not has_field and not field and columns == 1 and stands_apart:
        raise CharRNNError(
            f"{name}: line {header.line} may be a title or the header, as an empty row follows it. "
            "Name the column with --field."
        )
    place = f"{name}, whose header is on line {header.line},"
    chosen, labels = choose_fields(header.filled, field, label_field, place)
    if header.line > 1 or not matching([chosen], field or "text"):
        note(
            f"{name}: line {header.line} is taken as the header, and {chosen!r} as the column. "
            "Records start below it."
        )

    column = header.cells.index(chosen)
    label_column = header.cells.index(labels) if labels else None
    named = 1 + max(index for index, cell in enumerate(header.cells) if cell.strip())
    for row in _rows(lines, name, dialect):
        if row.line <= header.line:
            continue
        if not row.filled:
            yield Record("", row.line)
        elif len(row.cells) < named or any(map(str.strip, row.cells[named:])):
            advice = "Mend or delete that row."
            if len(row.cells) > named:
                advice = f"Text that holds {dialect.delimiter!r} needs quotes."
            raise CharRNNError(
                f"{name}, line {row.line}: {len(row.cells)} cells, but the header on line "
                f"{header.line} has {named}. {advice}"
            )
        else:
            label = None if label_column is None else row.cells[label_column]
            yield Record(row.cells[column], row.line, label)


def _dialects(tabs: bool) -> list[_Dialect]:
    """Likeliest first. Many TSV files are written with no regard for quotes."""
    dialects = list(map(_Dialect, "\t,;|" if tabs else ",;\t|"))
    if tabs:
        dialects.insert(1, _Dialect("\t", csv.QUOTE_NONE))
    return dialects


def _rows(lines: Iterator[str], name: str, dialect: _Dialect) -> Iterator[_Row]:
    reader = csv.reader(lines, strict=True, skipinitialspace=True, **dialect._asdict())
    line = 1
    try:
        for cells in reader:
            if dialect.delimiter == "\t" and _swallows_rows(cells):
                raise csv.Error("a quote opens here, and swallows the rows after it")
            yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise _MalformedRowError(
            f"{name}, line {line}: {str(error).expandtabs(1)}. "
            "Text that holds a quote must be in quotes, with its own quote doubled."
        ) from error


def _swallows_rows(cells: list[str]) -> bool:
    """Whether a row of several lines reads just as well as one row on each line."""
    lines = "\t".join(cells).split("\n")
    return min(len(lines), len(cells)) > 1 and all(
        line.count("\t") == len(cells) - 1 for line in lines
    )


def _try_dialect(
    lines: Iterator[str], name: str, dialect: _Dialect, field: str | None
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
    top = rows[: _MOST_TITLE_ROWS + 1]
    below_titles = next((row for row in top if not _is_title(row, columns)), top[-1])
    for row in top:
        # Unless the user named it, "text" below the first full row is likelier to be data.
        if matching(row.cells, field or "text") and (field or row.line <= below_titles.line):
            return [_Layout(True, len(row.filled), well_formed, row, False, dialect)]
    header = below_titles if columns > 1 else rows[0]
    gaps = [after.line - before.line for before, after in itertools.pairwise(rows)]
    stands_apart = 1 in gaps and gaps[0] > 1
    return [_Layout(False, len(header.filled), well_formed, header, stands_apart, dialect)]


def _is_title(row: _Row, columns: int) -> bool:
    return row.filled == row.cells[:1] or 1 < len(row.filled) < columns
