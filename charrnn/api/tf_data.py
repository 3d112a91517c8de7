"""A corpus's splits as `tf.data` datasets, for the user's own training loop."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Unpack

import numpy as np

from charrnn.api.corpora import read_with_loader
from charrnn.api.keywords import DataFlags, takes_flags
from charrnn.arrays import Ints
from charrnn.data import words
from charrnn.data.corpus import Stream
from charrnn.data.splits import choose_split
from charrnn.errors import CharRNNError
from charrnn.framework import start_keras
from charrnn.options import DataOptions, RunConfig

if TYPE_CHECKING:
    import tensorflow as tf

_BLOCK_IDS = 1 << 16


class Datasets(NamedTuple):
    """Each split is a `tf.data.Dataset` of (x, y) windows, in order and not yet batched."""

    train: "tf.data.Dataset"
    val: "tf.data.Dataset"
    test: "tf.data.Dataset"
    vocabulary: tuple[str, ...]  # the tokens by id


@takes_flags(DataOptions)
def datasets(*, seq_length: int = 50, **flags: Unpack[DataFlags]) -> Datasets:
    """Return the splits as datasets. `flags` are those of `charrnn prepare`, such as `data`."""
    options, length = DataOptions.of(flags), RunConfig(seq_length=seq_length).seq_length
    if not options.sources:
        raise CharRNNError("Name the text with data= or data_dir=.")
    corpus = read_with_loader(options)
    split = choose_split(corpus, options)
    start_keras("tensorflow")
    tokenizer = words.tokenizer_for(corpus, split, options)
    splits = words.splits_for(corpus, split, tokenizer)
    train, val, test = (_windows(stream, length) for stream in splits)
    return Datasets(train, val, test, tokenizer.names)


def _windows(stream: Stream, seq_length: int) -> "tf.data.Dataset":
    """Cut a split into consecutive (x, y) pairs of int64 ids."""
    import tensorflow as tf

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
