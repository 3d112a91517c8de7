"""The standard network's forward pass in NumPy: the numbers of model.py, with no TensorFlow."""

from functools import cached_property, partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Ints, Weights, aligned
from charrnn.inference.network import Network, Stepper
from charrnn.inference.numpy_cell import Call, cell_calls

# Compiling takes about as long as NumPy loses in so many steps of a layer, or on so many weights.
_STEPS_WORTH_COMPILING, _WEIGHTS_WORTH_COMPILING = 30_000, 1.2e10
_WEIGHTS_FOR_ONE_CORE = 2_000_000


class Layer(NamedTuple):
    kernel: Floats  # [H, G]
    recurrent_kernel: Floats  # [H, G]; or [0, G], if the cell never reads r
    bias: Floats  # [2, G]: for x and for r
    skips: bool


class NumpyNetwork(Network):
    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        self.architecture, self.vocab_size = architecture, architecture.vocab_size
        self.layers = [self._layer(weights, depth) for depth in range(architecture.num_layers)]
        self.head, self.head_bias = _aligned(weights["head.kernel"]), _aligned(weights["head.bias"])
        # The first layer's input is one of only V vectors, so its products are a table: [V, G].
        first = self.layers[0]
        self.first_products = _aligned(weights["embedding"] @ first.kernel + first.bias[0])

    def zero_state(self, rows: int) -> Floats:
        return np.zeros(self.architecture.state_shape(rows), np.float32)

    def suited_to(self, rows: int, steps: int, *, writing: bool = False) -> Network:
        sizes = self.architecture
        if writing and rows == 1 and sizes.parameters > _WEIGHTS_FOR_ONE_CORE:
            return self  # the kernel writes one row on one core, and BLAS on all
        calls = steps * sizes.num_layers / _STEPS_WORTH_COMPILING
        arithmetic = rows * steps * sizes.parameters / _WEIGHTS_WORTH_COMPILING
        # There is no llvmlite for some computers.
        return self._compiled if calls + arithmetic > 1 and find_spec("llvmlite") else self

    def stepper(self, state: Floats) -> Stepper:
        rows, cell = state.shape[2], self.architecture.cell
        products = aligned(rows, self.first_products.shape[1])
        logits = aligned(rows, self.vocab_size)
        calls, x = list[Call](), state[0, 0]
        for depth, (layer, layer_state) in enumerate(zip(self.layers, state, strict=True)):
            if depth:
                calls += _affine(x, layer.kernel, layer.bias[0] if cell.biases else None, products)
            calls += self._layer_calls(layer, products, layer_state)
            if layer.skips:
                calls.append(partial(np.add, x, layer_state[0], x := np.empty_like(x)))
            else:
                x = layer_state[0]
        calls += _affine(x, self.head, self.head_bias, logits)

        def step(ids: Ints) -> Floats:
            self.first_products.take(ids, 0, products, "clip")
            for call in calls:
                call()
            return logits

        return step

    def read(self, ids: Ints, state: Floats) -> Floats:
        """Going a layer at a time leaves only the recurrent product inside the loop over time."""
        (rows, steps), width = ids.shape, self.architecture.rnn_size
        x, product = aligned(steps, rows, width), aligned(rows, self.first_products.shape[1])
        for depth, (layer, layer_state) in enumerate(zip(self.layers, state, strict=True)):
            if depth:
                products = x.reshape(-1, width) @ layer.kernel + layer.bias[0]
            else:
                products = self.first_products[ids.T]
            calls, outputs = self._layer_calls(layer, product, layer_state), np.empty_like(x)
            for this_step, output in zip(products.reshape(steps, rows, -1), outputs, strict=True):
                product[...] = this_step
                for call in calls:
                    call()
                output[...] = layer_state[0]
            x = x + outputs if layer.skips else outputs
        logits = x.reshape(-1, width) @ self.head + self.head_bias
        return logits.reshape(steps, rows, -1).swapaxes(0, 1)

    def _layer_calls(self, layer: Layer, products: Floats, state: Floats) -> list[Call]:
        """One step, from the input's products [B, G]."""
        cell, r = self.architecture.cell, aligned(*products.shape)
        bias = layer.bias[1] if cell.biases == 2 else None
        recurrent = _affine(state[0], layer.recurrent_kernel, bias, r) if cell.reads("r") else []
        return recurrent + cell_calls(cell, products, r, state)

    def _layer(self, weights: Weights, depth: int) -> Layer:
        kernel, biases = weights[f"layer{depth}.kernel"], self.architecture.cell.biases
        recurrent_kernel = weights.get(f"layer{depth}.recurrent_kernel", kernel[:0])
        bias = np.zeros((2, kernel.shape[1]), np.float32)
        bias[:biases] = weights.get(f"layer{depth}.bias", 0)
        skips = self.architecture.skips(depth)
        return Layer(_aligned(kernel), _aligned(recurrent_kernel), bias, skips)

    @cached_property
    def _compiled(self) -> Network:
        from charrnn.inference.compiled_network import CompiledNetwork  # slow to import

        return CompiledNetwork(self)


def _affine(inputs: Floats, kernel: Floats, bias: Floats | None, out: Floats) -> list[Call]:
    multiply = partial(inputs.dot, kernel, out)
    return [multiply] if bias is None else [multiply, partial(np.add, out, bias[None], out)]


def _aligned(weight: Floats) -> Floats:
    copy = aligned(*weight.shape)
    copy[...] = weight
    return copy
