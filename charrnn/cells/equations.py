"""Represents a cell as a list of operations, each of which uses the results of earlier ones."""

import hashlib
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

import numpy as np

MAX_OPERATIONS = 256
MAX_GATES = 16
MAX_STATE_PARTS = 8

ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}
_COMMUTATIVE = ("add", "mul")
ACTIVATIONS = ("sigmoid", "tanh", "relu")
INPUTS = ("x", "r", "state")
_ARITY = (
    dict.fromkeys([*INPUTS, "number"], 0)
    | dict.fromkeys(ACTIVATIONS, 1)
    | dict.fromkeys(ARITHMETIC, 2)
)

NUMPY_ACTIVATIONS: Mapping[str, Callable[..., object]] = {
    "sigmoid": lambda value: 0.5 + 0.5 * np.tanh(0.5 * value),
    "tanh": np.tanh,
    "relu": lambda value: np.maximum(value, 0),
}

# Keras, cuDNN, ONNX and older model files have their own versions of these cells. They are
# identified by a hash of their equations, so an edited cell with the same name never matches.
_STANDARD = {
    "201148d3fea5f196": "lstm",
    "a567f7b3f72f5993": "gru",
    "6e5443f88208077f": "rnn",
    "577ec3bbc9d2af28": "nas",
}

Value = TypeVar("Value")  # a number, an array, a tensor or a symbol


def sigmoid(value: Value) -> Value:
    """Return 1 / (1 + exp(-value)), which lies between 0 and 1."""
    return _activate("sigmoid", value)


def tanh(value: Value) -> Value:
    """Return the hyperbolic tangent, which lies between -1 and 1."""
    return _activate("tanh", value)


def relu(value: Value) -> Value:
    """Return max(value, 0)."""
    return _activate("relu", value)


def _activate(name: str, value: Value) -> Value:
    if record := getattr(value, "record", None):  # It is a symbol of a cell that is being traced.
        return record(name, value)
    return cast(Value, NUMPY_ACTIVATIONS[name](value))


class Operation(NamedTuple):
    name: str
    sources: tuple[int, ...] = ()  # the indices of the operands in the list
    constant: float = 0.0  # a number's value, or the index of an input's gate or state part


@dataclass(frozen=True)
class Cell:
    """The result of `@cell`. It validates itself, because it may come from an untrusted file."""

    name: str = field(compare=False)
    gates: int
    biases: int  # With 1, `x` has a bias. With 2, `r` has one too.
    operations: tuple[Operation, ...]
    outputs: tuple[int, ...]  # the indices of the operations that give the next state
    # These are the initial values of `x`'s bias, one for each gate. Only new weights use them.
    initial_biases: tuple[float, ...] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        _require(self.name.isidentifier() and len(self.name) <= 64, "its name is not one word")
        _require(1 <= self.gates <= MAX_GATES, f"gates must be from 1 to {MAX_GATES}")
        _require(self.biases in (0, 1, 2), "biases must be 0, 1 or 2")
        _require(len(self.operations) <= MAX_OPERATIONS, "it has too many operations")
        _require(
            1 <= self.state_parts <= MAX_STATE_PARTS,
            f"its state must have from 1 to {MAX_STATE_PARTS} parts",
        )
        for index, operation in enumerate(self.operations):
            _require(self._is_valid(operation, index), f"its operation {index} is malformed")
        for index in self.outputs:
            _require(0 <= index < len(self.operations), "it returns an unknown operation")
            _require(self.operations[index].name != "number", "it returns a constant")
        _require(self.reads("x"), "it never reads x")
        _require(self.biases < 2 or self.reads("r"), "it has a bias for r, which it never reads")
        if self.initial_biases is not None:
            _require(self.biases > 0, "it has initial_biases, but biases is 0")
            _require(
                len(self.initial_biases) == self.gates
                and all(map(_fits_float32, self.initial_biases)),
                f"initial_biases must have one finite number for each of its {self.gates} gate(s)",
            )

    def __repr__(self) -> str:
        return f"<cell {self.name}>"

    def __call__(self, x: Sequence[Value], r: Sequence[Value], *state: Value) -> object:
        """Act like the original function, on numbers, arrays or the symbols of another cell."""
        state = self.apply({"sigmoid": sigmoid, "tanh": tanh, "relu": relu}, x, r, state)
        return state if len(state) > 1 else state[0]

    def apply(
        self,
        functions: Mapping[str, Callable[..., object]],
        x: Sequence[Value],
        r: Sequence[Value],
        state: Sequence[Value],
    ) -> tuple[Value, ...]:
        """Return the next state."""
        values = self.evaluate(functions, x, r, state)
        return tuple(values[index] for index in self.outputs)

    def evaluate(
        self,
        functions: Mapping[str, Callable[..., object]],
        x: Sequence[Value],
        r: Sequence[Value],
        state: Sequence[Value],
        known: Mapping[int, Value] | None = None,
    ) -> list[Value]:
        """Return the result of every operation. `known` has ready results, by index.

        `functions` must have the activations. It may also replace the arithmetic and "number".
        """
        inputs = {"x": x, "r": r, "state": state}
        functions = {"number": float, **ARITHMETIC, **functions}
        values: list[Value] = []
        for index, (name, sources, constant) in enumerate(self.operations):
            if known and index in known:
                values.append(known[index])
            elif name in inputs:
                values.append(inputs[name][int(constant)])
            else:
                arguments = [values[source] for source in sources] if sources else (constant,)
                values.append(cast(Value, functions[name](*arguments)))
        return values

    @property
    def state_parts(self) -> int:
        return len(self.outputs)

    def reads(self, name: str) -> bool:
        return any(operation.name == name for operation in self.operations)

    @property
    def standard(self) -> str | None:
        """The name of the standard cell that has these equations, or None."""
        return _STANDARD.get(self.digest)

    @cached_property
    def digest(self) -> str:
        """A hash of the equations. The order of the operands of + and * makes no difference."""
        digests: list[str] = []
        for name, sources, constant in self.operations:
            operands = [digests[source] for source in sources]
            if name in _COMMUTATIVE:
                operands.sort()
            digests.append(_digest(name, operands, float(constant)))
        outputs = [digests[index] for index in self.outputs]
        return _digest(self.gates, self.biases, outputs)

    def _is_valid(self, operation: Operation, index: int) -> bool:
        name, sources, constant = operation
        if _ARITY.get(name) != len(sources):
            return False
        if name == "number":
            return _fits_float32(constant)
        if name in INPUTS:
            exists = constant in range(self.state_parts if name == "state" else self.gates)
            return exists and operation not in self.operations[:index]
        if constant != 0 or not all(0 <= source < index for source in sources):
            return False
        return any(self.operations[source].name != "number" for source in sources)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _fits_float32(number: float) -> bool:
    return abs(number) <= float(np.finfo(np.float32).max)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
