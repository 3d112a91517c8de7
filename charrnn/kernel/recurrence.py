"""The forward and backward pass of a recurrent layer, generated from its cell's equations.

Shapes: B is the batch size, T the number of time steps, H the number of units, G = gates x H, and
P the number of parts in the state.
"""

from functools import cached_property, lru_cache

from charrnn.cells.derivatives import input_gradients, only_adds_x_and_r, saved_for_backward
from charrnn.cells.equations import Cell, Operation
from charrnn.kernel.codegen import VECTOR_ACTIVATIONS, Array, Code
from charrnn.kernel.compiler import CPU, Compiled
from charrnn.kernel.team import Member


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
        return Compiled(self._emit_forward, [1, 1, 2, 2, 3, 2, 2, 3, 3], self.cpu)

    @cached_property
    def forward_for_training(self) -> Compiled:
        return Compiled(self._emit_forward, [1, 1, 2, 2, 3, 2, 2, 3, 3, 3], self.cpu)

    @cached_property
    def backward(self) -> Compiled:
        return Compiled(self._emit_backward, [1, 1, 3, 3, 3, 3, 2, 2], self.cpu)

    def _emit_forward(
        self,
        code: Code,
        job: Array,
        counter: Array,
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
        member = Member(code, job, counter, is_training=work is not None)
        for t in code.range(0, indices.shape[1]):
            if self.is_recurrent:
                shape = width, cell.gates * width
                member.matmul(self.cpu.tile, shape, t, (r, r_bias, state[0], panels))
            for row in member.rows():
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
                            work[row][t + 1].prefetch(unit + slot * width, lanes)
                        outputs[row][t + 1].prefetch(unit, lanes)

    def _emit_backward(
        self,
        code: Code,
        job: Array,
        counter: Array,
        work: Array,
        d_outputs: Array,  # [B, T, H]
        d_state: Array,  # [P, B, H]: the last state's gradient, replaced by the first state's
        panels: Array,  # the packed transpose of the recurrent kernel
        totals: Array,  # [any, gradient slots x H]: sums of the gradients of x and r
        indices: Array,  # [B, T]: the row of `totals` that each step adds to
    ) -> None:
        cell, width, steps = self.cell, self.width, indices.shape[1]
        member = Member(code, job, counter, is_training=True)
        for done in code.range(0, steps):
            t = steps - 1 - done
            for row in member.rows():
                slots, total = work[row][t], totals[indices[row][t].load_index()]
                for unit, lanes in code.spans(width, self._lanes):
                    d_next = [d_state[k][row].load(unit, lanes) for k in range(cell.state_parts)]
                    d_next[0] += d_outputs[row][t].load(unit, lanes)
                    saved = {
                        index: slots.load(unit + slot * width, lanes)
                        for index, slot in self._slot_of.items()
                    }
                    for slot in set(self._slot_of.values()):
                        work[row][t - 1].prefetch(unit + slot * width, lanes)
                    d_outputs[row][t - 1].prefetch(unit, lanes)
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
                member.matmul(self.cpu.tile, shape, t, (d_h, d_h, d_r, panels))


compiled_recurrence = lru_cache(16)(Recurrence)
