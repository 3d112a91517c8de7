"""The network's forward pass in NumPy: the same numbers as the Keras model, with no TensorFlow."""

from typing import NamedTuple

import numpy as np

from charrnn.architecture import GATES, Architecture
from charrnn.arrays import Floats, Ints, Weights
from charrnn.inference.cells import CELLS, HALVED_GATES


class _Layer(NamedTuple):
    kernel: Floats
    recurrent_kernel: Floats
    bias: Floats
    recurrent_bias: Floats | None
    skips: bool


class Network:
    """Both ways to run it update the caller's state, [layers, parts, B, H], in place."""

    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        self.architecture = architecture
        self._cell = CELLS[architecture.model]
        self._layers = [self._layer(weights, depth) for depth in range(architecture.num_layers)]
        self._head, self._head_bias = weights["head.kernel"], weights["head.bias"][None]
        # The first layer's input is one of only V vectors, so its products are a table: [V, G].
        self._first_products = weights["embedding"] @ self._layers[0].kernel + self._layers[0].bias

    def zero_state(self, rows: int) -> Floats:
        return np.zeros(self.architecture.state_shape(rows), np.float32)

    def step(self, ids: Ints, state: Floats) -> Floats:
        """Read one character in each row, ids [B], and return the logits [B, V]."""
        x = self._advance(self._layers[0], self._first_products.take(ids, 0), state[0])
        for depth in range(1, len(self._layers)):
            layer = self._layers[depth]
            products = x.dot(layer.kernel)
            products += layer.bias
            h = self._advance(layer, products, state[depth])
            x = x + h if layer.skips else h
        logits = x.dot(self._head)
        logits += self._head_bias
        return logits

    def read(self, ids: Ints, state: Floats) -> Floats:
        """Read ids [B, T] and return logits [B, T, V]. Going a layer at a time leaves only the
        recurrent product in the loop."""
        rows, steps = ids.shape
        x = np.zeros((steps * rows, self.architecture.rnn_size), np.float32)  # time-major
        for depth, layer in enumerate(self._layers):
            products = x @ layer.kernel + layer.bias if depth else self._first_products[ids.T]
            outputs, layer_state = np.empty_like(x), state[depth]
            for t, product in enumerate(products.reshape(steps, rows, -1)):
                outputs[t * rows : (t + 1) * rows] = self._advance(layer, product, layer_state)
            x = x + outputs if layer.skips else outputs
        return (x @ self._head + self._head_bias).reshape(steps, rows, -1).swapaxes(0, 1)

    def _advance(self, layer: _Layer, products: Floats, state: Floats) -> Floats:
        h = state[0]
        recurrent = h.dot(layer.recurrent_kernel)
        if layer.recurrent_bias is not None:
            recurrent += layer.recurrent_bias
        self._cell(products, recurrent, state)
        return h

    def _layer(self, weights: Weights, depth: int) -> _Layer:
        sizes, name = self.architecture, f"layer{depth}."
        by_gate = [
            0.5 if gate in HALVED_GATES[sizes.model] else 1 for gate in range(GATES[sizes.model])
        ]
        scale = np.repeat(by_gate, sizes.rnn_size).astype(np.float32)
        biases = np.atleast_2d(weights.get(name + "bias", np.float32(0)) * scale)
        return _Layer(
            weights[name + "kernel"] * scale,
            weights[name + "recurrent_kernel"] * scale,
            biases[:1],
            biases[1:] if len(biases) > 1 else None,
            sizes.skips(depth),
        )


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
