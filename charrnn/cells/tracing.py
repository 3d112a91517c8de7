"""Turns a cell's function into a list of operations, by calling the function on symbols."""

import inspect
import numbers
import traceback
from collections.abc import Callable, Sequence
from functools import cache, partialmethod
from typing import NoReturn

from charrnn.cells.equations import MAX_GATES, MAX_OPERATIONS, Cell, Operation
from charrnn.errors import CharRNNError

_ALLOWED = "A cell may use + - * /, numbers, and sigmoid, tanh and relu from charrnn.cells."


class Units:
    """A symbol for a vector with one number per unit. Arithmetic on it is recorded on a tape."""

    __array_ufunc__ = None  # NumPy's functions then refuse it, and NumPy's scalars defer to it.

    def __init__(self, tape: dict[Operation, int], operation: Operation) -> None:
        # An operation that is computed twice is recorded only once.
        self.tape, self.index = tape, tape.setdefault(operation, len(tape))
        if len(tape) > MAX_OPERATIONS:
            raise ValueError(f"it takes more than {MAX_OPERATIONS} operations")

    def record(self, name: str, *operands: "Units | float") -> "Units":
        return Units(self.tape, Operation(name, tuple(map(self._index_of, operands))))

    def _index_of(self, operand: object) -> int:
        if isinstance(operand, Units) and operand.tape is self.tape:
            return operand.index
        if isinstance(operand, numbers.Real):
            return Units(self.tape, Operation("number", (), float(operand))).index
        raise TypeError(f"a {type(operand).__name__} is neither a gate, the state nor a number")

    def _left(self, name: str, other: "Units | float") -> "Units":
        return self.record(name, self, other)

    def _right(self, name: str, other: float) -> "Units":
        return self.record(name, other, self)

    __add__, __radd__ = partialmethod(_left, "add"), partialmethod(_right, "add")
    __sub__, __rsub__ = partialmethod(_left, "sub"), partialmethod(_right, "sub")
    __mul__, __rmul__ = partialmethod(_left, "mul"), partialmethod(_right, "mul")
    __truediv__, __rtruediv__ = partialmethod(_left, "div"), partialmethod(_right, "div")

    def __neg__(self) -> "Units":
        return self.record("mul", -1, self)

    def __pos__(self) -> "Units":
        return self

    def _has_no_value(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a gate is a vector, so it cannot be compared or converted to one value")

    __bool__ = __float__ = __array__ = _has_no_value
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _has_no_value


Gates = Sequence[Units]


def cell(
    gates: int, biases: int = 1, initial_biases: Sequence[float] | None = None
) -> Callable[[Callable[..., object]], Cell]:
    """Make a cell from a function `(x, r, h, ...)` that returns the next state.

    `x` and `r` have `gates` entries each. With `biases=2`, `r` has a bias too, and with `biases=0`,
    neither has one. `initial_biases` gives the initial bias of `x` for each gate. By default all
    biases start at 0, except that the forget gate of the standard LSTM starts at 1.
    """
    if not all(isinstance(count, int) for count in (gates, biases)) or not 0 < gates <= MAX_GATES:
        raise CharRNNError(f"@cell needs from 1 to {MAX_GATES} gates, as in @cell(gates=4).")

    def decorate(function: Callable[..., object]) -> Cell:
        try:
            operations, outputs = _trace(function, gates)
            name = function.__name__ if function.__name__.isidentifier() else "cell"
            return Cell(name, gates, biases, operations, outputs, _as_floats(initial_biases))
        except Exception as error:  # The user's function can raise anything.
            raise CharRNNError(f"{_locate(function, error)}: {error}.\n{_ALLOWED}") from error

    return decorate


def _as_floats(biases: Sequence[float] | None) -> tuple[float, ...] | None:
    try:
        return None if biases is None else tuple(map(float, biases))
    except (TypeError, ValueError) as error:
        raise TypeError("initial_biases must be a sequence of numbers") from error


def _trace(
    function: Callable[..., object], gates: int
) -> tuple[tuple[Operation, ...], tuple[int, ...]]:
    """Return the operations and the outputs of a `Cell`."""
    parameters = inspect.signature(function).parameters.values()
    parts = sum(parameter.default is parameter.empty for parameter in parameters) - 2
    if parts < 1:
        raise TypeError("it must take x, r and h")
    tape: dict[Operation, int] = {}

    def symbols(name: str, count: int) -> list[Units]:
        return [Units(tape, Operation(name, (), float(index))) for index in range(count)]

    result = function(symbols("x", gates), symbols("r", gates), *symbols("state", parts))
    state = result if isinstance(result, tuple | list) else [result]
    outputs = [part.index for part in state if isinstance(part, Units) and part.tape is tape]
    if not len(outputs) == len(state) == parts:
        raise TypeError(f"it takes {parts} part(s) of state, and must compute and return as many")

    # A depth-first walk from the outputs drops the unused operations. It also puts the others in an
    # order that does not depend on the order of the function's lines.
    recorded = list(tape)
    operations: list[Operation] = []

    @cache
    def visit(index: int) -> int:
        sources = tuple(map(visit, recorded[index].sources))
        operations.append(recorded[index]._replace(sources=sources))
        return len(operations) - 1

    new_outputs = tuple(map(visit, outputs))
    return tuple(operations), new_outputs


def _locate(function: Callable[..., object], error: Exception) -> str:
    """Name the line of the function's file that raised the error, or else its first line."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return f"Can't make a cell of {function!r}"
    frames = traceback.extract_tb(error.__traceback__)
    own_frames = [frame for frame in frames if frame.filename == code.co_filename]
    line = (
        f"{own_frames[-1].lineno}, `{own_frames[-1].line}`" if own_frames else code.co_firstlineno
    )
    return f"Can't make a cell of {code.co_name} ({code.co_filename}, line {line})"
