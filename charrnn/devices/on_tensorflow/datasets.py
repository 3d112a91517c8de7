"""A split as a `tf.data.Dataset`, for those who bring a model or a loop of their own."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from charrnn.arrays import Ints
from charrnn.corpus.streams import Stream

_BLOCK_IDS = 1 << 16


def windows_dataset(stream: Stream, seq_length: int) -> tf.data.Dataset:
    """(x, y) pairs of `seq_length` int64 ids, in the text's order and not overlapping."""
    count = max(len(stream) - 1, 0) // seq_length
    per_block = max(_BLOCK_IDS // seq_length, 1)

    def blocks() -> Iterator[tuple[Ints, Ints]]:
        for first in range(0, count, per_block):
            starts = np.arange(first, min(first + per_block, count)) * seq_length
            ids = stream.take(starts[:, None] + np.arange(seq_length + 1)).astype(np.int64)
            yield ids[:, :-1], ids[:, 1:]

    block = tf.TensorSpec([None, seq_length], tf.int64)
    dataset = tf.data.Dataset.from_generator(blocks, output_signature=(block, block))
    return dataset.unbatch().apply(tf.data.experimental.assert_cardinality(count))
