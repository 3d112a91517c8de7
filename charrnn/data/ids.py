"""Text to a vocabulary and a file of ids, in memory that doesn't grow with the text."""

import hashlib
import pickle
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Ints
from charrnn.data.limits import MAX_VOCAB_SIZE
from charrnn.data.vocabulary import END, UNKNOWN, Vocabulary, code_points
from charrnn.errors import CharRNNError
from charrnn.files import read_plain_pickle, replacing, write_bytes


class Encoded(NamedTuple):
    counts: list[int]  # of each id
    sha256: str  # of the text as UTF-8


def write_ids(
    chunks: Iterable[str], vocab_file: Path, ids_file: Path, max_vocab: int | None = None
) -> Encoded:
    """Ids go by frequency, which is known only at the end. So a first pass numbers characters as
    they appear, and a second renumbers them; the text itself is read only once."""
    digest, pieces = hashlib.sha256(), 0
    chars: list[str] = []
    counts = np.zeros(MAX_VOCAB_SIZE, np.int64)
    number_by_code = np.full(0x110000, -1, np.int32)
    with tempfile.TemporaryFile(dir=ids_file.parent) as spool:
        for chunk in filter(None, chunks):
            digest.update(chunk.encode("utf-8", "surrogatepass"))
            codes = code_points(chunk)
            numbers = number_by_code.take(codes)
            if numbers.min() < 0:
                new = list(dict.fromkeys(codes[numbers < 0].tolist()))
                number_by_code[new] = np.arange(len(chars), len(chars) + len(new))
                chars += map(chr, new)
                _check_vocab_size(len(chars))
                numbers = number_by_code.take(codes)
            counts[: len(chars)] += np.bincount(numbers, minlength=len(chars))
            np.save(spool, numbers.astype(_smallest_type(len(chars))))
            pieces += 1
        if not chars:
            return Encoded([], digest.hexdigest())

        vocabulary, id_by_number = _rank(chars, counts[: len(chars)], max_vocab)
        shape = (int(counts.sum()),)
        header = {"descr": id_by_number.dtype.str, "fortran_order": False, "shape": shape}
        spool.seek(0)
        with replacing(ids_file) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for _ in range(pieces):
                file.write(id_by_number.take(np.load(spool)).data)
            ids_file.unlink(missing_ok=True)  # old ids must never lie beside the new vocabulary
            write_bytes(vocab_file, pickle.dumps(vocabulary.names, protocol=2))
    id_counts = np.bincount(id_by_number, counts[: len(chars)]).astype(np.int64)
    return Encoded(id_counts.tolist(), digest.hexdigest())


def read_ids(vocab_file: Path, ids_file: Path) -> tuple[Vocabulary, Ints]:
    try:
        vocabulary = Vocabulary.from_names(read_plain_pickle(vocab_file))
        ids = np.load(ids_file, mmap_mode="r", allow_pickle=False)
        if ids.ndim != 1 or ids.dtype.kind not in "iu":
            raise ValueError("the ids are not a row of whole numbers")
    except (OSError, ValueError, TypeError, EOFError) as error:
        message = f"Can't read {vocab_file} and {ids_file}: {error}. Make them again from the text."
        raise CharRNNError(message) from error
    return vocabulary, np.asarray(ids)  # still mapped; np.memmap's own indexing is slow


def _rank(chars: list[str], counts: Ints, max_vocab: int | None) -> tuple[Vocabulary, Ints]:
    """Most frequent first; ties in order of first appearance."""
    kept = np.argsort(-counts, kind="stable").tolist()
    extra = []
    if max_vocab and len(chars) > max_vocab:
        survivors = set(sorted(kept, key=lambda number: chars[number] != END)[: max_vocab - 1])
        kept, extra = [number for number in kept if number in survivors], [UNKNOWN]
    vocabulary = Vocabulary([chars[number] for number in kept] + extra)
    id_by_number = np.full(len(chars), len(vocabulary) - 1, _smallest_type(len(vocabulary)))
    id_by_number[kept] = np.arange(len(kept))
    return vocabulary, id_by_number


def _smallest_type(vocab_size: int) -> np.dtype:
    return np.min_scalar_type(vocab_size - 1)


def _check_vocab_size(size: int) -> None:
    if size > MAX_VOCAB_SIZE:
        raise CharRNNError(
            f"The data has more than {MAX_VOCAB_SIZE:,} distinct characters, which is the limit "
            "and more than Unicode defines. Check --encoding."
        )
