"""A text as batches of inputs and targets. Any step's batch follows from the seed and the step."""

from typing import NamedTuple

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.corpus.streams import Stream
from charrnn.errors import CharRNNError
from charrnn.options import TrainOptions


class Batch(NamedTuple):
    x: Ints  # [B, T]
    y: Ints  # [B, T]: the token after each of x
    carry: Floats  # [B]: 1 where a row goes on with its state, and 0 where it starts afresh


class Batches:
    def __init__(self, stream: Stream, options: TrainOptions) -> None:
        self._stream, self._options = stream, options
        self._is_random = options.sampling == "random"
        self.per_epoch = count_batches(len(stream), options)
        self._epoch_size = self.per_epoch * options.batch_size * options.seq_length
        # The original drops the text's tail, and its very last target is the first id.
        self._wrap_at = len(stream) if options.jitter or self._is_random else self._epoch_size
        self._epoch, self._layout = 0, self._lay_out(0)

    def at(self, step: int) -> Batch:
        options, (epoch, index) = self._options, divmod(step, self.per_epoch)
        if epoch != self._epoch:
            self._epoch, self._layout = epoch, self._lay_out(epoch)
        stream, starts = self._layout
        positions = starts[index, :, None] + np.arange(options.seq_length + 1)
        ids = stream.take(positions % self._wrap_at)  # [B, T + 1]
        # Sampling starts from a zero state, so the model should meet one more than once an epoch.
        draws = np.random.default_rng([options.seed or 0, step, 1]).random(len(ids))
        carry = (draws >= options.state_reset) & (index > 0 and not self._is_random)
        return Batch(ids[:, :-1], ids[:, 1:], carry.astype(np.float32))

    def _lay_out(self, epoch: int) -> tuple[Stream, Ints]:
        """The epoch's text, and where in it each row starts: [batches, B]."""
        rows, length = self._options.batch_size, self._options.seq_length
        rng = np.random.default_rng([self._options.seed or 0, epoch])
        stream = self._stream.shuffled(rng)
        if self._is_random:  # windows that don't overlap
            windows = (len(stream) - 1) // length
            order = buffered_shuffle(windows, self._options.shuffle_buffer or windows, rng)
            return stream, order[: self.per_epoch * rows].reshape(-1, rows) * length
        # The text is cut into rows, so each row continues the batch before.
        starts = np.arange(self.per_epoch * rows).reshape(rows, -1).T * length
        return stream, starts + rng.integers(max(self._wrap_at - self._epoch_size, 1))


def count_batches(length: int, options: TrainOptions) -> int:
    """In an epoch. There must be at least one."""
    size, spare = options.batch_size * options.seq_length, options.sampling == "random"
    if length < (needed := max(size + spare, 2)):
        raise CharRNNError(
            f"Not enough data: there are {length:,} characters to train on, and a batch of "
            f"{options.batch_size} x {options.seq_length} needs {needed:,}. "
            "Add text, or lower --batch_size or --seq_length."
        )
    return (length - spare) // size


def buffered_shuffle(count: int, buffer: int, rng: np.random.Generator) -> Ints:
    """The order that comes of drawing from a buffer at random and refilling it from the front."""
    if buffer >= count:
        return rng.permutation(count)
    # Item i goes into slots[i], and pushes out the item that went into that slot before it.
    slots = np.concatenate([np.arange(buffer), rng.integers(buffer, size=count - buffer)])
    by_slot = np.argsort(slots, kind="stable")
    pushed_out = np.empty(count, np.int64)
    pushed_out[by_slot[1:]] = by_slot[:-1]
    drawn = pushed_out[buffer:]
    left_in_buffer = np.delete(np.arange(count), drawn)
    return np.concatenate([drawn, rng.permutation(left_in_buffer)])
