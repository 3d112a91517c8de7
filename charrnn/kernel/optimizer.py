"""Clipping, weight decay and the update of Muon or Adam, in as few passes over memory as possible.

backends/optimizers.py has the same rules as Keras optimizers, which every other device uses.
"""

import math
from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Floats, Weights, aligned
from charrnn.kernel.codegen import Array, Code, Value
from charrnn.kernel.compiler import Compiled, host_cpu
from charrnn.kernel.newton_schulz import orthogonalizer
from charrnn.kernel.threads import Threads

MOMENTUM = 0.9  # This is Muon's momentum and Adam's first beta.
MUON_RMS = 0.2  # Muon's update is scaled to about the size of Adam's, so one rate suits both.
FIRST_REFRESHES = 4  # The momentum changes quickly in the first steps.


class Rule(NamedTuple):
    beta_2: float
    epsilon: float
    weight_decay: float
    grad_clip: float
    muon_interval: int


class FusedOptimizer:
    """Updates the weights named in `matrices` with Muon, and the others with Adam."""

    def __init__(
        self,
        shapes: dict[str, tuple[int, ...]],
        matrices: Collection[str],
        rule: Rule,
        threads: Threads,
    ) -> None:
        self._matrices, self._rule, self._threads = matrices, rule, threads
        self._largest_first = sorted(shapes, key=lambda name: -math.prod(shapes[name]))
        self.state: dict[str, np.ndarray] = {"iterations": np.zeros((), np.int64)}
        for name, shape in shapes.items():
            slots = {"momentum": shape}
            if name not in matrices:
                slots["velocity"] = shape
            elif rule.muon_interval > 1:
                slots |= {"orthogonalizer": (min(shape), min(shape)), "update_norm": ()}
            self.state |= {f"{name}.{slot}": np.zeros(slots[slot], np.float32) for slot in slots}

    def update(self, weights: Weights, gradients: Weights, rate: float, out: Weights) -> float:
        """Write the new weights to `out`, which may be `weights`. Return the gradient's norm."""
        rule, names = self._rule, self._largest_first
        norm = math.hypot(*self._threads.map(lambda name: _norm(gradients[name]), names))
        clipping = rule.grad_clip / max(norm, rule.grad_clip) if math.isfinite(norm) else math.nan
        decay, step = 1 - rate * rule.weight_decay, int(self.state["iterations"]) + 1
        adam_rate = rate * math.sqrt(1 - rule.beta_2**step) / (1 - MOMENTUM**step)

        def update(name: str) -> None:
            weight, gradient = weights[name], gradients[name]
            if name in self._matrices:
                change, scale = self._muon_change(name, gradient, clipping)
                scale *= rate * MUON_RMS * math.sqrt(max(weight.shape))
                _elementwise(_subtract, [out[name]], [weight, change], [decay, scale])
                return
            moments = [self.state[f"{name}.{slot}"] for slot in ("momentum", "velocity")]
            scalars = [clipping, decay, adam_rate, 1 - rule.beta_2, rule.epsilon]
            _elementwise(_adam, [out[name], *moments], [weight, *moments, gradient], scalars)

        self._threads.map(update, names)
        self.state["iterations"] += 1
        return norm

    def _muon_change(self, name: str, gradient: Floats, clipping: float) -> tuple[Floats, float]:
        """Return the orthogonalised momentum, and the factor that restores its norm."""
        momentum, ahead = self.state[f"{name}.momentum"], aligned(*gradient.shape)
        _elementwise(_nesterov, [momentum, ahead], [momentum, gradient], [clipping])
        is_tall, size = len(ahead) > ahead.shape[1], min(ahead.shape)
        matrix = self.state.get(f"{name}.orthogonalizer", aligned(size, size))
        target = self.state.get(f"{name}.update_norm", np.zeros(()))
        step = self.state["iterations"]
        refreshes = step < FIRST_REFRESHES or step % self._rule.muon_interval == 0 or not target
        if refreshes:
            gram = ahead.T @ ahead if is_tall else ahead @ ahead.T
            matrix[...] = orthogonalizer(gram, gram.trace() ** 0.5, np.eye(size, dtype=np.float32))
        change = ahead @ matrix.T if is_tall else matrix @ ahead
        norm = _norm(change)
        if refreshes:
            target[...] = norm
        return change, float(target) / (norm + 1e-12)


def _norm(array: Floats) -> float:
    return math.sqrt(np.vdot(array, array))


def _adam(*values: Value) -> list[Value]:
    weight, momentum, velocity, gradient, clipping, decay, rate, forgetting, epsilon = values
    gradient *= clipping
    momentum += (gradient - momentum) * (1 - MOMENTUM)
    velocity += (gradient * gradient - velocity) * forgetting
    return [weight * decay - rate * momentum / (velocity.sqrt() + epsilon), momentum, velocity]


def _nesterov(momentum: Value, gradient: Value, clipping: Value) -> list[Value]:
    gradient *= clipping
    momentum = MOMENTUM * momentum + gradient
    return [momentum, MOMENTUM * momentum + gradient]


def _subtract(weight: Value, change: Value, decay: Value, scale: Value) -> list[Value]:
    return [weight * decay - change * scale]


Formula = Callable[..., list[Value]]


def _elementwise(
    formula: Formula, outputs: list[Floats], inputs: list[Floats], scalars: list[float]
) -> None:
    """Compute outputs = formula(*inputs, *scalars) for contiguous arrays of one size."""
    if not all(array.flags.c_contiguous for array in outputs):  # `reshape` would copy it.
        raise TypeError("The optimizer can't write to an array that is not contiguous.")
    function = _compiled(formula, len(outputs), len(inputs), len(scalars))
    function(np.array(scalars, np.float32), *(array.reshape(-1) for array in outputs + inputs))


@cache
def _compiled(formula: Formula, outputs: int, inputs: int, scalars: int) -> Compiled:
    width = host_cpu().tile.lanes

    def emit(code: Code, numbers: Array, *arrays: Array) -> None:
        size = arrays[0].shape[0]
        whole = size / width * width
        for start, stop, lanes in (code.index(0), whole, width), (whole, size, 1):
            constants = [numbers.broadcast(index, lanes) for index in range(scalars)]
            for index in code.range(start, stop, lanes):
                values = [array.load(index, lanes) for array in arrays[outputs:]]
                for array, result in zip(arrays, formula(*values, *constants), strict=False):
                    array.store(index, result)

    return Compiled(emit, [1] * (1 + outputs + inputs), host_cpu())
