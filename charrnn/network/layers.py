"""The layers of the network: dropout, the embedding, the recurrent layers, the head and the loss.

Each computes what the Keras layer of its kind computes, and can hand that to the fused kernel.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import keras
import numpy as np
from keras import KerasTensor as Tensor
from keras import ops

from charrnn.architecture import layer_shapes
from charrnn.cells import Cell
from charrnn.cells.builtin import BUILTIN
from charrnn.network.fusion import FusedOps, Lookup, Projection, get_origin, set_origin

# Keras uses cuDNN whenever it sees a GPU, even a broken one, unless a layer is built without it.
MAY_USE_CUDNN = ContextVar("may_use_cudnn", default=True)

_ACTIVATIONS = {"sigmoid": ops.sigmoid, "tanh": ops.tanh, "relu": ops.relu}


class Masks(Protocol):
    """Each call returns a new mask, with 0 for dropped values and 1 / (1 - rate) for the rest."""

    def for_activations(self, values: Tensor, rate: float) -> Tensor: ...
    def for_weights(self, matrix: Tensor, rate: float) -> Tensor: ...


@dataclass(frozen=True)
class Dropout:
    """The dropout of one training step. A rate is the fraction of values that is dropped.

    Keras's dropout layers give every replica the same mask. These masks cover the global batch and
    depend only on the seed and the step, so a run is the same on one device as on several.
    """

    masks: Masks | None = None  # Without masks, nothing is dropped.
    embedding_rate: float = 0.0
    input_rate: float = 0.0
    output_rate: float = 0.0
    weight_rate: float = 0.0

    def embedding(self, values: Tensor) -> Tensor:
        return self._drop(values, self.embedding_rate)

    def input(self, values: Tensor) -> Tensor:
        return self._drop(values, self.input_rate)

    def output(self, values: Tensor) -> Tensor:
        return self._drop(values, self.output_rate)

    def weights(self, matrix: Tensor) -> Tensor:
        """Apply DropConnect to a recurrent matrix. One mask per batch keeps fast kernels usable."""
        rate = self.weight_rate
        return matrix * self.masks.for_weights(matrix, rate) if self.masks and rate else matrix

    def _drop(self, values: Tensor, rate: float) -> Tensor:
        """Mask values [B, T, H], with a different mask at every time step."""
        return values * self.masks.for_activations(values, rate) if self.masks and rate else values


NO_DROPOUT = Dropout()


class Embedding(keras.layers.Embedding):
    """Maps ids [B, T] to learned vectors [B, T, H]."""

    fused: FusedOps | None = None

    def __init__(self, vocab_size: int, width: int, **settings: object) -> None:
        # This is far larger than Keras's default, so the gates can tell tokens apart at once.
        unit_normal = keras.initializers.RandomNormal(stddev=1.0)
        super().__init__(vocab_size, width, **{"embeddings_initializer": unit_normal} | settings)

    def call(self, ids: Tensor) -> Tensor:
        vectors = super().call(ids)
        return set_origin(vectors, Lookup(self.embeddings, ids)) if self.fused else vectors


class RNN(keras.layers.RNN):
    """Keras's loop over time, with the state in one tensor, weight dropout and the fused kernel."""

    equations: Cell
    fused: FusedOps | None = None

    def call(
        self, sequences: Tensor, initial_state: Tensor, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        weights = {variable.name: variable.value for variable in self.cell.weights}
        replaced = []
        if self.equations.reads("r") and dropout.weight_rate:
            weights["recurrent_kernel"] = dropout.weights(weights["recurrent_kernel"])
            replaced = [(self.cell.recurrent_kernel, weights["recurrent_kernel"])]
        if self.fused:
            return self.fused.layer(self.equations, sequences, initial_state, weights)
        # Keras's `recurrent_dropout` would silently turn cuDNN off. Replacing a weight does not.
        with keras.StatelessScope(replaced):
            parts = ops.unstack(initial_state, self.equations.state_parts)
            outputs, *parts = super().call(sequences, parts)
        return outputs, ops.stack(parts)


class LSTM(RNN, keras.layers.LSTM):
    pass


class GRU(RNN, keras.layers.GRU):
    pass


class SimpleRNN(RNN, keras.layers.SimpleRNN):
    pass


class TracedCell(keras.layers.Layer):
    """Computes one time step of any cell from its list of operations."""

    def __init__(self, equations: Cell, width: int) -> None:
        super().__init__()
        self.equations, self.output_size = equations, width
        self.state_size = [width] * equations.state_parts

    def build(self, input_shape: tuple[int, ...]) -> None:
        bias_initializer = partial(_initial_bias, self.equations)
        for name, shape in layer_shapes(self.equations, input_shape[-1], self.output_size).items():
            initializer = bias_initializer if name == "bias" else "glorot_uniform"
            setattr(self, name, self.add_weight(shape=shape, initializer=initializer, name=name))

    def call(self, inputs: Tensor, states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        cell = self.equations
        projections = [ops.matmul(inputs, self.kernel)]
        if cell.reads("r"):
            projections.append(ops.matmul(states[0], self.recurrent_kernel))
        for index in range(cell.biases):
            projections[index] += ops.reshape(self.bias, (cell.biases, -1))[index]
        x = ops.split(projections[0], cell.gates, axis=-1)
        r = ops.split(projections[-1], cell.gates, axis=-1)
        state = cell.apply(_ACTIVATIONS, x, r, states)
        return state[0], list(state)


def recurrent_layer(cell: Cell, width: int) -> RNN:
    """Return a layer that runs `cell` over time: `outputs, state = layer(inputs, state)`.

    The inputs are [B, T, any], the outputs are [B, T, H], and the state is [parts, B, H].
    """
    settings: dict[str, object] = {"return_sequences": True, "return_state": True}
    # A cell with the standard equations gets Keras's own layer, because that can use cuDNN.
    kind = cell.standard or ""
    keras_layers: dict[str, type] = {"lstm": LSTM, "gru": GRU, "rnn": SimpleRNN}
    if layer_class := keras_layers.get(kind):
        if cell != BUILTIN[kind]:
            # .keras files find weights by class name, and store a reordered cell under "RNN".
            layer_class = type("RNN", (layer_class,), {})
        if kind == "lstm":  # The forget bias starts at 1, unless the cell states its own biases.
            settings["unit_forget_bias"] = cell.initial_biases is None
        if kind != "rnn" and not MAY_USE_CUDNN.get():
            settings["use_cudnn"] = False
        if cell.initial_biases:
            settings["bias_initializer"] = partial(_initial_bias, cell)
        layer = layer_class(width, recurrent_initializer="glorot_uniform", **settings)
    else:
        layer = RNN(TracedCell(cell, width), **settings)
    layer.equations = cell
    return layer


def _initial_bias(cell: Cell, shape: tuple[int, ...], dtype: str | None = None) -> Tensor:
    """Start the bias of `x` at the values that the cell states, and any other bias at zero."""
    bias = np.zeros((cell.biases, cell.gates, shape[-1] // cell.gates), np.float32)
    if cell.initial_biases:
        bias[0] = np.array(cell.initial_biases)[:, None]
    return ops.convert_to_tensor(bias.reshape(shape), dtype)


class Head(keras.layers.Dense):
    """Maps features [B, T, H] to logits [B, T, V]: a score for each possible next token."""

    fused: FusedOps | None = None

    def call(self, features: Tensor) -> Tensor:
        logits = ops.cast(super().call(features), "float32")  # The softmax needs full precision.
        fused_loss = self.fused.mean_loss if self.fused else None
        if fused_loss and self.use_bias and self.activation is keras.activations.linear:
            return set_origin(logits, Projection(features, self.kernel, self.bias, fused_loss))
        return logits


def mean_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the mean of -log softmax(logits)[target] over the targets [B, T], in nats."""
    if projection := get_origin(logits, Projection):
        return projection.mean_loss(projection, targets)
    return ops.mean(ops.sparse_categorical_crossentropy(targets, logits, from_logits=True))
