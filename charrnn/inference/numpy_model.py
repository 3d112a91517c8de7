"""The interface of a network for inference, and the forward pass of model.py in NumPy.

In shapes, B is the batch size, T the number of time steps, V the size of the vocabulary, H the
hidden size, and G the number of gates times H.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Ints, Weights, aligned
from charrnn.cells import Cell
from charrnn.errors import CharRNNError

StepFn = Callable[[Ints], Floats]
Call = Callable[[], object]  # This is an operation that is already bound to its arrays.

# Compiling pays off after about this many layer steps, or after this many multiplications.
_MIN_STEPS_TO_COMPILE, _MIN_MULTIPLIES_TO_COMPILE = 30_000, 1.2e10
_MAX_PARAMETERS_FOR_ONE_CORE = 2_000_000

_UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "tanh": np.tanh}


class Network(ABC):
    """Every forward pass updates the caller's state, [layers, parts, B, H], in place."""

    vocab_size: int

    @abstractmethod
    def zero_state(self, batch_size: int) -> Floats: ...

    @abstractmethod
    def forward(self, ids: Ints, state: Floats) -> Floats:
        """Return the logits [B, T, V] for the ids [B, T]."""

    def step_fn(self, state: Floats) -> StepFn:
        """Return a function from ids [B] to logits [B, V]. Each call may overwrite the logits that
        the call before it returned."""
        return lambda ids: self.forward(ids[:, None], state)[:, 0]

    def step(self, ids: Ints, state: Floats) -> Floats:
        return self.step_fn(state)(ids)

    def select_backend(self, batch_size: int, steps: int, *, generating: bool = False) -> "Network":
        """Return the implementation of this network that finishes a job of this size first."""
        return self

    def probe(self) -> Floats:
        """Return the logits for a fixed input. They serve as the network's fingerprint."""
        ids = (np.arange(32) * 7 % min(self.vocab_size, 30))[None]
        return self.forward(ids, self.zero_state(1))[0, :, :64]


