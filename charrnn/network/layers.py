"""The network's two ends, and its loss. They are Keras's own, and allow for shortcuts.py."""

import keras
from keras import KerasTensor as Tensor
from keras import ops

from charrnn.network.shortcuts import Fused, Lookup, Product, note_origin, origin_of


class Embedding(keras.layers.Embedding):
    """A learnt vector for each character: ids [B, T] to [B, T, H]."""

    fused: Fused | None = None

    def __init__(self, vocab_size: int, width: int, **settings: object) -> None:
        # Far larger than Keras's default, so that the gates tell characters apart from the start.
        unit_normal = keras.initializers.RandomNormal(stddev=1.0)
        super().__init__(vocab_size, width, **{"embeddings_initializer": unit_normal} | settings)

    def call(self, ids: Tensor) -> Tensor:
        vectors = super().call(ids)
        return note_origin(vectors, Lookup(self.embeddings, ids)) if self.fused else vectors


class Head(keras.layers.Dense):
    """A score, or logit, for each character that could come next: [B, T, H] to [B, T, V]."""

    fused: Fused | None = None

    def call(self, features: Tensor) -> Tensor:
        logits = ops.cast(super().call(features), "float32")  # a softmax needs full precision
        is_plain = self.use_bias and self.activation is keras.activations.linear
        if self.fused and (mean_loss := self.fused.mean_loss) and is_plain:
            return note_origin(logits, Product(features, self.kernel, self.bias, mean_loss))
        return logits


def mean_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean of -log softmax(logits)[target], in nats, for targets [B, T]."""
    if product := origin_of(logits, Product):
        return product.mean_loss(product, targets)
    return ops.mean(ops.sparse_categorical_crossentropy(targets, logits, from_logits=True))
