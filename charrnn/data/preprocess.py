"""Turning text into a vocabulary file and a file of ids, in constant memory."""

import hashlib
import os
import pickle
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Ints, count_values, look_up
from charrnn.data.reader import BaseReader, Labels, Reader
from charrnn.data.stored import read_ids as read_ids  # utils.py imports it from here.
from charrnn.data.tokenizer import END, LABEL, UNKNOWN, Tokenizer, code_points, to_utf8
from charrnn.errors import CharRNNError, describe
from charrnn.files import check_write, replacing
from charrnn.options import DataOptions

_SLICE_CHARS = 1 << 18  # The arrays of a slice of this size fit in the CPU cache.
MAX_VOCAB_SIZE = 200_000  # More than the number of Unicode characters.

PathName = str | os.PathLike[str]
# The type of `TextLoader.preprocess(input_file, vocab_file, tensor_file)`.
Preprocess = Callable[["TextInput", Path, Path], object]


class TextStats(NamedTuple):
    counts: list[int]  # how often each id occurs
    sha256: str  # the hash of the text as UTF-8


class TextInput:
    """An opened corpus, which `TextLoader.preprocess` reads and then writes as ids.

    `named` says that the user chose the names of the two output files.
    """

    def __init__(
        self, reader: BaseReader, files: list[Path], max_vocab: int | None, *, named: bool = False
    ) -> None:
        self.reader, self._files, self._max_vocab, self._named = reader, files, max_vocab, named
        self.is_fully_read = False
        self.stats: TextStats | None = None  # of the text that `write_ids` got
        self._chunks: Generator[str, None, None] | None = None

    def chunks(self) -> Iterator[str]:
        """Yield the cleaned text in pieces. A special character follows each record."""
        if self._chunks:
            raise CharRNNError(
                "TextLoader.preprocess can read the text only once. "
                "To read it twice, keep it in memory with `chunks = list(reader.chunks())`."
            )
        self._chunks = self._read()
        return self._chunks

    def _read(self) -> Generator[str, None, None]:
        yield from self.reader.chunks()
        self.is_fully_read = True

    def write_ids(self, chunks: Iterable[str], vocab_file: PathName, tensor_file: PathName) -> None:
        """Number the characters by their frequency, and write the vocabulary and the ids."""
        outputs = Path(vocab_file), Path(tensor_file)
        for path in outputs:
            check_write(path, named=self._named, inputs=self._files)
        self.stats = _write_ids(
            chunks,
            *outputs,
            labels=self.reader.labels,
            max_vocab=self._max_vocab,
            named=self._named,
        )
        if not self.stats:
            problem = (
                f"There is no text in {describe(list(map(str, self._files)), 3)}: it is empty, or "
                "--skip, --where, TextLoader.preprocess or the cleaning flags removed everything."
            )
            raise CharRNNError(" ".join([problem, *self.reader.notes]))

    def close(self) -> None:
        if self._chunks:
            self._chunks.close()

    def __fspath__(self) -> str:
        """A `preprocess` method in the style of char-rnn-tensorflow opens its input as a file."""
        if not self.reader.plain_file:
            raise CharRNNError(
                "TextLoader.preprocess opens `input_file` as a path, which works only for one "
                "plain text file without records or cleaning flags. Use `input_file.chunks()`."
            )
        return str(self.reader.plain_file)


@contextmanager
def open_text(input_file: PathName, encoding: str) -> Iterator[TextInput]:
    """Open a plain text file. The cache passes a corpus that it has opened already."""
    with ExitStack() as stack:
        if not isinstance(input_file, TextInput):
            files = [Path(input_file)]
            options = DataOptions(data_dir=str(files[0].parent), encoding=encoding, format="text")
            reader = stack.enter_context(Reader(files, options))
            input_file = stack.enter_context(closing(TextInput(reader, files, None, named=True)))
        yield input_file


