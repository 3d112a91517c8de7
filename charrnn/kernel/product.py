"""A matrix product for a few rows at a time, over weights that were packed once.

BLAS would pack the weights again at every time step, which costs as much as the product.
"""

import math
from functools import lru_cache

from charrnn.arrays import Floats, aligned
from charrnn.kernel.code import Array, Code, Index, Value, Variable
from charrnn.kernel.compiler import Compiled
from charrnn.kernel.processor import Processor, Tile

_ROWS_AT_ONCE = 100  # their inputs stay in the cache while all the weights pass by
_SUMS_IN_FLIGHT = 8  # two units, each of which takes four cycles


def pack(weights: Floats, tile: Tile) -> Floats:
    """Cut [depth, columns] into panels [n, depth, tile.columns]: the order they are read in."""
    (depth, columns), width = weights.shape, tile.columns
    panels, whole = aligned(math.ceil(columns / width), depth, width), columns // width
    panels[:whole] = weights[:, : whole * width].reshape(depth, whole, width).swapaxes(0, 1)
    panels[whole:, :, : columns % width] = weights[:, whole * width :]
    return panels


@lru_cache(32)
def compiled_product(depth: int, columns: int, processor: Processor) -> Compiled:
    """(out, start, inputs, panels), as `write_product` has them."""

    def write(code: Code, *arrays: Array) -> None:
        write_product(code, processor.tile, depth, columns, *arrays)

    return Compiled(write, [2, 2, 2, 3], processor)


def write_product(
    code: Code,
    tile: Tile,
    depth: int,
    columns: int,
    out: Array,  # [rows, columns]
    start: Array,  # [rows, columns]: a broadcast bias, or `out` itself
    inputs: Array,  # [rows, depth]
    panels: Array,
) -> None:
    """out = start + inputs @ weights, where panels = pack(weights)."""

    def write_tile(first_row: Value, rows: int, column: Index, width: int) -> None:
        panel = panels[code.index(column) / tile.columns]
        spans = [(at, min(tile.lanes, width - at)) for at in range(0, width, tile.lanes)]
        places = [(row, at, lanes) for row in range(rows) for at, lanes in spans]
        starts, outs = (each.from_column(column) for each in (start, out))
        firsts = [starts[first_row + row].load(at, lanes) for row, at, lanes in places]
        # An addition waits for the one before it, so a small tile keeps several sets of sums.
        sets = math.gcd(depth, max(_SUMS_IN_FLIGHT // len(places), 1))
        sums = [[Variable(v.like(0) if each else v) for v in firsts] for each in range(sets)]
        for first_k in code.range(0, depth, sets):
            for offset, one_set in enumerate(sums):
                k = first_k + offset
                weights = {at: panel.load(k * tile.columns + at, lanes) for at, lanes in spans}
                for total, (row, at, lanes) in zip(one_set, places, strict=True):
                    total.set(total.get() + inputs[first_row + row].repeat(k, lanes) * weights[at])
        for (row, at, _), first, *others in zip(places, *sums, strict=True):
            outs[first_row + row].store(at, sum((each.get() for each in others), first.get()))

    for first in code.range(0, out.shape[0], _ROWS_AT_ONCE):
        last = (first + _ROWS_AT_ONCE).at_most(out.shape[0])
        # Even tiles: 8 rows are quicker as 4 and 4 than as 5 and 3.
        tiles = (last - first + tile.rows - 1) / tile.rows
        height = (last - first + tiles - 1) / tiles
        for column, width in code.spans(columns, tile.columns):
            for row in code.range(first, last, height):
                left = (last - row).at_most(height)
                for rows in range(1, tile.rows + 1):
                    with code.when(left.compare("==", rows)):
                        write_tile(row, rows, column, width)
