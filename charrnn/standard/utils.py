"""TextLoader turns text into token ids, caches them, and cuts the batch of every training step.

The text is cut into `batch_size` long rows, and a batch is the next `seq_length` columns of them.
Each row continues where it stopped in the previous batch, so the network can keep its state.
The target for each character is the character after it. With 2 rows of 3 columns:

    text      abcdefghijkl
    batch 0   x = abc  y = bcd      batch 1   x = def  y = efg
                  ghi      hij                    jkl      kla

If you edit this file, train.py learns from your batches. Draw random numbers only from the seed
and the epoch or the step, as the code below does, so that a resumed run gets the same batches.
"""

from pathlib import Path

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data.corpus import Stream
from charrnn.data.loader import TextSource, buffered_shuffle, count_batches, lazy_batches
from charrnn.data.preprocess import PathName, open_text, read_ids
from charrnn.data.tokenizer import Tokenizer


class TextLoader:
    """Reads `data_dir`/input.txt, and caches its ids beside it in vocab.pkl and data.npy.

    In place of a folder, train.py passes a `TextSource` with the text and the options of its run.
    """

    chars: tuple[str, ...]  # the token of each id, with the most frequent first
    vocab: dict[str, int]  # the id of each token
    tensor: Ints | Stream  # the text as ids, which are read from the disk when they are indexed
    _epoch_text: Ints | Stream  # the same text, with its records in the order of this epoch

    def __init__(
        self,
        data_dir: PathName | TextSource,
        batch_size: int,
        seq_length: int,
        encoding: str = "utf-8",
    ) -> None:
        if isinstance(data_dir, TextSource):
            source = data_dir
        else:
            source = TextSource.for_folder(data_dir, batch_size, seq_length, encoding)
        self.data_dir, self.batch_size, self.seq_length = data_dir, batch_size, seq_length
        self.options = source.options
        self.encoding, self.sampling = self.options.encoding, self.options.sampling
        self.seed = self.options.seed or 0
        self.epoch = 0
        # `load` calls `preprocess` only if the cache is missing or out of date.
        self._set_text(*source.load(self.preprocess))
        self.create_batches()
        self.reset_batch_pointer()

    def preprocess(self, input_file: PathName, vocab_file: PathName, tensor_file: PathName) -> None:
        """Read the text, and write its vocabulary and its ids to the two files."""
        self.tensor = self._epoch_text = np.empty(0, np.uint8)  # Windows locks a mapped file.
        with open_text(input_file, self.encoding) as reader:
            # The text arrives in chunks, so it can be larger than the memory. This is the place
            # to change it, for example with: chunks = (chunk.upper() for chunk in chunks)
            chunks = reader.chunks()
            reader.write_ids(chunks, vocab_file, tensor_file)
        self.load_preprocessed(vocab_file, tensor_file)

    def load_preprocessed(self, vocab_file: PathName, tensor_file: PathName) -> None:
        self._set_text(*read_ids(Path(vocab_file), Path(tensor_file)))
        self.num_batches = len(self.tensor) // (self.batch_size * self.seq_length)

    def _set_text(self, tokenizer: Tokenizer, ids: Ints | Stream) -> None:
        self.chars, self.vocab, self.vocab_size = tokenizer.tokens, tokenizer.ids, len(tokenizer)
        self.tensor = self._epoch_text = ids

    def create_batches(self) -> None:
        """Choose where each row of each batch starts in this epoch. No text is copied."""
        rng = np.random.default_rng([self.seed, self.epoch])
        self.num_batches = count_batches(len(self.tensor), self)
        num_windows = self.num_batches * self.batch_size  # A window is one row of one batch.
        epoch_length = num_windows * self.seq_length

        # Like char-rnn-tensorflow, the plain layout drops the tail that doesn't fill a batch.
        uses_tail = self.options.jitter or self.sampling == "random"
        self._text_length = len(self.tensor) if uses_tail else epoch_length
        if isinstance(self.tensor, Stream):
            # Records, such as names or poems, are joined in a new order in every epoch.
            self._epoch_text = self.tensor.shuffled(rng)
        else:
            self._epoch_text = self.tensor = self.tensor[: self._text_length]

        if self.sampling == "random":
            # The windows don't overlap, and they come in random order.
            available = (self._text_length - 1) // self.seq_length
            order = buffered_shuffle(available, self.options.shuffle_buffer or available, rng)
            windows = order[:num_windows].reshape(self.num_batches, self.batch_size)
            jitter = 0
        else:
            # Each row takes consecutive windows. Jitter moves all rows by a random part of the
            # tail, so that the batches are cut at other positions in every epoch.
            windows = np.arange(num_windows).reshape(self.batch_size, self.num_batches).T
            jitter = int(rng.integers(max(self._text_length - epoch_length, 1)))
        self._row_starts = windows * self.seq_length + jitter  # [num_batches, batch_size]
        self.x_batches, self.y_batches = lazy_batches(self._cut_batch, self.num_batches)

    def _cut_batch(self, index: int) -> tuple[Ints, Ints]:
        positions = self._row_starts[index, :, None] + np.arange(self.seq_length + 1)
        # A target beyond the end of the text wraps around to the first character.
        ids = self._epoch_text[positions % self._text_length]  # [batch_size, seq_length + 1]
        return ids[:, :-1], ids[:, 1:]

    def next_batch(self) -> tuple[Ints, Ints]:
        """Return the inputs and the targets, each as int64 [batch_size, seq_length]."""
        x, y = self.x_batches[self.pointer], self.y_batches[self.pointer]
        self.pointer += 1
        return x, y

    def state_mask(self) -> Floats:
        """Return 1 for each row of the next batch that keeps its state, and 0 to reset it."""
        if self.pointer == 0 or self.sampling == "random":  # These rows continue no earlier row.
            return np.zeros(self.batch_size, np.float32)
        # Generation starts from a zero state, so some rows are reset at random to practise that.
        step = self.epoch * self.num_batches + self.pointer
        rng = np.random.default_rng([self.seed, step, 1])
        return (rng.random(self.batch_size) >= self.options.state_reset).astype(np.float32)

    def seek(self, step: int) -> None:
        """Make the batch of this training step the next one. Steps are counted from 0."""
        epoch, pointer = divmod(step, self.num_batches)
        if epoch != self.epoch:
            self.epoch = epoch
            self.create_batches()
        self.pointer = pointer

    def reset_batch_pointer(self) -> None:
        self.pointer = 0