def default_preprocess(text: TextInput, vocab_file: Path, ids_file: Path) -> None:
    text.write_ids(text.chunks(), vocab_file, ids_file)


def _write_ids(
    chunks: Iterable[str],
    vocab_file: Path,
    ids_file: Path,
    *,
    labels: Labels,
    max_vocab: int | None,
    named: bool,
) -> TextStats | None:
    """Write both files, or return None if there is no text.

    Ids are ordered by frequency, which is known only at the end. The first pass therefore counts
    the characters and keeps them in a temporary file, and the second pass turns them into ids.
    """
    digest, num_slices = hashlib.sha256(), 0
    seen: list[int] = []  # code points, in order of first appearance
    count_by_code = np.zeros(0x110000, np.int64)
    with tempfile.TemporaryFile(dir=ids_file.parent) as spool, ThreadPoolExecutor(1) as thread:
        for text in _in_slices(chunks):
            utf8 = to_utf8(text)
            hashing = thread.submit(digest.update, utf8)  # This runs while the slice is counted.
            codes = np.frombuffer(utf8, np.uint8) if text.isascii() else code_points(text)
            counts = count_values(codes)
            totals = count_by_code[: len(counts)]
            if counts[totals == 0].any():
                seen += dict.fromkeys(codes[totals[codes] == 0].tolist())
                if len(seen) > MAX_VOCAB_SIZE:
                    raise CharRNNError(
                        f"The data has more than {MAX_VOCAB_SIZE:,} distinct characters, which is "
                        "the limit and more than Unicode defines. Check --encoding."
                    )
            totals += counts
            np.save(spool, codes.astype(np.min_scalar_type(len(counts) - 1)))
            num_slices += 1
            hashing.result()
        if not seen:
            return None

        digest.update(labels.names_as_bytes())
        counts = count_by_code[seen]
        tokens = [labels.token_by_marker.get(char, char) for char in map(chr, seen)]
        tokenizer, ids = _build_vocab(tokens, counts, max_vocab)
        id_by_code = np.zeros(max(seen) + 1, ids.dtype)
        id_by_code[seen] = ids
        header = {"descr": ids.dtype.str, "fortran_order": False, "shape": (int(counts.sum()),)}
        spool.seek(0)
        with replacing(ids_file, private=True, named=named) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for _ in range(num_slices):
                file.write(look_up(id_by_code, np.load(spool)).data)
            # A crash must not leave old ids with a new vocabulary.
            ids_file.unlink(missing_ok=True)
            with replacing(vocab_file, private=True, named=named) as vocabulary:
                pickle.dump(tokenizer.names, vocabulary, protocol=2)
    return TextStats(np.bincount(ids, counts).astype(np.int64).tolist(), digest.hexdigest())


def _in_slices(chunks: Iterable[str]) -> Iterator[str]:
    for chunk in chunks:
        for start in range(0, len(chunk), _SLICE_CHARS):
            yield chunk[start : start + _SLICE_CHARS]


def _build_vocab(tokens: list[str], counts: Ints, max_vocab: int | None) -> tuple[Tokenizer, Ints]:
    """Return the vocabulary, and the id of each of `tokens`.

    The most frequent characters come first, and ties keep their order. Labels come last, and they
    don't count towards `max_vocab`.
    """
    ranked = [tokens[index] for index in np.argsort(-counts, kind="stable").tolist()]
    labels = [token for token in ranked if token.startswith(LABEL)]
    chars = [token for token in ranked if not token.startswith(LABEL)]
    if max_vocab and len(chars) > max_vocab:
        # END always stays.
        kept = set(sorted(chars, key=lambda char: char != END)[: max_vocab - 1])
        chars = [*(char for char in chars if char in kept), UNKNOWN]
    tokenizer = Tokenizer([*chars, *labels])
    unknown_id = len(chars) - 1
    ids = [tokenizer.ids.get(token, unknown_id) for token in tokens]
    return tokenizer, np.array(ids, np.min_scalar_type(len(tokenizer) - 1))
