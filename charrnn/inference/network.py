"""The network's forward pass in NumPy: the same numbers as the Keras model, with no TensorFlow."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Ints, Weights, aligned
from charrnn.inference.cells import CELLS, GATE_SCALES

_exp_may_overflow = np.errstate(over="ignore", under="ignore")


class _Layer(NamedTuple):
    kernel: Floats
    recurrent_kernel: Floats
    bias: Floats
    recurrent_bias: Floats | None
    skips: bool


class Network:
    """All ways to run it update the caller's state, [layers, parts, B, H], in place."""

    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        self.architecture = architecture
        self._cell = CELLS[architecture.model]
        self._layers = [self._layer(weights, depth) for depth in range(architecture.num_layers)]
        self._head, self._head_bias = weights["head.kernel"], weights["head.bias"][None]
        # The first layer's input is one of only V vectors, so its products are a table: [V, G].
        self._first_products = weights["embedding"] @ self._layers[0].kernel + self._layers[0].bias

    def zero_state(self, rows: int) -> Floats:
        return np.zeros(self.architecture.state_shape(rows), np.float32)

    def stepper(self, state: Floats) -> Callable[[Ints], Floats]:
        """A function that reads one character in each row, ids [B], and returns logits [B, V]."""
        first, *others = (self._bind(*pair) for pair in zip(self._layers, state, strict=True))
        later = list(zip(self._layers[1:], others, strict=True))
        products = aligned(state.shape[2], self._first_products.shape[1])

        @_exp_may_overflow
        def step(ids: Ints) -> Floats:
            x = first(self._first_products.take(ids, 0, products, "clip"))
            for layer, advance in later:
                h = advance(np.add(x.dot(layer.kernel, products), layer.bias, products))
                x = x + h if layer.skips else h
            return x.dot(self._head) + self._head_bias

        return step

    def step(self, ids: Ints, state: Floats) -> Floats:
        return self.stepper(state)(ids)

    @_exp_may_overflow
    def read(self, ids: Ints, state: Floats) -> Floats:
        """Read ids [B, T] and return logits [B, T, V]. Going a layer at a time leaves only the
        recurrent product in the loop."""
        rows, steps = ids.shape
        x = np.zeros((steps * rows, self.architecture.rnn_size), np.float32)  # time-major
        for depth, layer in enumerate(self._layers):
            products = x @ layer.kernel + layer.bias if depth else self._first_products[ids.T]
            outputs, advance = np.empty_like(x), self._bind(layer, state[depth])
            by_step = products.reshape(steps, rows, -1), outputs.reshape(steps, rows, -1)
            for product, output in zip(*by_step, strict=True):
                output[...] = advance(product)
            x = x + outputs if layer.skips else outputs
        return (x @ self._head + self._head_bias).reshape(steps, rows, -1).swapaxes(0, 1)

    def _bind(self, layer: _Layer, state: Floats) -> Callable[[Floats], Floats]:
        """One layer's step, from its input's product [B, G] to its output [B, H]."""
        h, kernel, bias = state[0], layer.recurrent_kernel, layer.recurrent_bias
        recurrent = aligned(len(h), kernel.shape[1])
        cell = self._cell(recurrent, state)

        def advance(product: Floats) -> Floats:
            h.dot(kernel, recurrent)
            if bias is not None:
                np.add(recurrent, bias, recurrent)
            cell(product)
            return h

        return advance

    def _layer(self, weights: Weights, depth: int) -> _Layer:
        sizes, name = self.architecture, f"layer{depth}."
        scale = np.repeat(GATE_SCALES[sizes.model], sizes.rnn_size).astype(np.float32)
        biases = np.atleast_2d(weights.get(name + "bias", np.float32(0)) * scale)
        return _Layer(
            np.multiply(weights[name + "kernel"], scale, aligned(sizes.rnn_size, len(scale))),
            np.multiply(
                weights[name + "recurrent_kernel"], scale, aligned(sizes.rnn_size, len(scale))
            ),
            biases[:1],
            biases[1:] if len(biases) > 1 else None,
            sizes.skips(depth),
        )


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
