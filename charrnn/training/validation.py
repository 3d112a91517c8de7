"""The loss on held-out text, measured with the network that is being trained."""

import math

import numpy as np
import tensorflow as tf

from charrnn.data.streams import Stream
from charrnn.network.model import Model

_ROWS, _STEPS = 20, 100
_WARM_UP = 200
_SHORTEST_ROW = 1000


class Validator:
    """One stream is slow to read, so the text is cut into rows that are read side by side. Each
    row first reads the 200 characters before its own, unscored, to come by a state. The result
    differs from `charrnn evaluate`'s only in what the model remembers from further back."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._losses = tf.function(self._character_losses, autograph=False)

    def loss(self, stream: Stream) -> float:
        count = len(stream) - 1  # every character but the first is a target
        row_length = max(math.ceil(count / _ROWS), min(count, _SHORTEST_ROW))
        first = np.arange(_ROWS)[:, None] * row_length  # each row's first scored input
        start = np.maximum(first - _WARM_UP, 0)
        end = np.minimum(first + row_length, count)
        total, state = 0.0, self._model.zero_state(_ROWS)
        for offset in range(0, min(row_length + _WARM_UP, count), _STEPS):
            positions = start + offset + np.arange(_STEPS + 1)
            losses, state = self._losses(stream.take(np.minimum(positions, count)), state)
            scored = (first <= positions[:, :-1]) & (positions[:, :-1] < end)
            total += losses.numpy()[scored].sum(dtype=np.float64)
        return float(total / count)

    def is_finite_on(self, stream: Stream) -> bool:
        """Weights can be finite and yet so large that the logits overflow."""
        ids = stream.take(np.arange(_ROWS * (_STEPS + 1)).reshape(_ROWS, -1) % len(stream))
        return bool(np.isfinite(self._losses(ids, self._model.zero_state(_ROWS))[0]).all())

    def _character_losses(self, ids: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        logits, state = self._model(ids[:, :-1], state)
        return tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], logits), state
