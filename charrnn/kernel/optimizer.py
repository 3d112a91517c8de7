"""Clipping, weight decay and the update of Muon or Adam, in as few passes over memory as possible.

On other devices, backends/optimizers.py and backends/torch_optimizer.py follow the same rules.
"""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Floats, Weights, aligned
from charrnn.kernel.codegen import Array, Code, Value
from charrnn.kernel.compiler import Compiled, host_cpu
from charrnn.kernel.newton_schulz import orthogonalizer
from charrnn.kernel.products import Products

MOMENTUM = 0.9  # This is Muon's momentum and Adam's first beta.
MUON_RMS = 0.2  # Muon's update is scaled to about the size of Adam's, so one rate suits both.
FIRST_REFRESHES = 4  # The momentum changes quickly in the first steps.
_NORM_FLOATS = 300_000  # in one job

Shard = tuple[slice, slice]


class Rule(NamedTuple):
    beta_2: float
    epsilon: float
    weight_decay: float
    grad_clip: float
    muon_interval: int

    def empty_state(
        self, shapes: dict[str, tuple[int, ...]], matrices: Collection[str]
    ) -> dict[str, np.ndarray]:
        state: dict[str, np.ndarray] = {"iterations": np.zeros((), np.int64)}
        for name, shape in shapes.items():
            slots = {"momentum": shape}
            if name not in matrices:
                slots["velocity"] = shape
            elif self.muon_interval > 1:
                slots |= {"orthogonalizer": (min(shape), min(shape)), "update_norm": ()}
            state |= {f"{name}.{slot}": np.zeros(slots[slot], np.float32) for slot in slots}
        return state

    def adam_rate(self, rate: float, step: int) -> float:
        """Correct for the moments' start at zero. `step` counts from 0."""
        return rate * math.sqrt(1 - self.beta_2 ** (step + 1)) / (1 - MOMENTUM ** (step + 1))

    def refreshes(self, step: int) -> bool:
        """Whether Muon computes its orthogonalizers afresh."""
        return step < FIRST_REFRESHES or step % self.muon_interval == 0


