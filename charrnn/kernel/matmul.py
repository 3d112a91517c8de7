"""Matrix multiplication with weights that are packed only once.

BLAS would pack the weights again at every time step, which costs as much as the multiplication.
The sizes are arguments, so one compiled function serves every matrix of a run.
"""

import math
from functools import cache, cached_property

import numpy as np

from charrnn.arrays import Floats, aligned
from charrnn.kernel import bfloat16
from charrnn.kernel.codegen import Array, Code, Index, Value, Variable
from charrnn.kernel.compiler import CPU, Compiled

_BLOCK_ROWS = 100  # This many input rows stay in the cache while all the weights are read.
_BLOCK_DEPTH = 1024  # A panel of this depth stays in the cache while those rows are read.
_PARALLEL_SUMS = 8  # A core has two multiply-add units, each with a latency of four cycles.
_PREFETCH_FLOATS = 512  # The weights are requested this far ahead.
_PACKED_ROWS = 16  # of the weights at a time, so that their cache lines are used whole


class Matmul:
    """The weights [depth, columns] are cut into panels [n, depth, tile.columns].

    If `is_mixed`, both operands hold pairs of bfloat16, so their depth is halved. Element k is
    paired with element k + depth / 2.
    """

    def __init__(self, cpu: CPU, is_mixed: bool) -> None:
        self.cpu, self.tile, self.is_mixed = cpu, cpu.tile, is_mixed

    def packed_depth(self, depth: int) -> int:
        return math.ceil(depth / 2) if self.is_mixed else depth

    def empty_panels(self, depth: int, columns: int, *batch: int) -> Floats:
        width = self.tile.columns
        return aligned(*batch, math.ceil(columns / width), self.packed_depth(depth), width)

    def pack(self, weights: Floats, panels: Floats | None = None) -> Floats:
        panels = self.empty_panels(*weights.shape) if panels is None else panels
        self._pack(panels, *_as_stored(weights))
        return panels

    def __call__(self, out: Floats, bias: Floats, inputs: Floats, panels: Floats) -> None:
        """Compute out = bias + inputs @ weights. `bias` is a broadcast vector, or `out` itself."""
        if self.is_mixed:
            floats, inputs = inputs, aligned(len(inputs), panels.shape[1])
            self.pack_inputs(inputs, *_as_stored(floats))
        self.multiply(out, bias, inputs, panels, 0, 1)

    def product(self, left: Floats, right: Floats, out: Floats | None = None) -> Floats:
        """Return left @ right, for operands that are used only once."""
        out = aligned(len(left), right.shape[1]) if out is None else out
        if not self.is_mixed:  # BLAS is a seventh faster at this, but it has no bfloat16.
            return np.matmul(left, right, out=out)
        for first in range(0, len(right), _BLOCK_DEPTH):
            part = slice(first, first + _BLOCK_DEPTH)
            self(out, out if first else biases_for(out), left[:, part], self.pack(right[part]))
        return out

    @cached_property
    def multiply(self) -> Compiled:
        return Compiled(self._emit_multiply, [2, 2, 2, 3, 0, 0], self.cpu)

    @cached_property
    def pack_inputs(self) -> Compiled:
        return Compiled(self._emit_pack_inputs, [2, 2, 0], self.cpu)

    @cached_property
    def _pack(self) -> Compiled:
        return Compiled(self._emit_pack, [3, 2, 0], self.cpu)

    def _emit_multiply(
        self,
        code: Code,
        out: Array,  # [rows, columns]
        bias: Array,  # [rows, columns]
        inputs: Array,  # [rows, packed depth]
        panels: Array,
        is_reversed: Value,  # The last panel comes first.
        is_exact: Value,  # A row's result does not depend on how many rows there are.
    ) -> None:
        tile, (rows, columns) = self.tile, out.shape
        count, spare = code.divide_up(columns, tile.columns), code.local(tile.rows, tile.columns)
        for first in code.range(0, rows, _BLOCK_ROWS):
            last = (first + _BLOCK_ROWS).minimum(rows)
            # Tiles of equal height are faster: 8 rows are split into 4 and 4, not into 5 and 3.
            height = code.divide_up(last - first, code.divide_up(last - first, tile.rows))
            for turn in code.range(0, count):
                index = turn.replace_where(is_reversed.compare("!=", 0), count - 1 - turn)
                column = index * tile.columns
                width = (columns - column).minimum(tile.columns)
                is_narrow = width.compare("<", tile.columns)  # Its tiles go through `spare`.
                for top in code.range(first, last, height):
                    size = (last - top).minimum(height)
                    source, target = (a.from_row(top).from_column(column) for a in (bias, out))
                    with code.when(is_narrow):
                        _copy(code, source, spare, size, width)
                    ends = (a.replace_where(is_narrow, spare) for a in (target, source))
                    arrays = [*ends, inputs.from_row(top), panels[index]]
                    for known_size in range(1, tile.rows + 1):
                        with code.when(size.compare("==", known_size)):
                            self._emit_tile(code, known_size, is_exact, *arrays)
                    with code.when(is_narrow):
                        _copy(code, spare, target, size, width)

    def _emit_tile(self, code: Code, rows: int, is_exact: Value, *arrays: Array) -> None:
        (out, bias, inputs, panel), (lanes, vectors, _) = arrays, self.tile
        starts, depth = range(0, self.tile.columns, lanes), inputs.shape[1]
        registers = [(row, start) for row in range(rows) for start in starts]

        def add_row(k: Value, totals: list[Variable]) -> None:
            weights = {start: panel.load(k * self.tile.columns + start, lanes) for start in starts}
            panel.prefetch(k * self.tile.columns + _PREFETCH_FLOATS, self.tile.columns)
            values = [inputs[row].broadcast(k, lanes) for row in range(rows)]
            for total, (row, start) in zip(totals, registers, strict=True):
                total.set(self._add_product(total.get(), values[row], weights[start]))

        initial = [bias[row].load(start, lanes) for row, start in registers]
        sums, done = [[Variable(value) for value in initial]], code.index(0)
        # An addition waits for the previous one, so a small tile keeps several sets of sums.
        if (sets := _PARALLEL_SUMS // (rows * vectors)) > 1:
            sums += [[Variable(value.like(0)) for value in initial] for _ in range(1, sets)]
            done = (depth / sets * sets).replace_where(is_exact.compare("!=", 0), 0)
            for k in code.range(0, done, sets):
                for offset, totals in enumerate(sums):
                    add_row(k + offset, totals)
        for k in code.range(done, depth):
            add_row(k, sums[0])
        for (row, start), first, *others in zip(registers, *sums, strict=True):
            out[row].store(start, sum((other.get() for other in others), first.get()))

    def _add_product(self, total: Value, left: Value, right: Value) -> Value:
        if self.is_mixed:
            return bfloat16.add_products(total, left, right, self.cpu.has_bfloat16)
        return total + left * right

    def _emit_pack(self, code: Code, panels: Array, stored: Array, is_transposed: Value) -> None:
        flips, (lanes, width) = is_transposed.compare("!=", 0), (self.tile.lanes, self.tile.columns)
        weights, half = stored.replace_where(flips, stored.transposed()), panels.shape[1]
        depth, columns = weights.shape

        def emit_rows(first: Value, index: Value, gathers: bool) -> None:
            def load(k: Value, column: Value) -> Value:
                row = weights[k.minimum(depth - 1)]
                return row.gather(column, lanes) if gathers else row.load(column, lanes)

            for k in code.range(first, (first + _PACKED_ROWS).minimum(half)):
                for start in range(0, width, lanes):
                    vector = load(k, index * width + start)
                    if self.is_mixed:
                        high = load(k + half, index * width + start)
                        vector = _pair(vector, high, k + half, depth)
                    panels[index][k].store(start, vector)

        with code.when(is_transposed.compare("==", 0)):
            for first in code.range(0, half, _PACKED_ROWS):
                for index in code.range(0, columns / width):
                    emit_rows(first, index, gathers=False)
        for index in code.range((columns / width).replace_where(flips, 0), panels.shape[0]):
            for first in code.range(0, half, _PACKED_ROWS):
                emit_rows(first, index, gathers=True)

    def _emit_pack_inputs(
        self, code: Code, packed: Array, stored: Array, is_transposed: Value
    ) -> None:
        def emit(row: Value, k: Value, lanes: int, inputs: Array, gathers: bool) -> None:
            depth, load = inputs.shape[1], inputs[row].gather if gathers else inputs[row].load
            low, high = (load(i, lanes) for i in (k, (k + half).minimum(depth - 1)))
            packed[row].store(k, _pair(low, high, k + half, depth))

        rows, half = packed.shape
        with code.when(is_transposed.compare("==", 0)):
            whole = stored.shape[1] - half
            for row in code.range(0, rows):
                for k, lanes in code.vectors(half, self.tile.lanes, whole):
                    emit(row, k, lanes, stored, gathers=False)
        with code.when(is_transposed.compare("!=", 0)):
            whole = stored.shape[0] - half
            for k, lanes in code.vectors(half, min(self.tile.lanes, 8), whole):
                for row in code.range(0, rows):
                    emit(row, k, lanes, stored.transposed(), gathers=True)


matmul_for = cache(Matmul)


def biases_for(out: Floats, bias: Floats | None = None) -> Floats:
    return np.broadcast_to(np.zeros(out.shape[1], np.float32) if bias is None else bias, out.shape)


def _as_stored(matrix: Floats) -> tuple[Floats, int]:
    """Return the matrix or its transpose, whichever has contiguous rows, and 1 for the latter."""
    is_transposed = matrix.shape[1] > 1 and matrix.strides[1] != matrix.itemsize
    return (matrix.T, 1) if is_transposed else (matrix, 0)


def _pair(low: Value, high: Value, high_index: Value, depth: Value) -> Value:
    """With an odd depth, the last element is paired with zero."""
    return bfloat16.pair(low, high.replace_where(high_index.compare(">=", depth), 0))


def _copy(code: Code, source: Array, target: Array, rows: Index, columns: Index) -> None:
    for row in code.range(0, rows):
        for column in code.range(0, columns):
            target[row].store(column, source[row].load(column, 1))
