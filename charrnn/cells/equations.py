"""A cell as data: a list of operations, each on the results of earlier ones."""

import hashlib
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

import numpy as np

MOST_OPERATIONS, MOST_GATES, MOST_STATE_PARTS = 256, 16, 8

ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}
ACTIVATIONS = ("sigmoid", "tanh", "relu")
INPUTS = ("x", "r", "state")
_SOURCES = (
    dict.fromkeys([*INPUTS, "number"], 0)
    | dict.fromkeys(ACTIVATIONS, 1)
    | dict.fromkeys(ARITHMETIC, 2)
)

ON_NUMBERS: Mapping[str, Callable[..., object]] = {
    "sigmoid": lambda value: 0.5 + 0.5 * np.tanh(0.5 * value),
    "tanh": np.tanh,
    "relu": lambda value: np.maximum(value, 0),
}

# Others implement these cells too: Keras, cuDNN, ONNX and our older files. They go by a digest of
# their equations and not by name, so that an edit to builtin.py can't be mistaken for them.
_STANDARD = {
    "661bd60b273e5f6f": "lstm",
    "12314f8e1f54620d": "gru",
    "4b0a2e0c10cdc7d4": "rnn",
    "991f857ec90aadc7": "nas",
}

Value = TypeVar("Value")  # whatever a reader of the list computes with


class Operation(NamedTuple):
    name: str
    sources: tuple[int, ...] = ()  # places in the list
    constant: float = 0.0  # a number's value; for an input, which gate or part of the state


@dataclass(frozen=True)
class Cell:
    """Made by `@cell`. It checks itself, since it may come from anyone's model file."""

    name: str = field(compare=False)
    gates: int
    biases: int  # 1: `x` has one; 2: `r` has one too
    operations: tuple[Operation, ...]
    outputs: tuple[int, ...]  # the operations that are the next state

    def __post_init__(self) -> None:
        _require(self.name.isidentifier() and len(self.name) <= 64, "its name is not one word")
        _require(1 <= self.gates <= MOST_GATES, f"gates must be from 1 to {MOST_GATES}")
        _require(self.biases in (0, 1, 2), "biases must be 0, 1 or 2")
        _require(len(self.operations) <= MOST_OPERATIONS, f"it has over {MOST_OPERATIONS} steps")
        _require(
            1 <= self.state_parts <= MOST_STATE_PARTS,
            f"its state must have from 1 to {MOST_STATE_PARTS} parts",
        )
        for place, operation in enumerate(self.operations):
            _require(self._is_sound(operation, place), f"its operation {place} is malformed")
        _require(self._vary(self.outputs, len(self.operations), all), "it returns a constant")
        _require(self.reads("x"), "it never reads x")
        _require(self.biases < 2 or self.reads("r"), "it has a bias for r, which it never reads")

    def __repr__(self) -> str:
        return f"<cell {self.name}>"

    def __call__(self, x: Sequence[Value], r: Sequence[Value], *state: Value) -> object:
        """As the function that it was made from: on numbers, arrays or another cell's symbols."""
        from charrnn.cells.tracing import relu, sigmoid, tanh

        state = self.apply({"sigmoid": sigmoid, "tanh": tanh, "relu": relu}, x, r, state)
        return state if len(state) > 1 else state[0]

    def apply(
        self,
        functions: Mapping[str, Callable[..., object]],
        x: Sequence[Value],
        r: Sequence[Value],
        state: Sequence[Value],
    ) -> tuple[Value, ...]:
        """The next state."""
        values = self.evaluate(functions, x, r, state)
        return tuple(values[place] for place in self.outputs)

    def evaluate(
        self,
        functions: Mapping[str, Callable[..., object]],
        x: Sequence[Value],
        r: Sequence[Value],
        state: Sequence[Value],
        known: Mapping[int, Value] | None = None,
    ) -> list[Value]:
        """Every operation's result, unless it is `known` by its place. `functions` has the
        activations; arithmetic and numbers are Python's, unless it has those too."""
        inputs = {"x": x, "r": r, "state": state}
        functions = {"number": float, **ARITHMETIC, **functions}
        values: list[Value] = []
        for place, (name, sources, constant) in enumerate(self.operations):
            if known and place in known:
                values.append(known[place])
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

    @cached_property
    def standard(self) -> str | None:
        """The name of the standard cell that has just these equations, if one does."""
        rows = [
            (name, list(sources), float(constant)) for name, sources, constant in self.operations
        ]
        text = repr((self.gates, self.biases, rows, list(self.outputs)))
        return _STANDARD.get(hashlib.sha256(text.encode()).hexdigest()[:16])

    def _is_sound(self, operation: Operation, place: int) -> bool:
        name, sources, constant = operation
        if _SOURCES.get(name) != len(sources):
            return False
        if name == "number":
            return abs(constant) <= float(np.finfo(np.float32).max)
        if name in INPUTS:
            exists = constant in range(self.state_parts if name == "state" else self.gates)
            return exists and operation not in self.operations[:place]
        return constant == 0 and self._vary(sources, place, any)

    def _vary(self, places: Sequence[int], before: int, how_many: Callable[..., bool]) -> bool:
        """Whether `places` all come before, and any or all of them are more than a number."""
        return all(0 <= place < before for place in places) and how_many(
            self.operations[place].name != "number" for place in places
        )


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)
