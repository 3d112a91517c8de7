"""The network: characters -> embedding -> recurrent layers -> logits for the next character.

Shapes: B rows in a batch, T characters in a row, H units in a layer, V characters known.
"""

from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf
from keras import ops

from charrnn.architecture import Architecture
from charrnn.arrays import Weights
from charrnn.network.dropout import Dropout
from charrnn.network.nas import NASCell

if TYPE_CHECKING:
    from charrnn.network.fused.ops import FusedKernel


class Model(keras.Model):
    """`logits, state = model(ids, state)`, for ids [B, T] and logits [B, T, V].

    `args` is any object with `model`, `rnn_size`, `num_layers` and `vocab_size`. The state is
    [layers, parts, B, H], where the parts are h, and c if the cell has one; leave it out to
    start from zero. With `training=False` the weights are frozen.
    """

    def __init__(self, args: Any, training: bool = True, *, dtype: str = "float32") -> None:
        super().__init__(name="charrnn", dtype=dtype)
        self.architecture = sizes = Architecture.of(args)
        self.fused: FusedKernel | None = None
        # Far larger than Keras's default, so that the gates tell characters apart from the start.
        unit_normal = keras.initializers.RandomNormal(stddev=1.0)
        self.embedding = keras.layers.Embedding(
            sizes.vocab_size, sizes.rnn_size, unit_normal, dtype=dtype, name="embedding"
        )
        self.stack = [_recurrent_layer(sizes, dtype) for _ in range(sizes.num_layers)]
        self.head = keras.layers.Dense(sizes.vocab_size, dtype=dtype, name="head")
        for layer in [self.embedding, *self.stack, self.head]:
            layer.build((None, None, sizes.rnn_size))
        self.built, self.trainable = True, training

    def zero_state(self, batch_size: int) -> tf.Tensor:
        return ops.zeros(self.architecture.state_shape(batch_size), self.compute_dtype)

    def call(self, ids: tf.Tensor, state: tf.Tensor | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        if state is None:
            state = self.zero_state(ops.shape(ids)[0])
        features, state = self._features(ids, state, Dropout())
        return self._logits(features), state

    def mean_loss(
        self, ids: tf.Tensor, targets: tf.Tensor, state: tf.Tensor, dropout: Dropout
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean of -log p(target), in nats, and the next state."""
        features, state = self._features(ids, state, dropout)
        if self.fused:
            return self.fused.mean_loss(features, self.head.weights, targets), state
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, self._logits(features))
        return ops.mean(losses), state

    def _features(
        self, ids: tf.Tensor, state: tf.Tensor, dropout: Dropout
    ) -> tuple[tf.Tensor, tf.Tensor]:
        x = dropout.activations(self.embedding(ids), dropout.embedding_rate)  # [B, T, H]
        next_states = []
        for depth, layer_state in enumerate(ops.unstack(state, len(self.stack))):
            inputs = dropout.activations(x, dropout.input_rate)
            is_lookup = depth == 0 and not (dropout.embedding_rate or dropout.input_rate)
            outputs, layer_state = self._run_layer(
                self.stack[depth], inputs, layer_state, dropout, ids if is_lookup else None
            )
            outputs = dropout.activations(outputs, dropout.output_rate)
            x = x + outputs if self.architecture.skips(depth) else outputs
            next_states.append(layer_state)
        return x, ops.stack(next_states)

    def _logits(self, features: tf.Tensor) -> tf.Tensor:
        return ops.cast(self.head(features), "float32")  # a softmax needs full precision

    def _run_layer(
        self, layer: Any, inputs: tf.Tensor, state: tf.Tensor, dropout: Dropout, ids: Any
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`ids` is given when `inputs` are just their embeddings, which allows a shortcut."""
        weights = [variable.value for variable in layer.weights]
        if dropout.weight_rate:
            weights[1] = dropout.weights(weights[1])
        if self.fused:
            if ids is not None and self.fused.gains_from_lookup(self.embedding.input_dim, ids):
                table = tf.convert_to_tensor(self.embedding.embeddings)
                return self.fused.layer(table, state, weights, ids)
            return self.fused.layer(inputs, state, weights)

        parts = ops.unstack(state, self.architecture.state_parts)
        # Keras's own `recurrent_dropout` would silently leave cuDNN; swapping a weight doesn't.
        swapped = [(layer.cell.recurrent_kernel, weights[1])] if dropout.weight_rate else []
        with keras.StatelessScope(swapped):
            outputs, *parts = layer(inputs, parts)
        return outputs, ops.stack(parts)

    def named_weights(self) -> Weights:
        return dict(zip(self.architecture.weight_shapes(), self.get_weights(), strict=True))

    def set_named_weights(self, weights: Weights) -> None:
        self.set_weights([weights[name] for name in self.architecture.weight_shapes()])


def _recurrent_layer(sizes: Architecture, dtype: str) -> keras.layers.RNN:
    common = {"return_sequences": True, "return_state": True, "dtype": dtype}
    if sizes.model == "nas":
        return keras.layers.RNN(NASCell(sizes.rnn_size, dtype=dtype), **common)
    layers = {"lstm": keras.layers.LSTM, "gru": keras.layers.GRU, "rnn": keras.layers.SimpleRNN}
    return layers[sizes.model](sizes.rnn_size, recurrent_initializer="glorot_uniform", **common)
