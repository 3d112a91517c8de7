"""CSV and TSV files: detecting the delimiter, and refusing rows that could lose text."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from charrnn.errors import CharRNNError
from charrnn.readers import tables
from charrnn.readers.archives import MAX_RECORD_CHARS, Source
from charrnn.readers.decoding import read_lines
from charrnn.readers.records import Record
from charrnn.readers.spec import Spec
from charrnn.readers.tables import Layout, Row

_SEP_LINE = re.compile(r'"?sep=(.)\W*$', re.IGNORECASE)  # Excel obeys a first line like "sep=;".
_NO_DELIMITER = "\x1f"  # This is for a single column whose cells contain the other delimiters.


class _MalformedRowError(CharRNNError):
    pass


class _Dialect(NamedTuple):
    delimiter: str
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL


class _Guess(NamedTuple):
    score: tuple[float, ...]
    dialect: _Dialect
    layout: Layout


def read_csv(source: Source, spec: Spec) -> Iterator[Record]:
    csv.field_size_limit(MAX_RECORD_CHARS)
    lines: Iterator[str] = (line + "\n" for line in read_lines(source, spec))
    start, dialects = list(itertools.islice(lines, 20)), _dialects(source, spec)
    sep_line = _SEP_LINE.match(start[0]) if start else None
    if sep_line:
        start[0], dialects = "\n", [_Dialect(sep_line[1])]
    lines, guesses = itertools.chain(start, lines), []
    for dialect in dialects:
        lines, preview = itertools.tee(lines)
        if guess := _try_dialect(_parse(preview, source, dialect), dialect, "".join(start), spec):
            guesses.append(guess)
        del preview  # Otherwise it would buffer every line that is read from here on.
    if not guesses:
        return (Record("", row.line) for row in _parse(lines, source, dialects[0]))
    _, dialect, layout = max(guesses, key=lambda guess: guess.score)
    rows = _refuse_long_rows(_parse(lines, source, dialect), layout, source, dialect)
    rows = _refuse_broken_rows(rows, layout, source, spec)
    return tables.records_from_table(rows, layout, source, spec)


def _dialects(source: Source, spec: Spec) -> list[_Dialect]:
    """List the dialects to try, with the most likely one first."""
    names = spec.format, source.plain_name.suffix[1:]
    delimiters = "\t,;|" if "tsv" in names else ",;\t|"
    dialects = [_Dialect(delimiter) for delimiter in delimiters + _NO_DELIMITER]
    if "tsv" in names or "csv" not in names:  # Many TSV files are written without quoting.
        dialects.insert(delimiters.index("\t") + 1, _Dialect("\t", csv.QUOTE_NONE))
    return dialects


def _parse(lines: Iterator[str], source: Source, dialect: _Dialect) -> Iterator[Row]:
    reader = csv.reader(lines, strict=True, skipinitialspace=True, **dialect._asdict())
    line = 1
    try:
        for cells in reader:
            if dialect.delimiter == "\t" and _spans_whole_rows(cells):
                raise csv.Error("a quote opens here and encloses the following rows")
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise _MalformedRowError(
            f"{source.name}, line {line}: {str(error).expandtabs(1)}. "
            "Text that contains a quote must be in quotes, with its own quote doubled."
        ) from error


def _spans_whole_rows(cells: list[str]) -> bool:
    """Whether a row of several lines could also be read as one complete row on each line."""
    lines = "\t".join(cells).split("\n")
    if len(lines) <= 1 or len(cells) <= 1:
        return False
    return all(line.count("\t") == len(cells) - 1 for line in lines)


def _try_dialect(rows: Iterator[Row], dialect: _Dialect, start: str, spec: Spec) -> _Guess | None:
    """Score the dialect on the first rows. Return None if it can read none of them."""
    top, well_formed = [], True
    try:
        for row in itertools.islice(rows, tables.LAYOUT_ROWS):
            if row.filled:
                top.append(row)
    except _MalformedRowError:  # If this dialect still wins, the real pass reports the error.
        well_formed = False
    layout = tables.find_layout(top, spec)
    if not layout:
        return None
    body = [row for row in top if row.line >= layout.first.line]
    fits = well_formed and not any(layout.overflows(row) for row in body)
    if layout.has_header:
        is_one_column = _title_is_header(layout, dialect.delimiter, start)
        columns = 0 if is_one_column else len(layout.first.filled)
        return _Guess((layout.has_field, columns, fits), dialect, layout)
    # Without a header, the best delimiter gives the most rows the same width. The comma loses a
    # tie, because it is common inside text and numbers.
    consistency = sum(len(row.cells) == layout.width > 1 for row in body) / len(top)
    if spec.fields == ("1",) and _is_list(body, dialect, start):
        consistency = -1
    score = layout.has_field, round(consistency, 1), fits, dialect.delimiter != ","
    return _Guess(score, dialect, layout)


def _is_punctuation(delimiter: str, text: str) -> bool:
    """Whether a space follows the delimiter everywhere, as it does in prose."""
    return text.count(delimiter) == text.count(f"{delimiter} ")


def _is_list(rows: list[Row], dialect: _Dialect, start: str) -> bool:
    """Whether this delimiter is only punctuation in a few rows of a one-column list."""
    unsplit = sum(len(row.cells) == 1 for row in rows)
    if not 0 < unsplit < len(rows):
        return False
    return _is_punctuation(dialect.delimiter, start) or 2 * unsplit > len(rows)


def _title_is_header(layout: Layout, delimiter: str, start: str) -> bool:
    """Whether the apparent title is the header of one column, whose text this delimiter cuts."""
    title, body = layout.top[0], layout.top[layout.top.index(layout.first) + 1 :]
    if layout.has_field or layout.first == title or title.width > 1:
        return False
    is_ragged = any(layout.overflows(row) or len(row.cells) == 1 for row in body)
    return is_ragged or _is_punctuation(delimiter, start)


def _refuse_long_rows(
    rows: Iterator[Row], layout: Layout, source: Source, dialect: _Dialect
) -> Iterator[Row]:
    """A row with too many cells may be text that lacks its quotes."""
    width = layout.width
    for row in rows:
        if len(row.cells) > width and row.line > layout.first.line and layout.overflows(row):
            raise CharRNNError(
                f"{source.name}, line {row.line}: {len(row.cells)} cells, but the table has "
                f"{layout.width}. Text that contains {dialect.delimiter!r} needs quotes."
            )
        yield row


def _refuse_broken_rows(
    rows: Iterator[Row], layout: Layout, source: Source, spec: Spec
) -> Iterator[Row]:
    """A line break in an unquoted cell splits one row into two."""
    columns, others = tables.choose_columns(layout, source, spec)
    wanted = columns + others
    start = layout.first.line + layout.has_header
    full_width = max(len(layout.first.cells), layout.width)
    # The second line of a last cell can look like a full row, but it doesn't start with an id.
    numbered = [row.cell(0).isdecimal() for row in layout.top if row.line >= start]
    has_ids = layout.first.cell(0).lower().endswith("id") and 2 * sum(numbered) > len(numbered)
    checks_ids = has_ids and layout.width - 1 in wanted
    above: Row | None = None
    for row in rows:
        is_whole = above and len(above.cells) == len(row.cells) == full_width and row.cells[0]
        if is_whole and (not checks_ids or row.cells[0].isdecimal()) and not row.cells[0].isspace():
            above = row  # This is the common case, so it skips the checks below.
        elif row.line >= start and any(map(str.strip, row.cells)):
            is_short = above and min(len(above.cells), len(row.cells)) < full_width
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
    merged = Row(
        above.line, [*above.cells[:-1], f"{above.cells[-1]}\n{row.cells[0]}", *row.cells[1:]]
    )
    if layout.overflows(merged) or _has_next_id(above, row):
        return False
    if wanted == [0]:  # No text is lost, but a lone cell above a numbered row is half of it.
        return len(above.cells) == 1 < len(row.cells) and row.cells[-1].isdecimal()
    apart = [part.cell(column) for part in (above, row) for column in wanted]
    return list(filter(None, apart)) != list(filter(None, map(merged.cell, wanted)))


def _has_next_id(above: Row, row: Row) -> bool:
    """Whether both rows start with ids or dates of one form. A lone number must be the next one."""
    first, second = above.cells[0], row.cells[0]
    if len(row.cells) == 1:
        is_id = all(re.fullmatch(r"\d{1,18}", cell) for cell in (first, second))
        return is_id and int(second) == int(first) + 1
    forms = {re.sub(r"\d+", "0", cell) for cell in (first, second)}
    return len(forms) == 1 and "0" in forms.pop() and abs(len(first) - len(second)) <= 1
