"""From a cell's function to its list of operations, by calling it on symbols."""

import inspect
import numbers
import traceback
from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import NoReturn, TypeVar, cast

from charrnn.cells.equations import MOST_GATES, MOST_OPERATIONS, ON_NUMBERS, Cell, Operation
from charrnn.errors import CharRNNError

_ALLOWED = "A cell may use + - * /, numbers, and sigmoid, tanh and relu from charrnn.cells."


class Units:
    """A symbol for one number in each of a layer's units. Arithmetic on it is only noted down."""

    __array_ufunc__ = None  # so NumPy's functions refuse it, and NumPy's numbers defer to it

    def __init__(self, noted: dict[Operation, int], operation: Operation) -> None:
        # What is computed twice is noted once.
        self.noted, self.place = noted, noted.setdefault(operation, len(noted))
        if len(noted) > MOST_OPERATIONS:
            raise ValueError(f"it takes more than {MOST_OPERATIONS} operations")

    def then(self, name: str, *operands: "Units | float") -> "Units":
        return Units(self.noted, Operation(name, tuple(map(self._place_of, operands))))

    def _place_of(self, operand: object) -> int:
        if isinstance(operand, Units) and operand.noted is self.noted:
            return operand.place
        if isinstance(operand, numbers.Real):
            return Units(self.noted, Operation("number", (), float(operand))).place
        raise TypeError(f"a {type(operand).__name__} is neither a gate, the state nor a number")

    def _left(self, name: str, other: "Units | float") -> "Units":
        return self.then(name, self, other)

    def _right(self, name: str, other: float) -> "Units":
        return self.then(name, other, self)

    __add__, __radd__ = partialmethod(_left, "add"), partialmethod(_right, "add")
    __sub__, __rsub__ = partialmethod(_left, "sub"), partialmethod(_right, "sub")
    __mul__, __rmul__ = partialmethod(_left, "mul"), partialmethod(_right, "mul")
    __truediv__, __rtruediv__ = partialmethod(_left, "div"), partialmethod(_right, "div")

    def __neg__(self) -> "Units":
        return self.then("mul", -1, self)

    def __pos__(self) -> "Units":
        return self

    def _has_no_value(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a gate has no one value to test or convert")

    __bool__ = __float__ = __array__ = _has_no_value
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _has_no_value


Gates = Sequence[Units]
Value = TypeVar("Value")


def sigmoid(value: Value) -> Value:
    """From 0 to 1: how far a gate is open."""
    return _activate("sigmoid", value)


def tanh(value: Value) -> Value:
    """From -1 to 1."""
    return _activate("tanh", value)


def relu(value: Value) -> Value:
    """0 in place of what is negative."""
    return _activate("relu", value)


def _activate(name: str, value: Value) -> Value:
    if isinstance(value, Units):
        return cast(Value, value.then(name, value))
    return cast(Value, ON_NUMBERS[name](value))


def cell(gates: int, biases: int = 1) -> Callable[[Callable[..., object]], Cell]:
    """Make a cell of a function `(x, r, h, ...)` that returns the next state.

    `x` and `r` have `gates` entries each. `biases=2` gives `r` a bias too, and `biases=0` none.
    """
    if not all(isinstance(count, int) for count in (gates, biases)) or not 0 < gates <= MOST_GATES:
        raise CharRNNError(f"@cell needs from 1 to {MOST_GATES} gates, as in @cell(gates=4).")

    def decorate(function: Callable[..., object]) -> Cell:
        try:
            return _trace(function, gates, biases)
        except Exception as error:  # whatever the user's function does wrong
            raise CharRNNError(f"{_where(function, error)}: {error}.\n{_ALLOWED}") from error

    return decorate


def _trace(function: Callable[..., object], gates: int, biases: int) -> Cell:
    parameters = inspect.signature(function).parameters.values()
    parts = sum(each.default is each.empty for each in parameters) - 2
    if parts < 1:
        raise TypeError("it must take x, r and h")
    noted: dict[Operation, int] = {}

    def symbols(name: str, count: int) -> list[Units]:
        return [Units(noted, Operation(name, (), float(index))) for index in range(count)]

    result = function(symbols("x", gates), symbols("r", gates), *symbols("state", parts))
    state = result if isinstance(result, tuple | list) else [result]
    outputs = [part.place for part in state if isinstance(part, Units) and part.noted is noted]
    if not len(outputs) == len(state) == parts:
        raise TypeError(f"it takes {parts} part(s) of state, and must compute and return as many")
    name = function.__name__ if function.__name__.isidentifier() else "cell"
    return Cell(name, gates, biases, *_needed(list(noted), outputs))


def _needed(
    noted: list[Operation], outputs: list[int]
) -> tuple[tuple[Operation, ...], tuple[int, ...]]:
    """Only what the outputs need, in an order that doesn't depend on the order of the lines."""
    kept: dict[int, tuple[int, Operation]] = {}  # by the old place: the new one, and the operation

    def keep(place: int) -> int:
        if place not in kept:
            sources = tuple(map(keep, noted[place].sources))
            kept[place] = len(kept), noted[place]._replace(sources=sources)
        return kept[place][0]

    places = tuple(map(keep, outputs))
    return tuple(operation for _, operation in kept.values()), places


def _where(function: Callable[..., object], error: Exception) -> str:
    """The line of the function's file that raised the error, or else the function's first."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return f"Can't make a cell of {function!r}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == code.co_filename]
    line = f"{own[-1].lineno}, `{own[-1].line}`" if own else code.co_firstlineno
    return f"Can't make a cell of {code.co_name} ({code.co_filename}, line {line})"
