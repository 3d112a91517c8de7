"""TextLoader: a corpus as batches of inputs and targets."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from charrnn.arrays import Ints
from charrnn.config import DataOptions, TrainOptions
from charrnn.data import batches
from charrnn.data.cache import prepare
from charrnn.data.ids import read_ids, write_ids
from charrnn.data.reading import Reader
from charrnn.data.streams import Stream
from charrnn.data.vocabulary import Vocabulary
from charrnn.errors import CharRNNError

PathName = str | os.PathLike[str]


class Batch(NamedTuple):
    x: Ints  # [B, T]
    y: Ints  # [B, T]: the character after each of x
    continues: bool  # whether each row goes on from the batch before, so the state carries over


class TextLoader:
    """The batches of `data_dir`/input.txt, laid out as char-rnn-tensorflow lays them out."""

    tensor: Ints
    num_batches: int
    _wrap_at: int  # the position that stands for the first one again
    _epoch: tuple[int, Stream, Ints]  # the one laid out last: its number, text and row starts

    def __init__(
        self, data_dir: PathName, batch_size: int, seq_length: int, encoding: str = "utf-8"
    ) -> None:
        self.data_dir, self.encoding = data_dir, encoding
        self.batch_size, self.seq_length = batch_size, seq_length
        self._options = TrainOptions(batch_size=batch_size, seq_length=seq_length, jitter=False)
        corpus = prepare(DataOptions(data_dir=os.fspath(data_dir), encoding=encoding))
        self._adopt(corpus.vocabulary, corpus.ids)
        self.create_batches()
        self.reset_batch_pointer()

    @classmethod
    def for_training(cls, stream: Stream, options: TrainOptions) -> Self:
        """The trainer's way in: one split of any corpus, in any layout."""
        loader = cls.__new__(cls)
        loader.batch_size, loader.seq_length = options.batch_size, options.seq_length
        loader._options = options
        loader._lay_out(stream)
        return loader

    def batch_at(self, step: int) -> Batch:
        """Any step's batch, from the seed and the step alone."""
        epoch, index = divmod(step, self.num_batches)
        if self._epoch[0] != epoch:
            self._epoch = (epoch, *self._arrange(epoch))
        _, stream, starts = self._epoch
        positions = starts[index, :, None] + np.arange(self.seq_length + 1)
        ids = stream.take(positions % self._wrap_at)  # [B, T + 1]
        return Batch(ids[:, :-1], ids[:, 1:], index > 0 and self._options.sampling != "random")

    def next_batch(self) -> tuple[Ints, Ints]:
        batch = self.x_batches[self.pointer], self.y_batches[self.pointer]
        self.pointer += 1
        return batch

    def reset_batch_pointer(self) -> None:
        self.pointer = 0

    def create_batches(self) -> None:
        self._lay_out(Stream(self.tensor))
        self.tensor = self.tensor[: self._wrap_at]
        self.x_batches, self.y_batches = _Side(self, 0), _Side(self, 1)

    def preprocess(self, input_file: PathName, vocab_file: PathName, tensor_file: PathName) -> None:
        # Windows can't replace a file that is mapped.
        self.tensor = np.empty(0, np.uint8)
        self._stream = Stream(self.tensor)
        self._epoch = (-1, self._stream, self.tensor)
        options = DataOptions(data_dir=os.fspath(self.data_dir), encoding=self.encoding)
        chunks = Reader([Path(input_file)], options).chunks()
        if not write_ids(chunks, Path(vocab_file), Path(tensor_file)).counts:
            raise CharRNNError(f"There is no text in {input_file}.")
        self.load_preprocessed(vocab_file, tensor_file)

    def load_preprocessed(self, vocab_file: PathName, tensor_file: PathName) -> None:
        self._adopt(*read_ids(Path(vocab_file), Path(tensor_file)))
        self.num_batches = len(self.tensor) // (self.batch_size * self.seq_length)
        if self.num_batches:
            self._lay_out(Stream(self.tensor))

    def _adopt(self, vocabulary: Vocabulary, ids: Ints) -> None:
        self.chars, self.vocab, self.vocab_size = vocabulary.chars, vocabulary.ids, len(vocabulary)
        self.tensor = ids

    def _lay_out(self, stream: Stream) -> None:
        sizes, sampling = (self.batch_size, self.seq_length), self._options.sampling
        self.num_batches = require_batches(len(stream), *sizes, sampling)
        self._stream, self._epoch = stream, (-1, stream, np.empty(0, np.int64))
        # The original drops the text's tail, and its very last target is the first id.
        uses_tail = self._options.jitter or sampling == "random"
        self._wrap_at = len(stream) if uses_tail else self.num_batches * sizes[0] * sizes[1]

    def _arrange(self, epoch: int) -> tuple[Stream, Ints]:
        options, sizes = self._options, (self.batch_size, self.seq_length)
        rng = np.random.default_rng([options.seed or 0, epoch])
        stream = self._stream.shuffled(rng)
        if options.sampling == "random":
            return stream, batches.random_starts(len(stream), *sizes, options.shuffle_buffer, rng)
        starts = batches.consecutive_starts(self.num_batches, *sizes)
        tail = self._wrap_at - starts.size * self.seq_length
        return stream, starts + rng.integers(max(tail, 1))


def require_batches(length: int, batch_size: int, seq_length: int, sampling: str) -> int:
    count = batches.batches_per_epoch(length, batch_size, seq_length, sampling)
    if count and length > 1:
        return count
    needed = max(batch_size * seq_length + (sampling == "random"), 2)
    raise CharRNNError(
        f"Not enough data: there are {length:,} characters to train on, and a batch of "
        f"{batch_size} x {seq_length} needs {needed:,}. "
        "Add text, or lower --batch_size or --seq_length."
    )


class _Side(Sequence[Ints]):
    """The inputs, or the targets, of an epoch's batches, made when they are asked for."""

    def __init__(self, loader: TextLoader, side: int) -> None:
        self._loader, self._side = loader, side

    def __len__(self) -> int:
        return self._loader.num_batches

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[step] for step in chosen]
        return np.asarray(self._loader.batch_at(chosen)[self._side], np.int64)
