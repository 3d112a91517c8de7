"""A corpus for a model or a training loop of your own."""

from typing import Any, NamedTuple

from charrnn.config import DataOptions, TrainOptions
from charrnn.errors import CharRNNError


class Datasets(NamedTuple):
    """Each split is a `tf.data.Dataset` of (x, y) windows, in order and not yet batched."""

    train: Any
    val: Any
    test: Any
    vocabulary: tuple[str, ...]  # the tokens by id


def datasets(*, seq_length: int = 50, **flags: Any) -> Datasets:
    """Prepare a corpus; `flags` are those of `charrnn prepare`, such as `data` and `val_frac`."""
    from charrnn.data.cache import prepare
    from charrnn.data.datasets import windows_dataset

    options, length = DataOptions.of(flags), TrainOptions(seq_length=seq_length).seq_length
    if not options.data and options.data_dir is None:
        raise CharRNNError("Name the text with data= or data_dir=.")
    corpus = prepare(options)
    splits = corpus.split(options.val_frac, options.test_frac)
    train, val, test = (windows_dataset(stream, length) for stream in splits)
    return Datasets(train, val, test, corpus.vocabulary.names)
