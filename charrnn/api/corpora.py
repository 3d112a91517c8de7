"""A corpus on its own: its figures, its cache, and its splits for a training loop of your own."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Unpack

import numpy as np

from charrnn.api.keywords import DataFlags, PathName
from charrnn.api.signatures import takes_flags
from charrnn.errors import CharRNNError
from charrnn.events import Callback, Reading, Size
from charrnn.files import check_write
from charrnn.framework import start_keras
from charrnn.options import DataOptions, TrainOptions

if TYPE_CHECKING:
    import tensorflow as tf

# Each function imports what it needs, so that a program that only samples starts sooner.


@dataclass(frozen=True)
class Prepared:
    size: Size
    splits: dict[str, Size]  # train, val and test
    counts: dict[str, int]  # of each token, by id
    sha256: str
    cache: Path
    preview: tuple[str, ...]  # the first few lines or records


class Datasets(NamedTuple):
    """Each split is a `tf.data.Dataset` of (x, y) windows, in order and not yet batched."""

    train: "tf.data.Dataset"
    val: "tf.data.Dataset"
    test: "tf.data.Dataset"
    vocabulary: tuple[str, ...]  # the tokens by id


@takes_flags(DataOptions)
def prepare(
    *,
    output: PathName | None = None,
    hdf5: PathName | None = None,
    callbacks: Iterable[Callback] = (),
    **flags: Unpack[DataFlags],
) -> Prepared:
    """Read a corpus into the cache, as `charrnn prepare` does."""
    from charrnn.corpus import cache, showing, tokens
    from charrnn.corpus.hdf5 import check_output, write_hdf5
    from charrnn.corpus.splitting import choose_split
    from charrnn.corpus.streams import count_ids
    from charrnn.sources.example import or_example

    options, listeners = or_example(DataOptions.of(flags)), list(callbacks)

    def progress(task: str, done: int, total: int | None) -> None:
        for listener in listeners:
            listener(Reading(task, done, total))

    if hdf5:
        if options.tokens == "word":
            raise CharRNNError(
                "torch-rnn's format holds characters. Leave out --tokens for --hdf5."
            )
        check_output(Path(hdf5))
        options = options.unless_given(val_spread=False)  # as torch-rnn splits its text
    corpus = cache.prepare(options, progress)
    for name in filter(None, (output, hdf5)):
        check_write(Path(name), named=True, inputs=cache.files_of(options))
    split = choose_split(corpus, options)
    splits = split.streams(corpus)
    if output:
        showing.write_text(corpus, Path(output))
    if hdf5:
        write_hdf5(corpus, splits, Path(hdf5))
    sizes = {name: Size(part.chars, part.records) for name, part in splits._asdict().items()}
    tokenizer, seen = tokens.tokenizer_for(corpus, split, options), corpus.counts
    if tokenizer.has_words:
        parts = tokens.splits_for(corpus, split, tokenizer)
        seen = count_ids(np.concatenate([part.ids for part in parts]), len(tokenizer))
    counts = dict(zip(tokenizer.names, seen, strict=True))
    size, preview = Size(corpus.chars, corpus.records), showing.preview(corpus)
    return Prepared(size, sizes, counts, corpus.sha256, corpus.folder, preview)


@takes_flags(DataOptions)
def clear_cache(**flags: Unpack[DataFlags]) -> list[Path]:
    """Remove a corpus's cache and downloads, and return what was removed."""
    from charrnn.corpus import cache
    from charrnn.sources.example import or_example

    return cache.clear(or_example(DataOptions.of(flags)))


@takes_flags(DataOptions)
def datasets(*, seq_length: int = 50, **flags: Unpack[DataFlags]) -> Datasets:
    """Prepare a corpus; `flags` are those of `charrnn prepare`, such as `data` and `val_frac`."""
    from charrnn.corpus import cache, tokens
    from charrnn.corpus.splitting import choose_split

    options, length = DataOptions.of(flags), TrainOptions(seq_length=seq_length).seq_length
    if not options.names_text:
        raise CharRNNError("Name the text with data= or data_dir=.")
    corpus = cache.prepare(options)
    split = choose_split(corpus, options)
    start_keras("tensorflow")
    from charrnn.devices.on_tensorflow.datasets import windows_dataset

    tokenizer = tokens.tokenizer_for(corpus, split, options)
    splits = tokens.splits_for(corpus, split, tokenizer)
    train, val, test = (windows_dataset(stream, length) for stream in splits)
    return Datasets(train, val, test, tokenizer.names)
