"""One layer's pass over a training batch: large products around a cell's time loop.

Rows never meet inside a layer, so each thread takes some rows through all the steps, and never
waits for another. The weights' gradients are then shared out by columns.
"""

from functools import partial

import numpy as np

from charrnn.arrays import Floats, Ints, aligned
from charrnn.kernel.product import compiled_product, pack
from charrnn.kernel.recurrence import Recurrence
from charrnn.kernel.threads import Threads

_WORTH_A_THREAD = 200_000  # floats to copy


class FusedLayer:
    """Its buffer serves every step of a run, so each `backward` must follow its own `forward`.

    `inputs` is [B, T, any]; or, with `ids` of [B, T], an embedding table of [V, any]. Multiplying
    that table by the kernel and then looking rows up is far less work than the other way round.
    `bias` is [2, G]: for `x` and for `r`.
    """

    def __init__(self, recurrence: Recurrence, threads: Threads, batch: int, steps: int) -> None:
        self._recurrence, self._threads = recurrence, threads
        self._gates = recurrence.cell.gates * recurrence.width
        self._work = aligned(batch, steps, recurrence.slots * recurrence.width)
        self._r = aligned(batch, self._gates)
        self._in_order: Ints = np.arange(batch * steps, dtype=np.int64).reshape(batch, steps)
        self._shares = threads.split(batch)

    def gains_by_lookup(self, table_rows: int) -> bool:
        """A table that is smaller than one thread's share of the batch is the less work."""
        return table_rows * len(self._shares) < self._in_order.size

    def forward(
        self,
        inputs: Floats,
        state: Floats,
        kernel: Floats,
        recurrent_kernel: Floats,
        bias: Floats,
        ids: Ints | None = None,
    ) -> tuple[Floats, Floats]:
        """The outputs [B, T, H] and the last state [P, B, H]."""
        recurrence, work = self._recurrence, self._work
        outputs, last_state = aligned(*work.shape[:2], recurrence.width), aligned(*state.shape)
        last_state[...] = state
        self._arguments = inputs, kernel, recurrent_kernel, ids  # TensorFlow would copy them again
        kernel_panels, panels = self._packed(kernel, recurrent_kernel)
        multiply = compiled_product(*kernel.shape, recurrence.processor)
        forward = recurrence.forward_keeping

        def project(out: Floats, rows: Floats) -> None:
            multiply(out, np.broadcast_to(bias[0], out.shape), rows, kernel_panels)

        if ids is None:
            products, picks = _flat(work)[:, : self._gates], self._in_order
        else:
            products, picks = aligned(len(inputs), self._gates), _checked(ids, len(inputs))
            project(products, inputs)

        def run(rows: slice) -> None:
            if ids is None:
                project(_flat(work[rows])[:, : self._gates], _flat(inputs[rows]))
            r = self._r[rows]
            buffers = last_state[:, rows], r, np.broadcast_to(bias[1], r.shape), panels
            forward(products, picks[rows], *buffers, outputs[rows], work[rows])

        self._threads.run([partial(run, rows) for rows in self._shares])
        return outputs, last_state

    def backward(self, d_outputs: Floats, d_last_state: Floats) -> list[Floats]:
        """The gradients of `forward`'s first five arguments."""
        inputs, kernel, recurrent_kernel, ids = self._arguments
        recurrence, work, gates = self._recurrence, self._work, self._gates
        d_inputs, d_state = aligned(*inputs.shape), aligned(*d_last_state.shape)
        d_state[...] = d_last_state
        kernel_panels, panels = self._packed(kernel.T, recurrent_kernel.T)
        multiply = compiled_product(*kernel.T.shape, recurrence.processor)
        backward = recurrence.backward
        # Added up by character, the gradients are the table's; all together, the biases'.
        picks = np.zeros_like(self._in_order) if ids is None else _checked(ids, len(inputs))
        groups = 1 if ids is None else len(inputs)

        def project(out: Floats, d_x: Floats) -> None:
            zeros = np.broadcast_to(np.zeros(out.shape[1], np.float32), out.shape)
            multiply(out, zeros, d_x[:, :gates], kernel_panels)

        def run(rows: slice) -> Floats:
            totals = aligned(groups, recurrence.gradient_slots * recurrence.width)
            totals.fill(0)
            backward(work[rows], d_outputs[rows], d_state[:, rows], panels, totals, picks[rows])
            if ids is None:
                project(_flat(d_inputs[rows]), _flat(work[rows]))
            return totals

        totals = np.sum(self._threads.run([partial(run, rows) for rows in self._shares]), axis=0)
        if ids is not None:
            project(d_inputs, totals)
        d_x = _flat(work) if ids is None else totals
        d_bias = np.stack([totals[:, :gates].sum(0), totals[:, -gates:].sum(0)])
        return [d_inputs, d_state, *self._kernel_gradients(_flat(inputs), d_x), d_bias]

    def _kernel_gradients(self, inputs: Floats, d_x: Floats) -> tuple[Floats, Floats]:
        recurrence, work, width = self._recurrence, _flat(self._work), self._recurrence.width
        h, d_r = work[:, -width:], work[:, recurrence.first_r_slot * width :]
        d_kernel = aligned(inputs.shape[1], self._gates)
        d_recurrent_kernel = aligned(width * recurrence.is_recurrent, self._gates)

        def run(columns: slice) -> None:
            np.matmul(inputs.T, d_x[:, columns], out=d_kernel[:, columns])
            if recurrence.is_recurrent:
                np.matmul(h.T, d_r[:, columns], out=d_recurrent_kernel[:, columns])

        self._threads.map(run, self._threads.split(self._gates, unit=16))
        return d_kernel, d_recurrent_kernel

    def _packed(self, *matrices: Floats) -> list[Floats]:
        tile = self._recurrence.processor.tile
        if matrices[0].size < _WORTH_A_THREAD:
            return [pack(matrix, tile) for matrix in matrices]
        return self._threads.run([partial(pack, matrix, tile) for matrix in matrices])


def _flat(array: Floats) -> Floats:
    return array.reshape(-1, array.shape[-1])


def _checked(ids: Ints, vocab_size: int) -> Ints:
    """The compiled code would read whatever lies beside the table."""
    if ids.min() < 0 or ids.max() >= vocab_size:
        raise IndexError(f"The ids must be from 0 to {vocab_size - 1}.")
    return ids.astype(np.int64)
