"""The forward and backward pass of a recurrent layer, generated from its cell's equations.

Shapes: B is the batch size, T the number of time steps, H the number of units, G = gates x H, and
P the number of parts in the state.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial

from charrnn.arrays import Floats, aligned
from charrnn.cells.derivatives import input_gradients, only_adds_x_and_r, saved_for_backward
from charrnn.cells.equations import Cell, Operation
from charrnn.kernel.codegen import VECTOR_ACTIVATIONS, Array, Code, Index, Value
from charrnn.kernel.compiler import Compiled
from charrnn.kernel.matmul import Matmul
from charrnn.kernel.team import Member, Place


class Recurrence:
    """The compiled loop over time.

    Training uses one buffer, `work` [B, T, slots x H]. Its first slots hold the projected input,
    then the values that the backward pass needs, and finally the gradients of `x` and `r`. Its
    last slot holds the `h` that each step started from, for the recurrent kernel's gradient.
    """

    def __init__(self, cell: Cell, width: int, matmul: Matmul) -> None:
        self.cell, self.width, self.matmul = cell, width, matmul
        self.is_recurrent = cell.reads("r")
        self._lanes = matmul.tile.elementwise_lanes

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

    def packing(self, recurrent_kernel: Floats, jobs: list[Callable[[], object]]) -> Floats:
        """Return the panels of each gate for the forward pass, and add the jobs that fill them."""
        gates, width = self.cell.gates, self.width
        panels = self.matmul.empty_panels(len(recurrent_kernel), width, gates)
        for gate in range(gates if self.is_recurrent else 0):
            columns = recurrent_kernel[:, gate * width : (gate + 1) * width]
            jobs.append(partial(self.matmul.pack, columns, panels[gate]))
        return panels

    def pairs(self, place: Place, rows: int, gates: int = 1) -> Floats:
        """Return each member's buffer for the rounded inputs of a step's product."""
        return aligned(
            place[0][0], rows * self.matmul.is_mixed, self.matmul.packed_depth(gates * self.width)
        )

    @cached_property
    def forward(self) -> Compiled:
        return Compiled(self._emit_forward, [1, 1, 3, 2, 2, 3, 2, 2, 4, 3], self.matmul.cpu)

    @cached_property
    def forward_for_training(self) -> Compiled:
        return Compiled(self._emit_forward, [1, 1, 3, 2, 2, 3, 2, 2, 4, 3, 3], self.matmul.cpu)

    @cached_property
    def backward(self) -> Compiled:
        return Compiled(self._emit_backward, [1, 1, 3, 3, 3, 3, 3], self.matmul.cpu)

    def _emit_forward(
        self,
        code: Code,
        job: Array,
        counter: Array,
        pairs: Array,
        projected: Array,  # [any, G]: inputs @ kernel + bias
        indices: Array,  # [B, T]: the row of `projected` that each step reads
        state: Array,  # [P, B, H], updated in place
        r: Array,  # [B, G]: a buffer for h @ recurrent_kernel + r_bias
        r_bias: Array,  # [B, G]
        panels: Array,  # from `packing`
        outputs: Array,  # [B, T, H]
        work: Array | None = None,
    ) -> None:
        cell, width = self.cell, self.width
        member = Member(code, job, counter)
        for t in code.range(0, indices.shape[1]):
            if self.is_recurrent:
                # Unlike the state, the outputs stay as they are while a slower thread reads them.
                is_first = t.compare("==", 0)
                h = outputs.transposed()[t - 1].replace_where(is_first, state[0])
                h = self._operand(code, h, pairs[member.rank])
                for turn in code.range(0, cell.gates):
                    gate = turn.replace_where(_is_odd(t).compare("!=", 0), cell.gates - 1 - turn)
                    ends = r.from_column(gate * width), r_bias.from_column(gate * width)
                    self._multiply(code, member, t, (*ends, h, panels[gate]), work is not None)
                with code.when(is_first):
                    member.wait()
            for row in code.range(0, indices.shape[0]):
                x = projected[indices[row][t].load_index()]
                for unit, lanes in self._units(code, member):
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
            if self.is_recurrent:
                member.wait()

    def _emit_backward(
        self,
        code: Code,
        job: Array,
        counter: Array,
        pairs: Array,
        work: Array,
        d_outputs: Array,  # [B, T, H]
        d_state: Array,  # [P, B, H]: the last state's gradient, replaced by the first state's
        panels: Array,  # the packed transpose of the recurrent kernel
    ) -> None:
        cell, width, steps = self.cell, self.width, work.shape[1]
        member = Member(code, job, counter)
        for done in code.range(0, steps):
            t = steps - 1 - done
            for row in code.range(0, work.shape[0]):
                slots = work[row][t]
                for unit, lanes in self._units(code, member):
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
                        slots.store(unit + slot * width, gradient)
            if self.is_recurrent:
                member.wait()
                first, last = self.first_r_slot * width, code.index(self.gradient_slots * width)
                d_r = self._operand(
                    code, work.transposed()[t].columns(first, last), pairs[member.rank]
                )
                self._multiply(code, member, t, (d_state[0], d_state[0], d_r, panels), True)

    def _units(self, code: Code, member: Member) -> Iterator[tuple[Index, int]]:
        """Yield (start, lanes) for a loop over this thread's vectors, and then for a remainder."""
        lanes, whole = self._lanes, self.width // self._lanes * self._lanes
        if whole:
            starts = code.range(member.first_unit, member.last_unit.minimum(whole), lanes)
            yield from ((start, lanes) for start in starts)
        if whole < self.width:
            with code.when(member.last_unit.compare("==", self.width)):
                yield whole, self.width - whole

    def _operand(self, code: Code, inputs: Array, pairs: Array) -> Array:
        if not self.matmul.is_mixed:
            return inputs
        code.call(self.matmul.pack_inputs.address, pairs, inputs, 0)
        return pairs

    def _multiply(
        self, code: Code, member: Member, t: Value, arrays: tuple[Array, ...], is_exact: bool
    ) -> None:
        """Emit this thread's columns of a product. Every other step goes backwards, to begin with
        the weights that are still cached."""
        (out, bias, inputs, panels), first = arrays, member.first_unit
        ends = (array.columns(first, member.last_unit) for array in (out, bias))
        own = panels.from_row(first / self.matmul.tile.columns)
        code.call(self.matmul.multiply.address, *ends, inputs, own, _is_odd(t), int(is_exact))


def _is_odd(index: Value) -> Value:
    return index - index / 2 * 2


compiled_recurrence = lru_cache(16)(Recurrence)
