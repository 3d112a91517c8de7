"""Dropout whose masks follow from the seed and the step alone.

Keras's dropout layers keep a generator of their own, which a resumed run would have to restore
and which gives every replica the same masks. These are drawn for the global batch, and each
replica takes its rows, so a run is the same on one device as on several.
"""

from dataclasses import dataclass

import tensorflow as tf


@dataclass
class Dropout:
    """The masks of one step. Rates are the share that is dropped; the default drops nothing."""

    embedding_rate: float = 0.0
    input_rate: float = 0.0
    output_rate: float = 0.0
    weight_rate: float = 0.0
    seed: int = 0
    step: tf.Tensor | int = 0
    replica: tf.Tensor | int = 0
    replicas: int = 1
    masks_drawn: int = 0

    def activations(self, values: tf.Tensor, rate: float) -> tf.Tensor:
        """Drop from [B, T, H], anew at every time step."""
        if not rate:
            return values
        masks = self._mask([self.replicas, *values.shape], rate, values.dtype)
        return values * masks[self.replica]

    def weights(self, matrix: tf.Tensor) -> tf.Tensor:
        """Drop from a recurrent matrix, once for the whole batch, which fast kernels allow."""
        return matrix * self._mask(matrix.shape, self.weight_rate, matrix.dtype)

    def _mask(self, shape: list[int], rate: float, dtype: tf.DType) -> tf.Tensor:
        self.masks_drawn += 1
        stream = tf.constant((self.masks_drawn << 32) + self.seed, tf.int64)
        noise = tf.random.stateless_uniform(shape, [stream, tf.cast(self.step, tf.int64)])
        return tf.cast(noise >= rate, dtype) * (1 / (1 - rate))
