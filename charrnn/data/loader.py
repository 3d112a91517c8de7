"""What `TextLoader` in utils.py needs from the package: its text, and a few helpers for batches."""

import inspect
import logging
import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self, overload

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data import cache
from charrnn.data.corpus import Corpus, Stream
from charrnn.data.preprocess import PathName, Preprocess, TextInput
from charrnn.data.reader import Reader
from charrnn.data.stored import read_ids
from charrnn.data.tokenizer import Tokenizer
from charrnn.errors import CharRNNError
from charrnn.events import Callback, ignore
from charrnn.options import DataOptions, RunConfig
from charrnn.project import SourceFile

log = logging.getLogger(__name__)

_SOURCE_NOT_LOADED = (
    "In training, TextLoader gets a TextSource as `data_dir`, not a folder. Its __init__ must call "
    "`data_dir.load(self.preprocess)`, or `super().__init__` in a subclass."
)


class Loader(Protocol):
    """What a run needs from a `TextLoader`."""

    num_batches: int
    batch_size: int
    seq_length: int
    sampling: str

    def seek(self, step: int) -> None: ...
    def state_mask(self) -> Floats: ...
    def next_batch(self) -> tuple[Ints, Ints]: ...


@dataclass(frozen=True)
class TextSource:
    """The text of a `TextLoader`, and the options that say how it is cut into batches."""

    options: RunConfig
    load: Callable[[Preprocess], tuple[Tokenizer, Ints | Stream]]

    @classmethod
    def for_training(cls, options: RunConfig, stream: Stream, tokenizer: Tokenizer) -> Self:
        """Wrap the training split of a corpus that `read_corpus` has already preprocessed."""
        return cls(options, lambda preprocess: (tokenizer, stream))

    @classmethod
    def for_folder(cls, folder: PathName, batch_size: int, seq_length: int, encoding: str) -> Self:
        """Wrap the whole of `folder`/input.txt, with the batch layout of char-rnn-tensorflow."""
        options = RunConfig(
            data_dir=os.fspath(folder),
            encoding=encoding,
            batch_size=batch_size,
            seq_length=seq_length,
            jitter=False,
            state_reset=0.0,
        )

        def load(preprocess: Preprocess) -> tuple[Tokenizer, Ints]:
            key = _key_of(preprocess)
            corpus = cache.prepare(_as_plain_text(options), preprocess=preprocess, loader_key=key)
            return corpus.tokenizer, corpus.ids

        return cls(options, load)

    def __fspath__(self) -> str:
        raise CharRNNError(_SOURCE_NOT_LOADED)


def _as_plain_text(options: RunConfig) -> RunConfig:
    """Add --format text only if it makes a difference, so that --data_dir has the same cache."""
    plain, path = options.replace(format="text"), Path(options.data_dir or "", cache.TEXT)
    if not path.is_file():
        return options
    with Reader([path], options) as detected, Reader([path], plain) as raw:
        return options if next(detected.chunks(), "") == next(raw.chunks(), "") else plain


def _key_of(preprocess: Preprocess) -> str:
    """Identify the method's file, so that the cache is rebuilt when that is edited."""
    path = Path(inspect.getfile(preprocess))
    # Code that was typed at a prompt has no file to compare.
    return SourceFile("utils.py", path).cache_key if path.is_file() else uuid.uuid4().hex


def loader_class(file: SourceFile) -> Callable[[TextSource, int, int], Loader]:
    """`TextLoader`, or the last subclass of it that utils.py defines."""
    base = file.get("TextLoader")
    classes = [value for value in file.names.values() if isinstance(value, type)]
    return [value for value in classes if issubclass(value, base)][-1]


def read_corpus(file: SourceFile, options: DataOptions, on_event: Callback = ignore) -> Corpus:
    """Load the corpus from the cache. On a miss, the `preprocess` method in utils.py fills that."""
    if file.is_edited and options.data_dir and not Path(options.data_dir, cache.TEXT).is_file():
        missing = Path(options.data_dir, cache.TEXT)
        log.warning("%s is missing, so the edited TextLoader can't preprocess it again.", missing)

    def preprocess(text: TextInput, vocab_file: Path, ids_file: Path) -> None:
        def load(method: Preprocess) -> tuple[Tokenizer, Ints]:
            method(text, vocab_file, ids_file)
            if not (vocab_file.is_file() and ids_file.is_file()):
                raise CharRNNError(
                    "TextLoader.preprocess must write both `vocab_file` and `tensor_file`."
                )
            # The run's batch size is not known yet, so this loader gets only one batch to cut.
            (tokenizer, ids), size = read_ids(vocab_file, ids_file), 50 * 50
            return tokenizer, np.resize(ids[:size], size)

        loader_class(file)(TextSource(RunConfig(encoding=options.encoding), load), 50, 50)

    corpus = cache.prepare(options, on_event, preprocess=preprocess, loader_key=file.cache_key)
    for note in corpus.notes:
        log.warning("%s", note)
    return corpus


def count_batches(length: int, options: RunConfig | Loader) -> int:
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