def finite_logits(forward: Callable[..., Floats], *inputs: Ints | Floats) -> Floats:
    """Run a forward pass, and refuse an overflow, which would make text and scores meaningless."""
    with np.errstate(all="ignore"):
        logits = forward(*inputs)
    # Only the largest logit is checked, because a network may forbid tokens with -inf.
    if not (np.abs(logits.max(axis=-1)) < 1e30).all():
        raise CharRNNError(
            "The network overflowed: its logits are huge or NaN. Use an earlier checkpoint, or "
            "train with a lower --learning_rate or a cell whose state is bounded."
        )
    return logits


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def token_log_probs(logits: Floats, ids: Ints) -> Floats:
    """Return log_softmax(logits) at the given ids, without computing it for the other tokens."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    chosen = shifted.reshape(ids.size, -1)[np.arange(ids.size), ids.ravel()].reshape(ids.shape)
    return chosen - np.log(np.exp(shifted, out=shifted).sum(axis=-1))


class Layer(NamedTuple):
    kernel: Floats  # [H, G]
    recurrent_kernel: Floats  # [H, G], or [0, G] if the cell does not use r
    bias: Floats  # [2, G]. The first row is for x and the second for r.
    has_skip: bool


class NumpyNetwork(Network):
    """As in a cell's equations, x is a layer's input times `kernel`, and r is its hidden state
    times `recurrent_kernel`."""

    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        self.architecture, self.vocab_size = architecture, architecture.vocab_size
        self.layers = [self._layer(weights, depth) for depth in range(architecture.num_layers)]
        self.head = _aligned_copy(weights["head.kernel"])
        self.head_bias = _aligned_copy(weights["head.bias"])
        # The first layer has only V possible inputs, so its x is a lookup table [V, G].
        first = self.layers[0]
        self.input_table = _aligned_copy(weights["embedding"] @ first.kernel + first.bias[0])

    def zero_state(self, batch_size: int) -> Floats:
        return np.zeros(self.architecture.state_shape(batch_size), np.float32)

    def forward(self, ids: Ints, state: Floats) -> Floats:
        """Run one layer at a time, so that only the recurrent matmul is in the loop over time."""
        (batch_size, steps), width = ids.shape, self.architecture.rnn_size
        inputs = aligned(steps, batch_size, width)
        x = aligned(batch_size, self.input_table.shape[1])
        for depth, (layer, layer_state) in enumerate(zip(self.layers, state, strict=True)):
            if depth:
                all_x = inputs.reshape(-1, width) @ layer.kernel + layer.bias[0]
            else:
                all_x = self.input_table[ids.T]
            calls, outputs = self._layer_calls(layer, x, layer_state), np.empty_like(inputs)
            for step_x, output in zip(all_x.reshape(steps, batch_size, -1), outputs, strict=True):
                x[...] = step_x
                for call in calls:
                    call()
                output[...] = layer_state[0]
            inputs = inputs + outputs if layer.has_skip else outputs
        logits = inputs.reshape(-1, width) @ self.head + self.head_bias
        return logits.reshape(steps, batch_size, -1).swapaxes(0, 1)

    def step_fn(self, state: Floats) -> StepFn:
        """For a single row, the overhead of NumPy calls costs more than the arithmetic. So every
        call is bound to its arrays once, and a step only runs through the list."""
        batch_size = state.shape[2]
        x = aligned(batch_size, self.input_table.shape[1])
        logits = aligned(batch_size, self.vocab_size)
        calls: list[Call] = []
        inputs = state[0, 0]
        for depth, (layer, layer_state) in enumerate(zip(self.layers, state, strict=True)):
            if depth:
                bias = layer.bias[0] if self.architecture.cell.biases else None
                calls += _linear_calls(inputs, layer.kernel, bias, out=x)
            calls += self._layer_calls(layer, x, layer_state)
            outputs = layer_state[0]
            if layer.has_skip:
                outputs = np.empty_like(inputs)
                calls.append(partial(np.add, inputs, layer_state[0], outputs))
            inputs = outputs
        calls += _linear_calls(inputs, self.head, self.head_bias, out=logits)

        def step(ids: Ints) -> Floats:
            self.input_table.take(ids, 0, x, "clip")
            for call in calls:
                call()
            return logits

        return step

    def select_backend(self, batch_size: int, steps: int, *, generating: bool = False) -> Network:
        parameters = self.architecture.parameters
        if generating and batch_size == 1 and parameters > _MAX_PARAMETERS_FOR_ONE_CORE:
            return self  # The compiled kernel runs one row on one core, but BLAS uses all cores.
        overhead = steps * self.architecture.num_layers / _MIN_STEPS_TO_COMPILE
        arithmetic = batch_size * steps * parameters / _MIN_MULTIPLIES_TO_COMPILE
        # llvmlite is not available on every platform.
        return self._compiled if overhead + arithmetic > 1 and find_spec("llvmlite") else self

    @cached_property
    def _compiled(self) -> Network:
        from charrnn.inference.compiled_model import CompiledNetwork  # It is slow to import.

        return CompiledNetwork(self)

    def _layer(self, weights: Weights, depth: int) -> Layer:
        kernel = weights[f"layer{depth}.kernel"]
        recurrent_kernel = weights.get(f"layer{depth}.recurrent_kernel", kernel[:0])
        bias = np.zeros((2, kernel.shape[1]), np.float32)
        bias[: self.architecture.cell.biases] = weights.get(f"layer{depth}.bias", 0)
        has_skip = self.architecture.skips(depth)
        return Layer(_aligned_copy(kernel), _aligned_copy(recurrent_kernel), bias, has_skip)

    def _layer_calls(self, layer: Layer, x: Floats, state: Floats) -> list[Call]:
        """Return the calls for one time step of one layer, given its x [B, G]."""
        cell, r = self.architecture.cell, aligned(*x.shape)
        calls: list[Call] = []
        if cell.reads("r"):
            bias = layer.bias[1] if cell.biases == 2 else None
            calls += _linear_calls(state[0], layer.recurrent_kernel, bias, out=r)
        return calls + _cell_calls(cell, x, r, state)


def _aligned_copy(weight: Floats) -> Floats:
    copy = aligned(*weight.shape)
    copy[...] = weight
    return copy


def _linear_calls(inputs: Floats, kernel: Floats, bias: Floats | None, out: Floats) -> list[Call]:
    matmul = partial(inputs.dot, kernel, out)
    return [matmul] if bias is None else [matmul, partial(np.add, out, bias[None], out)]


def _cell_calls(cell: Cell, x: Floats, r: Floats, state: Floats) -> list[Call]:
    """Return the calls that read `x` and `r` [B, G], and update the state [parts, B, H]."""
    calls: list[Call] = []

    def emit(ufunc: np.ufunc, *inputs: Floats) -> Floats:
        result = np.empty(np.broadcast_shapes(*(array.shape for array in inputs)), np.float32)
        calls.append(partial(ufunc, *inputs, out=result))
        return result

    def scaled_tanh(values: Floats, scale: Floats) -> Floats:
        """This is tanh where the scale is 1, and the sigmoid where it is 0.5."""
        tanh = emit(np.tanh, emit(np.multiply, values, scale))
        return emit(np.add, emit(np.multiply, tanh, scale), np.asarray(1 - scale))

    def split_gates(values: Floats) -> list[Floats]:
        return np.split(values, cell.gates, axis=1)

    # All standard gates share one call of tanh, to save the overhead of separate calls.
    precomputed: dict[int, Floats] = {}
    if standard_gates := _standard_gates(cell):
        scales = np.ones((cell.gates, state.shape[2]), np.float32)
        for gate, index in standard_gates.items():
            if cell.operations[index].name == "sigmoid":
                scales[gate] = 0.5
        gates = split_gates(scaled_tanh(emit(np.add, x, r), scales.reshape(1, -1)))
        precomputed = {index: gates[gate] for gate, index in standard_gates.items()}
        # A dummy value keeps the operations that only fed those gates from being evaluated.
        precomputed |= dict.fromkeys(_unused_operations(cell, set(precomputed)), x)

    number = partial(np.array, dtype=np.float32)
    functions: dict[str, Callable[..., Floats]] = {
        **{name: partial(emit, ufunc) for name, ufunc in _UFUNCS.items()},
        "sigmoid": lambda values: scaled_tanh(values, number(0.5)),
        "relu": lambda values: emit(np.maximum, values, number(0)),
        "number": number,
    }
    values = cell.evaluate(functions, split_gates(x), split_gates(r), list(state), precomputed)
    new_state = []
    for index in cell.outputs:
        # An old part of the state, as in `return new, h`, is copied before it is overwritten.
        is_old_state = cell.operations[index].name == "state"
        new_state.append(emit(np.positive, values[index]) if is_old_state else values[index])
    return calls + [partial(np.copyto, old, new) for old, new in zip(state, new_state, strict=True)]


def _standard_gates(cell: Cell) -> dict[int, int]:
    """Map gate k to the index of the operation sigmoid(x[k] + r[k]) or tanh(x[k] + r[k])."""
    gates, operations = {}, cell.operations
    for index, (name, sources, _) in enumerate(operations):
        if name in ("sigmoid", "tanh") and operations[sources[0]].name == "add":
            left, right = (operations[source] for source in operations[sources[0]].sources)
            if {left.name, right.name} == {"x", "r"} and left.constant == right.constant:
                gates[int(left.constant)] = index
    return gates


def _unused_operations(cell: Cell, precomputed: set[int]) -> set[int]:
    needed = set(cell.outputs)
    for index in reversed(range(len(cell.operations))):
        if index in needed - precomputed:
            needed.update(cell.operations[index].sources)
    return set(range(len(cell.operations))) - needed - precomputed
