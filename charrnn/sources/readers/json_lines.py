"""JSON Lines: a row on each line."""

import itertools
import json
from collections.abc import Iterator

from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.sources.decoding import lines_of
from charrnn.sources.records import Record
from charrnn.sources.source import Source
from charrnn.sources.tables import grid, nested

# A number is text as it is written, and NaN is how Python writes an empty cell.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def read(source: Source, options: DataOptions) -> Iterator[Record]:
    rows = _rows(source, options)
    top = list(itertools.islice(rows, grid.ROWS_TO_LOOK_AT))
    is_grid = options.insists_on_field and nested.are_rows_of_cells([row for _, row in top if row])
    return (nested.grid_records if is_grid else nested.records)(
        itertools.chain(top, rows), source, options
    )


def looks_like_json_lines(start: str) -> bool:
    first, _, rest = start.strip().partition("\n")
    try:
        return bool(rest and _DECODER.decode(first))
    except (ValueError, RecursionError):
        return False


def _rows(source: Source, options: DataOptions) -> Iterator[tuple[int, object]]:
    for line, text in enumerate(lines_of(source, options), start=1):
        try:
            yield line, _DECODER.decode(text) if text.strip() else None
        except (ValueError, RecursionError) as error:
            advice = "Mend or delete that row."
            if text.strip() in ("[", "{"):
                advice = "If its rows span lines, give --format json."
            problem = getattr(error, "msg", "nested too deeply")
            message = f"{source.name}, line {line}: not valid JSON ({problem}). {advice}"
            raise CharRNNError(message) from error
