"""The forward and backward pass of a recurrent layer, generated from its cell's equations.

Shapes: B is the batch size, T the number of time steps, H the number of units, G = gates x H, and
P the number of parts in the state.
"""

from functools import cached_property, lru_cache, partial

import numpy as np

from charrnn.arrays import Floats, Ints, aligned
from charrnn.cells.derivatives import input_gradients, only_adds_x_and_r, saved_for_backward
from charrnn.cells.equations import Cell, Operation
from charrnn.kernel.codegen import VECTOR_ACTIVATIONS, Array, Code
from charrnn.kernel.compiler import CPU, Compiled
from charrnn.kernel.matmul import compiled_matmul, emit_matmul, pack
from charrnn.kernel.threads import Threads

_MIN_FLOATS_TO_PACK_IN_PARALLEL = 200_000


class Recurrence:
    """The compiled loop over time.

    Training uses one buffer, `work` [B, T, slots x H]. Its first slots hold the projected input,
    then the values that the backward pass needs, and finally the gradients of `x` and `r`. Its
    last slot holds the `h` that each step started from, for the recurrent kernel's gradient.
    """

    def __init__(self, cell: Cell, width: int, cpu: CPU) -> None:
        self.cell, self.width, self.cpu = cell, width, cpu
        self.is_recurrent = cell.reads("r")
        self._lanes = 2 * cpu.tile.lanes  # The CPU overlaps two independent chains of arithmetic.

        # If x and r are only added to each other, they have the same gradient and share its slots.
        r_has_own_gradient = self.is_recurrent and not only_adds_x_and_r(cell)
        self.first_r_slot = cell.gates if r_has_own_gradient else 0
        self.gradient_slots = self.first_r_slot + cell.gates
        saved, h = saved_for_backward(cell), []
        if self.is_recurrent:
            h = [index for index in saved if cell.operations[index] == Operation("state")]
        others = [index for index in saved if index not in h]
        self.slots = max(len(others), self.gradient_slots) + int(self.is_recurrent)
        self._slot_of = {index: slot for slot, index in enumerate(others)}
        self._slot_of |= dict.fromkeys(h, self.slots - 1)

    @cached_property
    def forward(self) -> Compiled:
        return Compiled(self._emit_forward, [2, 2, 3, 2, 2, 3, 3], self.cpu)

    @cached_property
    def forward_for_training(self) -> Compiled:
        return Compiled(self._emit_forward, [2, 2, 3, 2, 2, 3, 3, 3], self.cpu)

    @cached_property
    def backward(self) -> Compiled:
        return Compiled(self._emit_backward, [3, 3, 3, 3, 2, 2], self.cpu)

    def _emit_forward(
        self,
        code: Code,
        projected: Array,  # [any, G]: inputs @ kernel + bias
        indices: Array,  # [B, T]: the row of `projected` that each step reads
        state: Array,  # [P, B, H], updated in place
        r: Array,  # [B, G]: a buffer for h @ recurrent_kernel + r_bias
        r_bias: Array,  # [B, G]
        panels: Array,  # the packed recurrent kernel
        outputs: Array,  # [B, T, H]
        work: Array | None = None,
    ) -> None:
        cell, width = self.cell, self.width
        for t in code.range(0, indices.shape[1]):
            if self.is_recurrent:
                shape = width, cell.gates * width
                emit_matmul(code, self.cpu.tile, shape, r, r_bias, inputs=state[0], panels=panels)
            for row in code.range(0, indices.shape[0]):
                x = projected[indices[row][t].load_index()]
                for unit, lanes in code.spans(width, self._lanes):
                    columns = [unit + gate * width for gate in range(cell.gates)]
                    xs = [x.load(column, lanes) for column in columns]
                    rs = [r[row].load(column, lanes) for column in columns]
                    previous = [state[k][row].load(unit, lanes) for k in range(cell.state_parts)]
                    values = cell.evaluate(VECTOR_ACTIVATIONS, xs, rs, previous)
                    for part, index in enumerate(cell.outputs):
                        state[part][row].store(unit, values[index])
                    outputs[row][t].store(unit, values[cell.outputs[0]])
                    if work is not None:
                        saved = {slot: values[index] for index, slot in self._slot_of.items()}
                        if self.is_recurrent:
                            saved[self.slots - 1] = previous[0]
                        for slot, value in saved.items():
                            work[row][t].store(unit + slot * width, value)

    def _emit_backward(
        self,
        code: Code,
        work: Array,
        d_outputs: Array,  # [B, T, H]
        d_state: Array,  # [P, B, H]: the last state's gradient, replaced by the first state's
        panels: Array,  # the packed transpose of the recurrent kernel
        totals: Array,  # [any, gradient slots x H]: sums of the gradients of x and r
        indices: Array,  # [B, T]: the row of `totals` that each step adds to
    ) -> None:
        cell, width, steps = self.cell, self.width, indices.shape[1]
        for done in code.range(0, steps):
            t = steps - 1 - done
            for row in code.range(0, indices.shape[0]):
                slots, total = work[row][t], totals[indices[row][t].load_index()]
                for unit, lanes in code.spans(width, self._lanes):
                    d_next = [d_state[k][row].load(unit, lanes) for k in range(cell.state_parts)]
                    d_next[0] += d_outputs[row][t].load(unit, lanes)
                    saved = {
                        index: slots.load(unit + slot * width, lanes)
                        for index, slot in self._slot_of.items()
                    }
                    # Zeros replace the inputs that no gradient needs, and LLVM removes that code.
                    zero = d_next[0].like(0)
                    zeros = [zero] * max(cell.gates, cell.state_parts)
                    functions = VECTOR_ACTIVATIONS | {"number": zero.like}
                    values = cell.evaluate(functions, zeros, zeros, zeros, known=saved)
                    gradients = input_gradients(cell, values, d_next)
                    for part in range(cell.state_parts):
                        d_state[part][row].store(unit, gradients.get(("state", part), zero))
                    for slot in range(self.gradient_slots):
                        name = "x" if slot < cell.gates else "r"
                        gradient = gradients.get((name, slot % cell.gates), zero)
                        column = unit + slot * width
                        slots.store(column, gradient)
                        total.store(column, total.load(column, lanes) + gradient)
            if self.is_recurrent:
                d_r = work.transposed()[t].from_column(self.first_r_slot * width)
                d_h, shape = d_state[0], (cell.gates * width, width)
                emit_matmul(code, self.cpu.tile, shape, d_h, d_h, inputs=d_r, panels=panels)


