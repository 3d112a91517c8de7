"""Text to a vocabulary and a file of ids, in memory that doesn't grow with the text."""

import hashlib
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Ints
from charrnn.corpus.labels import Labels
from charrnn.corpus.tokenizer import END, LABEL, UNKNOWN, Tokenizer, code_points
from charrnn.errors import CharRNNError
from charrnn.files import replacing
from charrnn.pickles import read_characters
from charrnn.sources.limits import MAX_VOCAB_SIZE

_SLICE_CHARS = 1 << 18  # small enough that a slice's arrays stay in the processor's cache


class Encoded(NamedTuple):
    counts: list[int]  # of each id
    sha256: str  # of the text as UTF-8


def write_ids(
    chunks: Iterable[str],
    vocab_file: Path,
    ids_file: Path,
    max_vocab: int | None = None,
    labels: Labels | None = None,
    *,
    named: bool = False,
) -> Encoded:
    """Ids go by frequency, which is known only at the end. So a first pass counts the characters
    and sets them aside on the disk, and a second numbers them; the sources are read only once.
    The two files are `named` if the user chose them."""
    digest, slices = hashlib.sha256(), 0
    seen: list[int] = []  # code points, in order of first appearance
    count_by_code = np.zeros(0x110000, np.int64)
    with tempfile.TemporaryFile(dir=ids_file.parent) as spool:
        for text in _in_slices(chunks):
            digest.update(text.encode("utf-8", "surrogatepass"))
            codes = code_points(text)
            counts = np.bincount(codes)
            so_far = count_by_code[: len(counts)]
            if counts[so_far == 0].any():
                seen += dict.fromkeys(codes[so_far[codes] == 0].tolist())
                _check_vocab_size(len(seen))
            so_far += counts
            np.save(spool, codes.astype(_smallest_type(len(counts))))
            slices += 1
        if not seen:
            return Encoded([], digest.hexdigest())

        counts = count_by_code[seen]
        stands_for = labels.tokens_by_mark() if labels else {}
        digest.update("".join(stands_for.values()).encode("utf-8", "surrogatepass"))
        tokens = [stands_for.get(char, char) for char in map(chr, seen)]
        tokenizer, ids = _rank(tokens, counts, max_vocab)
        id_by_code = np.zeros(max(seen) + 1, ids.dtype)
        id_by_code[seen] = ids
        header = {"descr": ids.dtype.str, "fortran_order": False, "shape": (int(counts.sum()),)}
        spool.seek(0)
        with replacing(ids_file, private=True, named=named) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for _ in range(slices):
                file.write(id_by_code.take(np.load(spool)).data)
            ids_file.unlink(missing_ok=True)  # old ids must never lie beside the new vocabulary
            with replacing(vocab_file, private=True, named=named) as vocabulary:
                pickle.dump(tokenizer.names, vocabulary, protocol=2)
    return Encoded(np.bincount(ids, counts).astype(np.int64).tolist(), digest.hexdigest())


def read_ids(vocab_file: Path, ids_file: Path, records: bool = False) -> tuple[Tokenizer, Ints]:
    try:
        tokenizer = Tokenizer.from_names(read_characters(vocab_file), records)
        ids = np.load(ids_file, mmap_mode="r", allow_pickle=False)
        if ids.ndim != 1 or ids.dtype.kind not in "iu":
            raise ValueError("the ids are not a row of whole numbers")
    except (OSError, ValueError, TypeError, EOFError) as error:
        message = f"Can't read {vocab_file} and {ids_file}: {error}. Make them again from the text."
        raise CharRNNError(message) from error
    return tokenizer, np.asarray(ids)  # still mapped; np.memmap's own indexing is slow


def _in_slices(chunks: Iterable[str]) -> Iterator[str]:
    for chunk in chunks:
        for start in range(0, len(chunk), _SLICE_CHARS):
            yield chunk[start : start + _SLICE_CHARS]


def _rank(chars: list[str], counts: Ints, max_vocab: int | None) -> tuple[Tokenizer, Ints]:
    """The vocabulary, most frequent first with ties in the given order, and each char's id.
    Labels come after the characters, and don't count towards `max_vocab`."""
    ranked = np.argsort(-counts, kind="stable").tolist()
    labels = [number for number in ranked if chars[number].startswith(LABEL)]
    kept, extra = [number for number in ranked if not chars[number].startswith(LABEL)], []
    if max_vocab and len(kept) > max_vocab:
        survivors = set(sorted(kept, key=lambda number: chars[number] != END)[: max_vocab - 1])
        kept, extra = [number for number in kept if number in survivors], [UNKNOWN]
    tokenizer = Tokenizer([*(chars[at] for at in kept), *extra, *(chars[at] for at in labels)])
    ids = [tokenizer.ids.get(char, len(kept)) for char in chars]
    return tokenizer, np.array(ids, _smallest_type(len(tokenizer)))


def _smallest_type(vocab_size: int) -> np.dtype:
    return np.min_scalar_type(vocab_size - 1)


def _check_vocab_size(size: int) -> None:
    if size > MAX_VOCAB_SIZE:
        raise CharRNNError(
            f"The data has more than {MAX_VOCAB_SIZE:,} distinct characters, which is the limit "
            "and more than Unicode defines. Check --encoding."
        )
