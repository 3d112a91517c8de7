"""A cell as a Keras layer, which runs it through time."""

import keras
from keras import KerasTensor as Tensor
from keras import ops

from charrnn.architecture import layer_shapes
from charrnn.cells import Cell
from charrnn.network.dropout import NO_DROPOUT, Dropout
from charrnn.network.shortcuts import Fused

_ON_TENSORS = {"sigmoid": ops.sigmoid, "tanh": ops.tanh, "relu": ops.relu}


def recurrent_layer(cell: Cell, width: int) -> "RNN":
    """`outputs, state = layer(inputs, state)`: [B, T, any] to [B, T, H]; state is [parts, B, H]."""
    common = {"return_sequences": True, "return_state": True}
    # Keras's own layers bring cuDNN, and serve wherever a cell has just their equations.
    if own := {"lstm": LSTM, "gru": GRU, "rnn": SimpleRNN}.get(cell.standard or ""):
        layer = own(width, recurrent_initializer="glorot_uniform", **common)
    else:
        layer = RNN(TracedCell(cell, width), **common)
    layer.equations = cell
    return layer


class TracedCell(keras.layers.Layer):
    """One time step of any cell."""

    def __init__(self, equations: Cell, width: int) -> None:
        super().__init__()
        self.equations, self.output_size = equations, width
        self.state_size = [width] * equations.state_parts

    def build(self, input_shape: tuple[int, ...]) -> None:
        for name, shape in layer_shapes(self.equations, input_shape[-1], self.output_size).items():
            initializer = "zeros" if name == "bias" else "glorot_uniform"
            setattr(self, name, self.add_weight(shape=shape, initializer=initializer, name=name))

    def call(self, inputs: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        cell, products = self.equations, [ops.matmul(inputs, self.kernel)]
        if cell.reads("r"):
            products.append(ops.matmul(states[0], self.recurrent_kernel))
        for index in range(cell.biases):
            products[index] += ops.reshape(self.bias, (cell.biases, -1))[index]
        x, r = (ops.split(each, cell.gates, axis=-1) for each in (products[0], products[-1]))
        state = cell.apply(_ON_TENSORS, x, r, states)
        return state[0], list(state)


class RNN(keras.layers.RNN):
    """Keras's loop over time, with the state as one tensor, our dropout, and the fused kernel."""

    equations: Cell
    fused: Fused | None = None

    def call(
        self, sequences: Tensor, initial_state: Tensor, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        weights = {variable.name: variable.value for variable in self.cell.weights}
        swapped = []
        if self.equations.reads("r") and dropout.weight_rate:
            weights["recurrent_kernel"] = dropout.weights(weights["recurrent_kernel"])
            swapped = [(self.cell.recurrent_kernel, weights["recurrent_kernel"])]
        if self.fused:
            return self.fused.layer(self.equations, sequences, initial_state, weights)
        # Keras's own `recurrent_dropout` would silently leave cuDNN; swapping a weight doesn't.
        with keras.StatelessScope(swapped):
            parts = ops.unstack(initial_state, self.equations.state_parts)
            outputs, *parts = super().call(sequences, parts)
        return outputs, ops.stack(parts)


class LSTM(RNN, keras.layers.LSTM):
    pass


class GRU(RNN, keras.layers.GRU):
    pass


class SimpleRNN(RNN, keras.layers.SimpleRNN):
    pass