compiled_recurrence = lru_cache(16)(Recurrence)


class FusedLayer:
    """Runs a layer on a training batch: large matmuls before and after the loop over time.

    The rows of a batch are independent, so each thread takes some rows through all time steps
    without waiting. The gradients of the weights are then divided among the threads by column.
    Every training step reuses one buffer, so each `backward` must follow its own `forward`.
    """

    def __init__(self, recurrence: Recurrence, threads: Threads, rows: int, steps: int) -> None:
        self._recurrence, self._threads = recurrence, threads
        self._gates = recurrence.cell.gates * recurrence.width
        self._work = aligned(rows, steps, recurrence.slots * recurrence.width)
        self._r = aligned(rows, self._gates)
        self._positions: Ints = np.arange(rows * steps, dtype=np.int64).reshape(rows, steps)
        self._shards = threads.split(rows)

    def is_lookup_faster(self, vocab_size: int) -> bool:
        """Projecting the table is less work if it is smaller than a thread's shard of the batch."""
        return vocab_size * len(self._shards) < self._positions.size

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
        instead, which is projected before the lookup. `bias` [2, G] has rows for `x` and `r`.
        """
        recurrence, work = self._recurrence, self._work
        outputs, last_state = aligned(*work.shape[:2], recurrence.width), aligned(*state.shape)
        last_state[...] = state
        # If `backward` took these as arguments, TensorFlow would copy them again.
        self._arguments = inputs, kernel, recurrent_kernel, ids
        kernel_panels, panels = self._pack(kernel, recurrent_kernel)
        matmul = compiled_matmul(*kernel.shape, recurrence.cpu)
        forward = recurrence.forward_for_training

        def project(out: Floats, rows: Floats) -> None:
            matmul(out, np.broadcast_to(bias[0], out.shape), rows, kernel_panels)

        if ids is None:
            projected, indices = _flat(work)[:, : self._gates], self._positions
        else:
            projected, indices = aligned(len(inputs), self._gates), _check_ids(ids, len(inputs))
            project(projected, inputs)

        def run(rows: slice) -> None:
            if ids is None:
                project(_flat(work[rows])[:, : self._gates], _flat(inputs[rows]))
            r = self._r[rows]
            buffers = last_state[:, rows], r, np.broadcast_to(bias[1], r.shape), panels
            forward(projected, indices[rows], *buffers, outputs[rows], work[rows])

        self._threads.run([partial(run, rows) for rows in self._shards])
        return outputs, last_state

    def backward(self, d_outputs: Floats, d_last_state: Floats) -> list[Floats]:
        """Return the gradients of the first five arguments of `forward`."""
        inputs, kernel, recurrent_kernel, ids = self._arguments
        recurrence, work, gates = self._recurrence, self._work, self._gates
        d_inputs, d_state = aligned(*inputs.shape), aligned(*d_last_state.shape)
        d_state[...] = d_last_state
        kernel_panels, panels = self._pack(kernel.T, recurrent_kernel.T)
        matmul = compiled_matmul(*kernel.T.shape, recurrence.cpu)
        backward = recurrence.backward
        # The sums per token give the table's gradient, and the overall sum gives the biases'.
        indices = np.zeros_like(self._positions) if ids is None else _check_ids(ids, len(inputs))
        groups = 1 if ids is None else len(inputs)

        def project(out: Floats, d_x: Floats) -> None:
            zeros = np.broadcast_to(np.zeros(out.shape[1], np.float32), out.shape)
            matmul(out, zeros, d_x[:, :gates], kernel_panels)

        def run(rows: slice) -> Floats:
            totals = aligned(groups, recurrence.gradient_slots * recurrence.width)
            totals.fill(0)
            backward(work[rows], d_outputs[rows], d_state[:, rows], panels, totals, indices[rows])
            if ids is None:
                project(_flat(d_inputs[rows]), _flat(work[rows]))
            return totals

        totals = np.sum(self._threads.run([partial(run, rows) for rows in self._shards]), axis=0)
        if ids is not None:
            project(d_inputs, totals)
        d_x = _flat(work) if ids is None else totals
        d_bias = np.stack([totals[:, :gates].sum(0), totals[:, -gates:].sum(0)])
        return [d_inputs, d_state, *self._kernel_gradients(_flat(inputs), d_x), d_bias]

    def _kernel_gradients(self, inputs: Floats, d_x: Floats) -> tuple[Floats, Floats]:
        recurrence, work, width = self._recurrence, _flat(self._work), self._recurrence.width
        h, d_r = work[:, -width:], work[:, recurrence.first_r_slot * width :]
        d_kernel = aligned(inputs.shape[1], self._gates)
        d_recurrent_kernel = aligned(width if recurrence.is_recurrent else 0, self._gates)

        def run(columns: slice) -> None:
            np.matmul(inputs.T, d_x[:, columns], out=d_kernel[:, columns])
            if recurrence.is_recurrent:
                np.matmul(h.T, d_r[:, columns], out=d_recurrent_kernel[:, columns])

        self._threads.map(run, self._threads.split(self._gates, unit=16))
        return d_kernel, d_recurrent_kernel

    def _pack(self, *matrices: Floats) -> list[Floats]:
        tile = self._recurrence.cpu.tile
        if matrices[0].size < _MIN_FLOATS_TO_PACK_IN_PARALLEL:
            return [pack(matrix, tile) for matrix in matrices]
        return self._threads.run([partial(pack, matrix, tile) for matrix in matrices])


def _flat(array: Floats) -> Floats:
    return array.reshape(-1, array.shape[-1])


def _check_ids(ids: Ints, vocab_size: int) -> Ints:
    """The compiled code does not check indices, so a bad id would read outside the table."""
    if ids.min() < 0 or ids.max() >= vocab_size:
        raise IndexError(f"The ids must be from 0 to {vocab_size - 1}.")
    return ids.astype(np.int64)
