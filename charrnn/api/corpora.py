"""Working with a corpus without training: its statistics, its cache and its splits as datasets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Unpack

import numpy as np

from charrnn.api.keywords import DataFlags, PathName, takes_flags
from charrnn.arrays import Ints
from charrnn.data import cache, words
from charrnn.data.corpus import Corpus, Stream, count_ids, preview, write_text
from charrnn.data.examples import with_example
from charrnn.data.hdf5 import check_output, write_hdf5
from charrnn.data.loader import read_corpus
from charrnn.data.splits import choose_split
from charrnn.errors import CharRNNError
from charrnn.events import Callback, Event, Size, ignore
from charrnn.files import check_write
from charrnn.framework import start_keras
from charrnn.options import DataOptions, RunConfig
from charrnn.project import errors_located_in, find_file

if TYPE_CHECKING:
    import tensorflow as tf

_BLOCK_IDS = 1 << 16


@dataclass(frozen=True)
class Prepared:
    size: Size
    splits: dict[str, Size]  # train, val and test
    counts: dict[str, int]  # how often each token occurs, in the order of the ids
    sha256: str
    cache: Path
    preview: tuple[str, ...]  # the first few lines or records


@takes_flags(DataOptions)
def prepare(
    *,
    output: PathName | None = None,
    hdf5: PathName | None = None,
    callbacks: Iterable[Callback] = (),
    **flags: Unpack[DataFlags],
) -> Prepared:
    """Read a corpus into the cache, as `charrnn prepare` does."""
    options, listeners = with_example(DataOptions.of(flags)), list(callbacks)

    def on_event(event: Event) -> None:
        for listener in listeners:
            listener(event)

    if hdf5:
        if options.tokens == "word":
            raise CharRNNError("The HDF5 format stores only characters. Remove --hdf5 or --tokens.")
        check_output(Path(hdf5))
        options = options.with_defaults(val_spread=False)  # torch-rnn holds out the text's end.
    corpus = _read_corpus(options, on_event)
    for name in filter(None, (output, hdf5)):
        check_write(Path(name), named=True, inputs=cache.files_of(options))
    split = choose_split(corpus, options)
    splits = split.streams(corpus)
    if output:
        write_text(corpus, Path(output))
    if hdf5:
        write_hdf5(corpus, splits, Path(hdf5))
    sizes = {name: Size(part.chars, part.records) for name, part in splits._asdict().items()}
    tokenizer, counts = words.tokenizer_for(corpus, split, options), corpus.counts
    if tokenizer.has_words:
        parts = words.splits_for(corpus, split, tokenizer)
        counts = count_ids(np.concatenate([part.ids for part in parts]), len(tokenizer))
    return Prepared(
        size=Size(corpus.chars, corpus.records),
        splits=sizes,
        counts=dict(zip(tokenizer.names, counts, strict=True)),
        sha256=corpus.sha256,
        cache=corpus.folder,
        preview=preview(corpus),
    )


@takes_flags(DataOptions)
def clear_cache(**flags: Unpack[DataFlags]) -> list[Path]:
    """Remove a corpus's cache and downloads, and return what was removed."""
    return cache.clear(with_example(DataOptions.of(flags)))


def _read_corpus(options: DataOptions, on_event: Callback = ignore) -> Corpus:
    file = find_file("utils.py")
    with errors_located_in(file.path if file.is_edited else None):
        return read_corpus(file, options, on_event)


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
    corpus = _read_corpus(options)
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
