"""Matrix multiplication for a few rows at a time, with weights that are packed only once.

BLAS would pack the weights again at every time step, which costs as much as the multiplication.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from charrnn.arrays import Floats, aligned
from charrnn.kernel.codegen import Array, Code, Value, Variable
from charrnn.kernel.compiler import CPU, Compiled, Tile
from charrnn.kernel.threads import ONE_THREAD, Threads

_BLOCK_ROWS = 100  # This many input rows stay in the cache while all the weights are read.
_PARALLEL_SUMS = 8  # A core has two multiply-add units, each with a latency of four cycles.
_PREFETCH_FLOATS = 512  # The weights are requested this far ahead.


def pack(weights: Floats, tile: Tile, threads: Threads = ONE_THREAD) -> Floats:
    """Cut weights [depth, columns] into panels [n, depth, tile.columns], in reading order."""
    (depth, columns), width = weights.shape, tile.columns
    panels, full = aligned(math.ceil(columns / width), depth, width), columns // width
    whole = weights[:, : full * width].reshape(depth, full, width).swapaxes(0, 1)
    threads.map(lambda part: np.copyto(panels[part], whole[part]), threads.split(full))
    panels[full:, :, : columns % width] = weights[:, full * width :]
    return panels


@lru_cache(32)
def compiled_matmul(depth: int, columns: int, cpu: CPU) -> Compiled:
    """Compile a function of (out, bias, inputs, panels). `emit_matmul` describes them."""

    def emit(code: Code, out: Array, bias: Array, inputs: Array, panels: Array) -> None:
        emit_matmul(code, cpu.tile, (depth, columns), out, bias, inputs, panels)

    return Compiled(emit, [2, 2, 2, 3], cpu)


def emit_matmul(
    code: Code,
    tile: Tile,
    shape: tuple[int, int],  # the weights' depth and columns
    out: Array,  # [rows, columns]
    bias: Array,  # [rows, columns]: a broadcast vector, or `out` itself
    inputs: Array,  # [rows, depth]
    panels: Array,
    order: Callable[[], Iterator[Value]] | None = None,
    is_exact: bool = False,
) -> None:
    """Emit out = bias + inputs @ weights, where panels = pack(weights).

    `order` emits a loop over the panels to use. With `is_exact`, a row's result does not depend on
    how many rows there are, to the last bit.
    """
    depth, columns = shape

    def emit_tile(top: Value, rows: int, index: Value, width: int) -> None:
        panel, column = panels[index], index * tile.columns
        spans = [(start, min(tile.lanes, width - start)) for start in range(0, width, tile.lanes)]
        registers = [(row, start, lanes) for row in range(rows) for start, lanes in spans]
        tile_bias, tile_out = bias.from_column(column), out.from_column(column)
        initial = [tile_bias[top + row].load(start, lanes) for row, start, lanes in registers]
        # An addition waits for the previous one, so a small tile keeps several sets of sums.
        sets = 1 if is_exact else math.gcd(depth, max(_PARALLEL_SUMS // len(registers), 1))
        sums = [[Variable(value) for value in initial]]
        sums += [[Variable(value.like(0)) for value in initial] for _ in range(1, sets)]
        for first_k in code.range(0, depth, sets):
            for offset, one_set in enumerate(sums):
                k = first_k + offset
                weights = {start: panel.load(k * tile.columns + start, n) for start, n in spans}
                panel.prefetch(k * tile.columns + _PREFETCH_FLOATS, width)
                for total, (row, start, lanes) in zip(one_set, registers, strict=True):
                    total.set(total.get() + inputs[top + row].broadcast(k, lanes) * weights[start])
        for (row, start, _), first, *others in zip(registers, *sums, strict=True):
            tile_out[top + row].store(start, sum((other.get() for other in others), first.get()))

    def emit_tiles(first: Value, last: Value, height: Value, index: Value, width: int) -> None:
        for row in code.range(first, last, height):
            rows_left = (last - row).minimum(height)
            for rows in range(1, tile.rows + 1):
                with code.when(rows_left.compare("==", rows)):
                    emit_tile(row, rows, index, width)

    # The full panels come first, and the last one may be narrower.
    widths = {"<": tile.columns if columns >= tile.columns else 0, "==": columns % tile.columns}
    widths = {relation: width for relation, width in widths.items() if width}
    for first in code.range(0, out.shape[0], _BLOCK_ROWS):
        last = (first + _BLOCK_ROWS).minimum(out.shape[0])
        # Tiles of equal height are faster: 8 rows are split into 4 and 4, not into 5 and 3.
        tiles = (last - first + tile.rows - 1) / tile.rows
        height = (last - first + tiles - 1) / tiles
        for index in order() if order else code.range(0, panels.shape[0]):
            for relation, width in widths.items():
                with code.when(index.compare(relation, columns // tile.columns)):
                    emit_tiles(first, last, height, index, width)
