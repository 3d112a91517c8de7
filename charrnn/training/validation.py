"""The loss on each character of held-out text, measured with the network that is being trained."""

import math

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.corpus.streams import Stream
from charrnn.training.trainer import BaseTrainer

_ROWS, _STEPS = 20, 100
_WARM_UP = 200
_SHORTEST_ROW = 1000
_MAX_COUNTED = 1_000_000


def mean_loss(trainer: BaseTrainer, stream: Stream) -> float:
    """One stream is slow to read, so the text is cut into rows that are read side by side. Each
    row first reads the 200 characters before its own, unscored, to come by a state. The result
    differs from `charrnn evaluate`'s only in what the model remembers from further back."""
    count = len(stream) - 1  # every character but the first is a target
    row_length = max(math.ceil(count / _ROWS), min(count, _SHORTEST_ROW))
    first = np.arange(0, count, row_length)[:, None]  # each row's first scored input
    start = np.maximum(first - _WARM_UP, 0)
    end = np.minimum(first + row_length, count)
    total, losses_of = 0.0, trainer.scorer(len(first))
    for offset in range(0, min(row_length + _WARM_UP, count), _STEPS):
        positions = start + offset + np.arange(_STEPS + 1)
        losses = losses_of(stream.take(np.minimum(positions, count)))
        scored = (first <= positions[:, :-1]) & (positions[:, :-1] < end)
        total += losses[scored].sum(dtype=np.float64)
    return float(total / count) / stream.chars_per_token


def first_losses(trainer: BaseTrainer, stream: Stream) -> tuple[Ints, Floats]:
    """A quick look: ids [B, T + 1] from the text's start, and their losses [B, T]."""
    ids = stream.take(np.arange(_ROWS * (_STEPS + 1)).reshape(_ROWS, -1) % len(stream))
    return ids, trainer.scorer(_ROWS)(ids)


def unigram_loss(train: Stream, scored: Stream, vocab_size: int) -> float:
    """The loss on `scored` of a model that only counts the training text's tokens. A network that
    does no better has learnt nothing."""

    def counts(stream: Stream) -> Floats:
        positions = np.linspace(0, len(stream) - 1, min(len(stream), _MAX_COUNTED))
        return np.bincount(stream.take(positions.astype(np.int64)), minlength=vocab_size) * 1.0

    smoothed, wanted = counts(train) + 0.5, counts(scored)
    loss = -np.log(smoothed / smoothed.sum()) @ wanted / wanted.sum()
    return float(loss) / scored.chars_per_token
