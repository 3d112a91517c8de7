"""One time step of any cell, as a list of NumPy calls.

For one row the time goes into calling NumPy and not into arithmetic. So every call is bound to its
arrays once, ahead of the steps, and all the plain gates share one tanh.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from charrnn.arrays import Floats
from charrnn.cells import Cell

Call = Callable[[], object]

_UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "tanh": np.tanh}


def cell_calls(cell: Cell, x: Floats, r: Floats, state: Floats) -> list[Call]:
    """They read the products `x` and `r` [B, G], and update the state [parts, B, H]."""
    calls: list[Call] = []

    def emit(ufunc: np.ufunc, *sources: Floats) -> Floats:
        result = np.empty(np.broadcast_shapes(*(each.shape for each in sources)), np.float32)
        calls.append(partial(ufunc, *sources, out=result))
        return result

    def squash(values: Floats, scale: Floats) -> Floats:
        """tanh where the scale is 1, and where it is a half, sigmoid."""
        squashed = emit(np.tanh, emit(np.multiply, values, scale))
        return emit(np.add, emit(np.multiply, squashed, scale), np.asarray(1 - scale))

    def by_gate(products: Floats) -> list[Floats]:
        return np.split(products, cell.gates, axis=1)

    known: dict[int, Floats] = {}
    if plain := _plain_gates(cell):
        scales = np.ones((cell.gates, state.shape[2]), np.float32)
        scales[[gate for gate, at in plain.items() if cell.operations[at].name == "sigmoid"]] = 0.5
        gates = by_gate(squash(emit(np.add, x, r), scales.reshape(1, -1)))
        known = {at: gates[gate] for gate, at in plain.items()}
        known |= dict.fromkeys(_unneeded(cell, set(known)), x)

    number = partial(np.array, dtype=np.float32)
    functions: dict[str, Callable[..., Floats]] = {
        **{name: partial(emit, ufunc) for name, ufunc in _UFUNCS.items()},
        "sigmoid": lambda values: squash(values, number(0.5)),
        "relu": lambda values: emit(np.maximum, values, number(0)),
        "number": number,
    }
    values = cell.evaluate(functions, by_gate(x), by_gate(r), list(state), known)
    # A part that only moves, as in `return new, h`, is copied out before its place is written.
    results = [
        emit(np.positive, values[at]) if cell.operations[at].name == "state" else values[at]
        for at in cell.outputs
    ]
    return calls + [partial(np.copyto, *pair) for pair in zip(state, results, strict=True)]


def _plain_gates(cell: Cell) -> dict[int, int]:
    """For each gate k that has one, the place of its sigmoid(x[k] + r[k]) or tanh(x[k] + r[k])."""
    found, operations = {}, cell.operations
    for place, (name, sources, _) in enumerate(operations):
        if name in ("sigmoid", "tanh") and (total := operations[sources[0]]).name == "add":
            a, b = (operations[source] for source in total.sources)
            if {a.name, b.name} == {"x", "r"} and a.constant == b.constant:
                found[int(a.constant)] = place
    return found


def _unneeded(cell: Cell, known: set[int]) -> set[int]:
    needed = set(cell.outputs)
    for place in reversed(range(len(cell.operations))):
        if place in needed - known:
            needed.update(cell.operations[place].sources)
    return set(range(len(cell.operations))) - needed - known
