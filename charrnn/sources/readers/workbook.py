"""The sheets of a workbook from Excel or LibreOffice."""

import datetime
import itertools
from collections import ChainMap
from collections.abc import Iterator

from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from charrnn.errors import describe
from charrnn.options import DataOptions
from charrnn.sources.records import Record
from charrnn.sources.source import Source
from charrnn.sources.tables import grid
from charrnn.sources.tables.fields import no_such_field


def read(source: Source, options: DataOptions) -> Iterator[Record]:
    """Of several sheets, those that have the field."""
    with source.on_disk() as path, path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    sheets, hidden = {}, []
    for each in book.sheets_metadata:
        if each.visible != SheetVisibleEnum.Visible:
            hidden.append(each.name)
        elif (sheet := book.get_sheet_by_name(each.name)).start:
            top = itertools.islice(
                (row for row in _rows(sheet) if row.filled), grid.ROWS_TO_LOOK_AT
            )
            if layout := grid.find_layout(list(top), options):
                sheets[each.name] = sheet, layout

    wanted = [name for name, (_, layout) in sheets.items() if layout.has_field]
    if not wanted and len(sheets) > 1:
        examples = dict(ChainMap(*(layout.examples for _, layout in reversed(sheets.values()))))
        raise no_such_field(source, next(iter(options.fields), None), "--field", examples)
    wanted = wanted or list(sheets)
    if others := [name for name in [*sheets, *hidden] if name not in wanted]:
        source.note(f"sheets that are hidden or lack the column are left out: {describe(others)}.")
    if len(wanted) > 1:
        source.note(f"these sheets are all read: {describe(wanted)}. For one, save it as CSV.")
    for name in wanted:
        sheet, layout = sheets[name]
        yield from grid.records(_rows(sheet), layout, source, options)


def _rows(sheet: CalamineSheet) -> Iterator[grid.Row]:
    margin = [""] * (sheet.start or (0, 0))[1]  # so that column 1 is always A
    for line, cells in enumerate(sheet.iter_rows(), start=1):
        yield grid.Row(line, margin + list(map(_shown, cells)))


def _shown(cell: object) -> str:
    """Nearly as the sheet shows it. Every number is stored as a float."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return cell.isoformat(" ") if isinstance(cell, datetime.datetime) else str(cell)
