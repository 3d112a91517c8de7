"""A cell's backward pass, by the chain rule. Keras has its own; this one is the fused kernel's."""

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

# From the gradient d of an operation's result y, the gradients of its sources a and b.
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
    """The gradients of the inputs that the cell reads, such as ("x", 2) or ("state", 0), from every
    operation's result and the gradients of the next state."""
    gradients: dict[int, Value] = {}

    def add(place: int, gradient: Value) -> None:
        gradients[place] = gradients[place] + gradient if place in gradients else gradient

    for place, gradient in zip(cell.outputs, d_outputs, strict=True):
        add(place, gradient)
    found = {}
    for place, (name, sources, constant) in reversed(list(enumerate(cell.operations))):
        if place in gradients and name in INPUTS:
            found[name, int(constant)] = gradients[place]
        elif place in gradients and sources:
            operands = (values[source] for source in sources)
            shares = _RULES[name](gradients[place], values[place], *operands)
            for source, share in zip(sources, shares, strict=True):
                add(source, share)  # type: ignore[arg-type]
    return found


@dataclass(frozen=True)
class _Needs:
    """In place of a value: the operations that it can't be computed without."""

    places: frozenset[int] = frozenset()

    def _with(self, other: object) -> "_Needs":
        return _Needs(self.places | other.places) if isinstance(other, _Needs) else self

    __add__ = __mul__ = __truediv__ = __rsub__ = where_positive = _with


def kept_for_backward(cell: Cell) -> list[int]:
    """The inputs and activations that the gradients need. Arithmetic is cheap to do again."""
    values: list[_Needs] = []
    for place, (name, sources, _) in enumerate(cell.operations):
        of_sources = sum((values[source] for source in sources), _Needs())
        values.append(_Needs(frozenset([place])) if name in (*INPUTS, *ACTIVATIONS) else of_sources)
    gradients = input_gradients(cell, values, [_Needs()] * cell.state_parts)
    return sorted(sum(gradients.values(), _Needs()).places)


def only_adds_products(cell: Cell) -> bool:
    """Whether `x[k]` and `r[k]` are only ever added to each other, and so have one gradient."""
    products = {
        place: (name, constant)
        for place, (name, _, constant) in enumerate(cell.operations)
        if name in ("x", "r")
    }

    def adds_a_pair(name: str, sources: tuple[int, ...]) -> bool:
        used = {products[source] for source in sources if source in products}
        return not used or (name == "add" and len(used) == 2 and len({k for _, k in used}) == 1)

    is_returned = bool(products.keys() & cell.outputs)
    return not is_returned and all(adds_a_pair(*each[:2]) for each in cell.operations)
