"""Derives a cell's backward pass by the chain rule. Only the fused kernel needs this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

from charrnn.cells.equations import ACTIVATIONS, INPUTS, Cell


class Differentiable(Protocol):
    def __add__(self, other: Self, /) -> Self: ...
    def __mul__(self, other: Self | float, /) -> Self: ...
    def __truediv__(self, other: Self, /) -> Self: ...
    def __rsub__(self, other: float, /) -> Self: ...
    def where_positive(self, other: Self, /) -> Self: ...


Value = TypeVar("Value", bound=Differentiable)

# Each rule takes the gradient d of the result y, and returns those of the operands a and b.
_RULES: dict[str, Callable[..., tuple[object, ...]]] = {
    "add": lambda d, y, a, b: (d, d),
    "sub": lambda d, y, a, b: (d, d * -1),
    "mul": lambda d, y, a, b: (d * b, d * a),
    "div": lambda d, y, a, b: (d / b, d * y / b * -1),
    "sigmoid": lambda d, y, a: (d * y * (1 - y),),
    "tanh": lambda d, y, a: (d * (1 - y * y),),
    "relu": lambda d, y, a: (d.where_positive(y),),
}


def input_gradients(
    cell: Cell, values: Sequence[Value], d_outputs: Sequence[Value]
) -> dict[tuple[str, int], Value]:
    """Return the gradient of every input that the cell reads, such as ("x", 2) or ("state", 0).

    `values` has the result of every operation, and `d_outputs` has the gradients of the next state.
    """
    gradients: dict[int, Value] = {}

    def add(index: int, gradient: Value) -> None:
        gradients[index] = gradients[index] + gradient if index in gradients else gradient

    for index, gradient in zip(cell.outputs, d_outputs, strict=True):
        add(index, gradient)
    result = {}
    for index, (name, sources, constant) in reversed(list(enumerate(cell.operations))):
        if index in gradients and name in INPUTS:
            result[name, int(constant)] = gradients[index]
        elif index in gradients and sources:
            operands = (values[source] for source in sources)
            d_operands = _RULES[name](gradients[index], values[index], *operands)
            for source, d_operand in zip(sources, d_operands, strict=True):
                add(source, d_operand)  # type: ignore[arg-type]
    return result


@dataclass(frozen=True)
class _Dependencies:
    """A symbolic value that tracks which operations are needed to compute it."""

    indices: frozenset[int] = frozenset()

    def _union(self, other: object) -> "_Dependencies":
        if isinstance(other, _Dependencies):
            return _Dependencies(self.indices | other.indices)
        return self

    __add__ = __mul__ = __truediv__ = __rsub__ = where_positive = _union


def saved_for_backward(cell: Cell) -> list[int]:
    """List the inputs and activations that the gradients need. Arithmetic is recomputed."""
    values: list[_Dependencies] = []
    for index, (name, sources, _) in enumerate(cell.operations):
        if name in (*INPUTS, *ACTIVATIONS):
            values.append(_Dependencies(frozenset([index])))
        else:
            values.append(sum((values[source] for source in sources), _Dependencies()))
    gradients = input_gradients(cell, values, [_Dependencies()] * cell.state_parts)
    return sorted(sum(gradients.values(), _Dependencies()).indices)


def only_adds_x_and_r(cell: Cell) -> bool:
    """Check whether `x[k]` and `r[k]` are only added to each other, so their gradients match."""
    gates = {
        index: (name, constant)
        for index, (name, _, constant) in enumerate(cell.operations)
        if name in ("x", "r")
    }

    def adds_a_pair(name: str, sources: tuple[int, ...]) -> bool:
        used = {gates[source] for source in sources if source in gates}
        return not used or (name == "add" and len(used) == 2 and len({k for _, k in used}) == 1)

    is_returned = bool(gates.keys() & cell.outputs)
    return not is_returned and all(adds_a_pair(op.name, op.sources) for op in cell.operations)
