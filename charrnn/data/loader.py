"""What `TextLoader` in utils.py needs from the package: its text, and a few helpers for batches."""

import hashlib
import inspect
import logging
import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Protocol, Self, overload

import numpy as np

from charrnn.arrays import Ints
from charrnn.data import cache
from charrnn.data.corpus import Corpus, Stream
from charrnn.data.preprocess import PathName, Preprocess
from charrnn.data.tokenizer import Tokenizer
from charrnn.errors import CharRNNError
from charrnn.events import Callback, ignore
from charrnn.options import DataOptions, TrainOptions

log = logging.getLogger(__name__)

_SOURCE_NOT_LOADED = (
    "In training, TextLoader gets a TextSource as `data_dir`, not a folder. Its __init__ must call "
    "`data_dir.load(self.preprocess)`, or `super().__init__` in a subclass."
)


@dataclass(frozen=True)
class TextSource:
    """The text of a `TextLoader`, and the options that say how it is cut into batches."""

    options: TrainOptions
    load: Callable[[Preprocess], tuple[Tokenizer, Ints | Stream]]

    @classmethod
    def for_training(cls, options: TrainOptions, stream: Stream, tokenizer: Tokenizer) -> Self:
        """Wrap the training split of a corpus that `read_corpus` has already preprocessed."""
        return cls(options, lambda preprocess: (tokenizer, stream))

    @classmethod
    def for_folder(cls, folder: PathName, batch_size: int, seq_length: int, encoding: str) -> Self:
        """Wrap the whole of `folder`/input.txt, with the batch layout of char-rnn-tensorflow."""
        options = TrainOptions(
            data_dir=os.fspath(folder),
            encoding=encoding,
            data_version=1,  # This version reads input.txt as plain text, whatever it contains.
            batch_size=batch_size,
            seq_length=seq_length,
            jitter=False,
            state_reset=0.0,
        )

        def load(preprocess: Preprocess) -> tuple[Tokenizer, Ints]:
            corpus = cache.prepare(options, preprocess=preprocess, loader_key=_key_of(preprocess))
            return corpus.tokenizer, corpus.ids

        return cls(options, load)

    def __fspath__(self) -> str:
        raise CharRNNError(_SOURCE_NOT_LOADED)


def _key_of(preprocess: Preprocess) -> str:
    """Hash the method's code, so that the cache is rebuilt when the method is edited."""
    try:
        return hashlib.sha256(inspect.getsource(preprocess).encode()).hexdigest()
    except (OSError, TypeError):  # Code that was typed at a prompt has no source to compare.
        return uuid.uuid4().hex


class _CorpusReady(Exception):
    """Ends a loader's constructor as soon as the cache is ready."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus


def read_corpus(
    loader_class: Callable[..., object],
    options: DataOptions,
    on_event: Callback = ignore,
    loader_key: str = "",
) -> Corpus:
    """Load the corpus from the cache, or build the cache with the loader's `preprocess` method.

    `loader_key` identifies the code of an edited loader, and is empty for the standard one.
    """
    if loader_key and options.data_dir and not Path(options.data_dir, cache.TEXT).is_file():
        missing = Path(options.data_dir, cache.TEXT)
        log.warning("%s is missing, so the edited TextLoader can't preprocess it again.", missing)

    def load(preprocess: Preprocess) -> NoReturn:
        # The rest of the constructor cuts batches, whose size is not known yet. Skipping it
        # saves time and memory, also where a subclass copies the whole text.
        raise _CorpusReady(
            cache.prepare(options, on_event, preprocess=preprocess, loader_key=loader_key)
        )

    try:
        loader_class(TextSource(TrainOptions(encoding=options.encoding), load), 1, 1)
    except _CorpusReady as ready:
        return ready.corpus
    raise CharRNNError(_SOURCE_NOT_LOADED)


class BatchOptions(Protocol):
    """`TrainOptions` and `TextLoader` both have these attributes."""

    @property
    def batch_size(self) -> int: ...
    @property
    def seq_length(self) -> int: ...
    @property
    def sampling(self) -> str: ...


def count_batches(length: int, options: BatchOptions) -> int:
    """Return the number of batches in an epoch, or raise an error if there is none."""
    batch_tokens = options.batch_size * options.seq_length
    # Random windows never wrap around, so the last one needs one more token as its target.
    extra = 1 if options.sampling == "random" else 0
    needed = max(batch_tokens + extra, 2)
    if length < needed:
        raise CharRNNError(
            f"Not enough data: there are {length:,} characters to train on, and a batch of "
            f"{options.batch_size} x {options.seq_length} needs {needed:,}. "
            "Add text, or lower --batch_size or --seq_length."
        )
    return (length - extra) // batch_tokens


def buffered_shuffle(count: int, buffer: int, rng: np.random.Generator) -> Ints:
    """Shuffle `range(count)` through a buffer of this size, as `tf.data.Dataset.shuffle` does."""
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


CutBatch = Callable[[int], tuple[Ints, Ints]]


def lazy_batches(cut_batch: CutBatch, count: int) -> tuple[Sequence[Ints], Sequence[Ints]]:
    """Return sequences of the inputs and of the targets, which cut a batch when it is indexed."""
    latest: dict[int, tuple[Ints, Ints]] = {}
    return _LazyBatches(cut_batch, count, latest, 0), _LazyBatches(cut_batch, count, latest, 1)


@dataclass(eq=False, repr=False)
class _LazyBatches(Sequence[Ints]):
    cut_batch: CutBatch
    length: int
    latest: dict[int, tuple[Ints, Ints]]  # Inputs and targets share it, so a batch is cut once.
    side: int  # 0 for the inputs, and 1 for the targets

    def __len__(self) -> int:
        return self.length

    @overload
    def __getitem__(self, index: int) -> Ints: ...
    @overload
    def __getitem__(self, index: slice) -> list[Ints]: ...
    def __getitem__(self, index: int | slice) -> Ints | list[Ints]:
        if isinstance(index, slice):
            return [self[number] for number in range(self.length)[index]]
        batch = self.latest.get(index)
        if batch is None:
            batch = self.cut_batch(range(self.length)[index])
            self.latest.clear()
            self.latest[index] = batch
        return batch[self.side].astype(np.int64)