class FusedOptimizer:
    """Updates the weights named in `matrices` with Muon, and the others with Adam."""

    def __init__(
        self,
        shapes: dict[str, tuple[int, ...]],
        matrices: Collection[str],
        rule: Rule,
        products: Products,
    ) -> None:
        self._matrices, self._rule, self._products = matrices, rule, products
        # A weight gets its share of the threads. Muon's shards cut across the longer axis.
        self._shards: list[tuple[str, Shard]] = []
        total = sum(map(math.prod, shapes.values()))
        for name in sorted(shapes, key=lambda name: name not in matrices):
            shape, size = shapes[name], math.prod(shapes[name])
            parts = products.threads.split(
                max(shape) if name in matrices else size, 64, size / total
            )
            is_tall = name in matrices and shape[0] > shape[1]
            self._shards += [
                (name, np.s_[part, :] if is_tall else np.s_[:, part]) for part in parts
            ]
        self.state = rule.empty_state(shapes, matrices)

    def update(self, weights: Weights, gradients: Weights, rate: float) -> float:
        """Update the weights in place, and return the gradient's norm."""
        rule, threads, state = self._rule, self._products.threads, self.state
        product = self._products.matmul.product

        def part(array: Floats, name: str, shard: Shard) -> Floats:
            if not array.flags.c_contiguous:  # `reshape` would copy it.
                raise TypeError("The optimizer can't use an array that is not contiguous.")
            return (array if name in self._matrices else array.reshape(1, -1))[shard]

        flat = [gradient.reshape(-1) for gradient in gradients.values()]
        pieces = [g[i : i + _NORM_FLOATS] for g in flat for i in range(0, g.size, _NORM_FLOATS)]
        norm = math.hypot(*threads.map(_norm, pieces))
        clipping = rule.grad_clip / max(norm, rule.grad_clip) if math.isfinite(norm) else math.nan
        decay, step = 1 - rate * rule.weight_decay, int(state["iterations"])
        adam_rate, is_due = rule.adam_rate(rate, step), rule.refreshes(step)
        stale = [name for name in self._matrices if is_due or not state[f"{name}.update_norm"]]
        fresh = threads.map(lambda name: self._refresh(name, gradients[name], clipping), stale)
        matrices = {name: state.get(f"{name}.orthogonalizer") for name in self._matrices}
        matrices |= dict(zip(stale, fresh, strict=True))

        def begin(job: tuple[str, Shard]) -> tuple[Floats, float] | None:
            """Finish a shard of Adam's, or return the change of one of Muon's and its norm."""
            name = job[0]
            momentum, gradient = part(state[f"{name}.momentum"], *job), part(gradients[name], *job)
            if (matrix := matrices.get(name)) is None:
                own = [part(weights[name], *job), momentum, part(state[f"{name}.velocity"], *job)]
                scalars = [clipping, decay, adam_rate, 1 - rule.beta_2, rule.epsilon]
                _elementwise(_adam, own, [*own, gradient], scalars)
                return None
            ahead = aligned(*gradient.shape)
            _elementwise(_nesterov, [momentum, ahead], [momentum, gradient], [clipping])
            is_tall = len(weights[name]) > weights[name].shape[1]
            change = product(*((ahead, matrix.T) if is_tall else (matrix, ahead)))
            return change, _norm(change)

        begun = zip(self._shards, threads.map(begin, self._shards), strict=True)
        changes, scales = [(job, *result) for job, result in begun if result], {}
        # A reused matrix gives an update of the size that it gave first.
        for name in self._matrices:
            size = math.hypot(*(own for job, _, own in changes if job[0] == name))
            target = state.get(f"{name}.update_norm", np.zeros(()))
            if name in stale:
                target[...] = size
            scales[name] = rate * muon_scale(weights[name].shape) * float(target) / (size + 1e-12)

        def finish(item: tuple[tuple[str, Shard], Floats, float]) -> None:
            (name, shard), change, _ = item
            weight = weights[name][shard]
            _elementwise(_subtract, [weight], [weight, change], [decay, scales[name]])

        threads.map(finish, changes)
        state["iterations"] += 1
        return norm

    def _refresh(self, name: str, gradient: Floats, clipping: float) -> Floats:
        """Return the matrix that orthogonalises the momentum which this step will have."""
        momentum, ahead = self.state[f"{name}.momentum"], aligned(*gradient.shape)
        _elementwise(_nesterov, [ahead, ahead], [momentum, gradient], [clipping])
        gram = ahead.T @ ahead if len(ahead) > ahead.shape[1] else ahead @ ahead.T
        matrix = self.state.get(f"{name}.orthogonalizer", gram)
        matrix[...] = orthogonalizer(gram, gram.trace() ** 0.5, np.eye(len(gram), dtype=np.float32))
        return matrix


def muon_scale(shape: Sequence[int]) -> float:
    return MUON_RMS * math.sqrt(max(shape))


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


def precompile() -> None:
    for signature in (_nesterov, 2, 2, 1), (_subtract, 1, 2, 2), (_adam, 3, 4, 5):
        _compiled(*signature)


def _elementwise(
    formula: Formula, outputs: list[Floats], inputs: list[Floats], scalars: list[float]
) -> None:
    """Compute outputs = formula(*inputs, *scalars) for matrices of one shape."""
    function = _compiled(formula, len(outputs), len(inputs), len(scalars))
    function(np.array(scalars, np.float32), *outputs, *inputs)


@cache
def _compiled(formula: Formula, outputs: int, inputs: int, scalars: int) -> Compiled:
    width = host_cpu().tile.lanes

    def emit(code: Code, numbers: Array, *arrays: Array) -> None:
        constants = {n: [numbers.broadcast(i, n) for i in range(scalars)] for n in (width, 1)}
        for row in code.range(0, arrays[0].shape[0]):
            for index, lanes in code.vectors(arrays[0].shape[1], width):
                values = [array[row].load(index, lanes) for array in arrays[outputs:]]
                for array, result in zip(arrays, formula(*values, *constants[lanes]), strict=False):
                    array[row].store(index, result)

    return Compiled(emit, [1] + [2] * (outputs + inputs), host_cpu())
