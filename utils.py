"""TextLoader: a text file as batches of ids, laid out as char-rnn-tensorflow lays them out.

The text is cut into `batch_size` long rows, and a batch is the next `seq_length` columns of them.
So each row goes on where it stopped in the batch before, and the network can keep its state.
The target for each character is the one after it. With 2 rows of 3:

    text      abcdefghijkl
    batch 0   x = abc  y = bcd      batch 1   x = def  y = efg
                  ghi      hij                    jkl      kla

train.py cuts its batches in the same way, in charrnn/corpus/batches.py. This is for your own loop.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np

from charrnn.arrays import Ints
from charrnn.corpus.batches import count_batches
from charrnn.corpus.cache import prepare
from charrnn.corpus.ids import read_ids, write_ids
from charrnn.corpus.reading import Reader
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.errors import CharRNNError
from charrnn.files import check_write
from charrnn.options import DataOptions, TrainOptions

PathName = str | os.PathLike[str]


class Batch(NamedTuple):
    x: Ints
    y: Ints
    continues: bool  # whether its rows go on from the batch before, so that the state carries over


class TextLoader:
    """Reads `data_dir`/input.txt, and keeps its ids beside it in vocab.pkl and data.npy."""

    chars: tuple[str, ...]  # by id, the most frequent first
    vocab: dict[str, int]  # each character's id
    tensor: Ints  # the whole text as ids

    def __init__(
        self, data_dir: PathName, batch_size: int, seq_length: int, encoding: str = "utf-8"
    ) -> None:
        self.data_dir, self.encoding = data_dir, encoding
        self.batch_size, self.seq_length = batch_size, seq_length
        # Version 1 reads the file as it stands, whatever it looks like.
        self._options = DataOptions(data_dir=os.fspath(data_dir), encoding=encoding, data_version=1)
        corpus = prepare(self._options)
        self._use(corpus.tokenizer, corpus.ids)
        self.create_batches()
        self.reset_batch_pointer()

    def create_batches(self) -> None:
        sizes = TrainOptions(batch_size=self.batch_size, seq_length=self.seq_length)
        self.num_batches = count_batches(len(self.tensor), sizes)
        self.tensor = self.tensor[: self.num_batches * self.batch_size * self.seq_length]
        self.x_batches, self.y_batches = _Batches(self, shift=0), _Batches(self, shift=1)

    def next_batch(self) -> tuple[Ints, Ints]:
        batch = self.x_batches[self.pointer], self.y_batches[self.pointer]
        self.pointer += 1
        return batch

    def batch_at(self, step: int) -> Batch:
        index = step % self.num_batches
        return Batch(self.x_batches[index], self.y_batches[index], continues=index > 0)

    def reset_batch_pointer(self) -> None:
        self.pointer = 0

    def preprocess(self, input_file: PathName, vocab_file: PathName, tensor_file: PathName) -> None:
        self.tensor = np.empty(0, np.uint8)  # Windows can't replace a file that is mapped
        outputs = Path(vocab_file), Path(tensor_file)
        for path in outputs:
            check_write(path, named=True, inputs=[Path(input_file)])
        with Reader([Path(input_file)], self._options.replace(encoding=self.encoding)) as reader:
            if not write_ids(reader.chunks(), *outputs, named=True).counts:
                raise CharRNNError(f"There is no text in {input_file}.")
        self.load_preprocessed(vocab_file, tensor_file)

    def load_preprocessed(self, vocab_file: PathName, tensor_file: PathName) -> None:
        self._use(*read_ids(Path(vocab_file), Path(tensor_file)))
        self.num_batches = len(self.tensor) // (self.batch_size * self.seq_length)

    def _use(self, tokenizer: Tokenizer, ids: Ints) -> None:
        self.chars, self.vocab, self.vocab_size = tokenizer.tokens, tokenizer.ids, len(tokenizer)
        self.tensor = ids


class _Batches(Sequence[Ints]):
    """The inputs, or shifted by one the targets. Each is cut out when it is asked for."""

    def __init__(self, loader: TextLoader, shift: int) -> None:
        self._loader, self._shift = loader, shift

    def __len__(self) -> int:
        return self._loader.num_batches

    @overload
    def __getitem__(self, index: int) -> Ints: ...
    @overload
    def __getitem__(self, index: slice) -> list[Ints]: ...
    def __getitem__(self, index: int | slice) -> Ints | list[Ints]:
        loader, batch = self._loader, range(len(self))[index]
        if isinstance(batch, range):
            return [self[each] for each in batch]
        row_length = len(self) * loader.seq_length
        rows = np.arange(loader.batch_size)[:, None] * row_length
        columns = batch * loader.seq_length + np.arange(loader.seq_length)
        # The very last target is the text's first character.
        positions = (rows + columns + self._shift) % (loader.batch_size * row_length)
        return loader.tensor[positions].astype(np.int64)  # [batch_size, seq_length]
