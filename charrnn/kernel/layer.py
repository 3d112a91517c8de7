"""A recurrent layer on a training batch. recurrence.py explains the letters of the shapes."""

from collections.abc import Callable
from functools import cache, lru_cache, partial

import numpy as np

from charrnn.arrays import Floats, Ints, aligned
from charrnn.cells import Cell
from charrnn.kernel.codegen import Array, Code
from charrnn.kernel.compiler import Compiled, host_cpu
from charrnn.kernel.matmul import matmul_for
from charrnn.kernel.products import Job, Products
from charrnn.kernel.recurrence import Recurrence, compiled_recurrence
from charrnn.kernel.team import Place, Team
from charrnn.kernel.threads import Threads


class FusedLayer:
    """Runs large matmuls before and after the loop over time, divided among the threads.

    Every training step reuses one buffer, so each `backward` must follow its own `forward`.
    """

    def __init__(self, cell: Cell, products: Products, rows: int, steps: int, width: int) -> None:
        self._recurrence = recurrence = compiled_recurrence(cell, width, products.matmul)
        self._products, self._gates = products, cell.gates * width
        self._work = aligned(rows, steps, recurrence.slots * width)
        self._r = aligned(rows, self._gates)
        self._positions: Ints = np.arange(rows * steps, dtype=np.int64).reshape(rows, steps)
        self._forward_team, self._backward_team = _teams(recurrence, products.threads, rows, steps)

    def forward(
        self,
        inputs: Floats,
        state: Floats,
        kernel: Floats,
        recurrent_kernel: Floats,
        bias: Floats,
        ids: Ints | None = None,
    ) -> tuple[Floats, Floats]:
        """Return the outputs [B, T, H] and the last state [P, B, H].

        `inputs` is [B, T, any]. If `ids` [B, T] is given, `inputs` is an embedding table [V, any]
        instead, and each token of the batch is projected once. `bias` [2, G] is for `x` and `r`.
        """
        recurrence, products, work = self._recurrence, self._products, self._work
        outputs, last_state = aligned(*work.shape[:2], recurrence.width), aligned(*state.shape)
        last_state[...] = state
        rows, tokens, indices = _flat(inputs), None, self._positions
        projected = _flat(work)[:, : self._gates]
        if ids is not None:
            tokens, inverse = np.unique(ids, return_inverse=True)
            if tokens[0] < 0:  # NumPy would count it from the end.
                raise IndexError(f"The ids must be from 0 to {len(inputs) - 1}.")
            rows, indices = inputs[tokens], inverse.astype(np.int64).reshape(ids.shape)
            projected = aligned(len(tokens), self._gates)
        # If `backward` took these as arguments, TensorFlow would copy them again.
        self._saved = inputs.shape, rows, tokens, indices, kernel, recurrent_kernel

        jobs: list[Job] = []
        input_panels, panels = (
            products.packing(kernel, jobs),
            recurrence.packing(recurrent_kernel, jobs),
        )
        products.run(jobs)
        products.run(products.projection(projected, bias[0], rows, input_panels))

        def bind(rows: slice, place: Place) -> Callable[[], None]:
            r = self._r[rows]
            buffers = last_state[:, rows], r, np.broadcast_to(bias[1], r.shape), panels
            arrays = projected, indices[rows], *buffers, outputs[rows], work[rows]
            return recurrence.forward_for_training.bound(
                *place, recurrence.pairs(place, len(r)), *arrays
            )

        self._forward_team.run(bind)
        return outputs, last_state

    def backward(self, d_outputs: Floats, d_last_state: Floats) -> list[Floats]:
        """Return the gradients of the first five arguments of `forward`."""
        inputs_shape, rows, tokens, indices, kernel, recurrent_kernel = self._saved
        recurrence, products, work = self._recurrence, self._products, self._work
        gates, width, jobs = self._gates, recurrence.width, list[Job]()
        d_state = aligned(*d_last_state.shape)
        d_state[...] = d_last_state
        input_panels, panels = (products.packing(w.T, jobs) for w in (kernel, recurrent_kernel))
        products.run(jobs)

        def bind(rows: slice, place: Place) -> Callable[[], None]:
            pairs = recurrence.pairs(place, len(work[rows]), recurrence.cell.gates)
            arrays = work[rows], d_outputs[rows], d_state[:, rows], panels
            return recurrence.backward.bound(*place, pairs, *arrays)

        self._backward_team.run(bind)
        d_kernel, d_recurrent_kernel = aligned(*kernel.shape), aligned(*recurrent_kernel.shape)
        d_rows, flat = aligned(*rows.shape), _flat(work)
        # The sums per token give the table's gradient, and the overall sum gives the biases'.
        totals = aligned(1 if tokens is None else len(tokens), recurrence.gradient_slots * width)
        groups = np.zeros(indices.size, np.int64) if tokens is None else indices.ravel()
        parts = products.threads.split(totals.shape[1], 16)
        summing = [
            partial(_sum_by_group(), totals[:, part], flat[:, part], groups) for part in parts
        ]
        # The long jobs come first, so that the short ones can even out the threads' times.
        jobs, share = [], 0.5 if tokens is None else 1
        if recurrence.is_recurrent:
            h, d_r = flat[:, -width:], flat[:, recurrence.first_r_slot * width :]
            jobs += products.product(d_recurrent_kernel, h.T, d_r[:, :gates], share)
        if tokens is not None:
            products.run(jobs + summing)
            jobs, summing = [], []
        d_x = (flat if tokens is None else totals)[:, :gates]
        jobs += products.product(d_kernel, rows.T, d_x, 0.5)
        products.run(jobs + products.projection(d_rows, None, d_x, input_panels) + summing)

        d_inputs = d_rows
        if tokens is not None:
            d_inputs = aligned(*inputs_shape)
            d_inputs.fill(0)
            d_inputs[tokens] = d_rows
        total = totals.sum(axis=0)
        d_bias = np.stack([total[:gates], total[-gates:]])
        return [d_inputs.reshape(inputs_shape), d_state, d_kernel, d_recurrent_kernel, d_bias]


