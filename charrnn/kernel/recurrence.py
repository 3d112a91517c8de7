"""A cell through time, forward and backward, written from its equations.

Shapes: B rows, T steps, H units, G = gates x H, and P parts of the state.
"""

from functools import cached_property, lru_cache

from charrnn.cells.derivatives import input_gradients, kept_for_backward, only_adds_products
from charrnn.cells.equations import Cell, Operation
from charrnn.kernel.activations import ON_VECTORS
from charrnn.kernel.code import Array, Code
from charrnn.kernel.compiler import Compiled
from charrnn.kernel.processor import Processor
from charrnn.kernel.product import write_product


class Recurrence:
    """Training has one buffer, `work` [B, T, slots x H]. Its first slots hold the input's product,
    then what the backward pass needs, and at last the gradients of `x` and `r`. Its last slot holds
    the `h` that each step began with, for the recurrent kernel's gradient."""

    def __init__(self, cell: Cell, width: int, processor: Processor) -> None:
        self.cell, self.width, self.processor = cell, width, processor
        self.is_recurrent = cell.reads("r")
        self._lanes = 2 * processor.tile.lanes  # two chains of arithmetic, which overlap

        # Where x and r are only added up, their gradients are the same.
        has_own_gradient = self.is_recurrent and not only_adds_products(cell)
        self.first_r_slot = cell.gates if has_own_gradient else 0
        self.gradient_slots = self.first_r_slot + cell.gates
        kept = kept_for_backward(cell)
        h = [at for at in kept if self.is_recurrent and cell.operations[at] == Operation("state")]
        self._slot_of = {at: slot for slot, at in enumerate(at for at in kept if at not in h)}
        self.slots = max(len(self._slot_of), self.gradient_slots) + self.is_recurrent
        self._slot_of |= dict.fromkeys(h, self.slots - 1)

    @cached_property
    def forward(self) -> Compiled:
        return Compiled(self._write_forward, [2, 2, 3, 2, 2, 3, 3], self.processor)

    @cached_property
    def forward_keeping(self) -> Compiled:
        return Compiled(self._write_forward, [2, 2, 3, 2, 2, 3, 3, 3], self.processor)

    @cached_property
    def backward(self) -> Compiled:
        return Compiled(self._write_backward, [3, 3, 3, 3, 2, 2], self.processor)

    def _write_forward(
        self,
        code: Code,
        products: Array,  # [any, G]: of the inputs, with their bias
        picks: Array,  # [B, T]: which of those each step reads
        state: Array,  # [P, B, H], updated in place
        r: Array,  # [B, G]: room for the product with h
        r_bias: Array,  # [B, G]
        panels: Array,  # of the recurrent kernel
        outputs: Array,  # [B, T, H]
        work: Array | None = None,
    ) -> None:
        cell, width = self.cell, self.width
        for t in code.range(0, picks.shape[1]):
            if self.is_recurrent:
                sizes = self.processor.tile, width, cell.gates * width
                write_product(code, *sizes, r, r_bias, state[0], panels)
            for row in code.range(0, picks.shape[0]):
                x = products[picks[row][t].integer()]
                for unit, lanes in code.spans(width, self._lanes):
                    gates = [unit + k * width for k in range(cell.gates)]
                    xs, rs = ([each.load(at, lanes) for at in gates] for each in (x, r[row]))
                    before = [state[k][row].load(unit, lanes) for k in range(cell.state_parts)]
                    values = cell.evaluate(ON_VECTORS, xs, rs, before)
                    for part, place in enumerate(cell.outputs):
                        state[part][row].store(unit, values[place])
                    outputs[row][t].store(unit, values[cell.outputs[0]])
                    if work is not None:
                        kept = {slot: values[place] for place, slot in self._slot_of.items()}
                        kept |= {self.slots - 1: before[0]} if self.is_recurrent else {}
                        for slot, value in kept.items():
                            work[row][t].store(unit + slot * width, value)

    def _write_backward(
        self,
        code: Code,
        work: Array,
        d_outputs: Array,  # [B, T, H]
        d_state: Array,  # [P, B, H]: comes in for the last state, and leaves for the first
        panels: Array,  # of the transposed recurrent kernel
        totals: Array,  # [any, gradient slots x H]: the gradients are also added up here
        picks: Array,  # [B, T]: in which row of the totals
    ) -> None:
        cell, width, steps = self.cell, self.width, picks.shape[1]
        for done in code.range(0, steps):
            t = steps - 1 - done
            for row in code.range(0, picks.shape[0]):
                slots, total = work[row][t], totals[picks[row][t].integer()]
                for unit, lanes in code.spans(width, self._lanes):
                    d_after = [d_state[k][row].load(unit, lanes) for k in range(cell.state_parts)]
                    d_after[0] += d_outputs[row][t].load(unit, lanes)
                    kept = {
                        place: slots.load(unit + slot * width, lanes)
                        for place, slot in self._slot_of.items()
                    }
                    # Zeros stand in for what the gradients don't need, and LLVM drops those parts.
                    zero = d_after[0].like(0)
                    zeros = [zero] * max(cell.gates, cell.state_parts)
                    functions = ON_VECTORS | {"number": zero.like}
                    values = cell.evaluate(functions, zeros, zeros, zeros, kept)
                    found = input_gradients(cell, values, d_after)
                    for part in range(cell.state_parts):
                        d_state[part][row].store(unit, found.get(("state", part), zero))
                    for slot in range(self.gradient_slots):
                        gradient = found.get(("xr"[slot // cell.gates], slot % cell.gates), zero)
                        at = unit + slot * width
                        slots.store(at, gradient)
                        total.store(at, total.load(at, lanes) + gradient)
            if self.is_recurrent:
                d_r = work.swapped()[t].from_column(self.first_r_slot * width)
                sizes = self.processor.tile, cell.gates * width, width
                write_product(code, *sizes, d_state[0], d_state[0], d_r, panels)


compiled_recurrence = lru_cache(16)(Recurrence)
