"""The standard network in plain NumPy. Tests compare every other implementation with this one.

In shapes, B is the batch size, T the number of time steps, V the size of the vocabulary, H the
hidden size, and G the number of gates times H.
"""

from typing import NamedTuple

import numpy as np

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Ints, Weights
from charrnn.cells.equations import NUMPY_ACTIVATIONS
from charrnn.inference.network import Network


class Layer(NamedTuple):
    kernel: Floats  # [H, G]
    recurrent_kernel: Floats  # [H, G], or [0, G] if the cell does not use r
    bias: Floats  # [2, G]. The first row is for x and the second for r.
    has_skip: bool


class NumpyNetwork(Network):
    """As in a cell's equations, x is a layer's input times `kernel`, and r is its hidden state
    times `recurrent_kernel`. Every matmul is two-dimensional, which is the fast case of BLAS."""

    compiled: Network | None = None  # fastest.py keeps the compiled form here.

    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        self.architecture, self.vocab_size = architecture, architecture.vocab_size
        self.layers = [self._layer(weights, depth) for depth in range(architecture.num_layers)]
        self.head, self.head_bias = weights["head.kernel"], weights["head.bias"]
        # The first layer has only V possible inputs, so its x is a lookup table [V, G].
        self.input_table = weights["embedding"] @ self.layers[0].kernel + self.layers[0].bias[0]

    def zero_state(self, batch_size: int) -> Floats:
        return np.zeros(self.architecture.state_shape(batch_size), np.float32)

    def forward(self, ids: Ints, state: Floats) -> Floats:
        batch_size, steps = ids.shape
        inputs = self._recur(self.layers[0], self.input_table[ids.T], state[0])  # [T * B, H]
        for layer, layer_state in zip(self.layers[1:], state[1:], strict=True):
            x = (inputs @ layer.kernel + layer.bias[0]).reshape(steps, batch_size, -1)
            outputs = self._recur(layer, x, layer_state)
            inputs = inputs + outputs if layer.has_skip else outputs
        logits = inputs @ self.head + self.head_bias
        return logits.reshape(steps, batch_size, -1).swapaxes(0, 1)

    def _recur(self, layer: Layer, x: Floats, state: Floats) -> Floats:
        """Run a layer over x [T, B, G]. Update its state [parts, B, H], and return h [T * B, H]."""
        cell, (_, batch_size, width) = self.architecture.cell, state.shape
        outputs = np.empty((len(x), batch_size, width), np.float32)
        for t in range(len(x)):
            r = state[0] @ layer.recurrent_kernel + layer.bias[1] if cell.reads("r") else x[t]
            x_gates, r_gates = (g.reshape(batch_size, -1, width).swapaxes(0, 1) for g in (x[t], r))
            new_state = cell.apply(NUMPY_ACTIVATIONS, list(x_gates), list(r_gates), list(state))
            state[...] = np.array(new_state)  # This copies, as a cell may return an old part.
            outputs[t] = state[0]
        return outputs.reshape(-1, width)

    def _layer(self, weights: Weights, depth: int) -> Layer:
        kernel = weights[f"layer{depth}.kernel"]
        recurrent_kernel = weights.get(f"layer{depth}.recurrent_kernel", kernel[:0])
        bias = np.zeros((2, kernel.shape[1]), np.float32)
        bias[: self.architecture.cell.biases] = weights.get(f"layer{depth}.bias", 0)
        return Layer(kernel, recurrent_kernel, bias, self.architecture.skips(depth))