@lru_cache(32)
def _teams(recurrence: Recurrence, threads: Threads, rows: int, _steps: int) -> list[Team]:
    """They keep their timings between layers, because PyTorch makes a new layer at every step."""
    units = threads.split(recurrence.width, recurrence.matmul.tile.columns)
    return [Team(threads, threads.split(rows), units) for _ in range(2)]


@cache
def _sum_by_group() -> Compiled:
    def emit(code: Code, totals: Array, rows: Array, groups: Array) -> None:
        width, columns = host_cpu().tile.lanes, totals.shape[1]
        for group in code.range(0, totals.shape[0]):
            for column, lanes in code.vectors(columns, width):
                totals[group].store(column, totals[group].load(column, lanes).like(0))
        for row in code.range(0, rows.shape[0]):
            total = totals[groups[row].load_index()]
            for column, lanes in code.vectors(columns, width):
                total.store(column, total.load(column, lanes) + rows[row].load(column, lanes))

    return Compiled(emit, [2, 2, 1], host_cpu())


def precompile(cell: Cell, width: int, is_mixed: bool) -> None:
    """Fill the caches with what training and validation will need."""
    trained, exact = (
        compiled_recurrence(cell, width, matmul_for(host_cpu(), one)) for one in (is_mixed, False)
    )
    _ = trained.forward_for_training, trained.backward, _sum_by_group()
    _ = exact.forward_for_training, exact.forward
    for recurrence in trained, exact:
        recurrence.matmul.pack(np.zeros((1, 1), np.float32))


def _flat(array: Floats) -> Floats:
    return array.reshape(-1, array.shape[-1])
