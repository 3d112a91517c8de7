"""Dropout's masks for one step."""

from dataclasses import dataclass

import tensorflow as tf


@dataclass
class SeededMasks:
    seed: int
    step: tf.Tensor | int
    replica: tf.Tensor | int = 0
    replicas: int = 1
    drawn: int = 0

    def for_rows(self, values: tf.Tensor, rate: float) -> tf.Tensor:
        return self._draw([self.replicas, *values.shape], rate, values.dtype)[self.replica]

    def for_weights(self, matrix: tf.Tensor, rate: float) -> tf.Tensor:
        return self._draw(matrix.shape, rate, matrix.dtype)

    def _draw(self, shape: list[int], rate: float, dtype: tf.DType) -> tf.Tensor:
        self.drawn += 1
        stream = tf.constant((self.drawn << 32) + self.seed, tf.int64)
        noise = tf.random.stateless_uniform(shape, [stream, tf.cast(self.step, tf.int64)])
        return tf.cast(noise >= rate, dtype) * (1 / (1 - rate))
