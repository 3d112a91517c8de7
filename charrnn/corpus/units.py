"""The units of text that are split between training and validation, each with a hash as its key.

Keys are stored with a run, and are the same for the same text in any corpus.
"""

import mmap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from charrnn.arrays import Ints
from charrnn.corpus.corpus import Corpus

KEY_CHARS = 64  # In continuous text, a unit's key is a hash of this many characters from its start.

_ENDINGS = "\n.!?\u3002\uff01\uff1f"
_MAX_MEAN_LENGTH = 500  # A text with fewer endings is cut after its most frequent character.
_MAX_UNITS = 200_000
_BLOCK = 1 << 19
_ENDS_UNIT = 128  # the bit that marks an ending, in a character's byte
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Units(NamedTuple):
    starts: Ints
    lengths: Ints
    keys: Ints

    @property
    def ends(self) -> Ints:
        return self.starts + self.lengths


def find_units(corpus: Corpus, borders: Sequence[int] = ()) -> Units:
    """Records, or else lines and sentences. In continuous text, each border starts a unit too."""
    if corpus.record_hashes is not None:
        records = corpus.record_stream
        return Units(records.starts, records.lengths, corpus.record_hashes[: records.records])

    ids, tokens, counts = corpus.ids, corpus.tokenizer.tokens, np.array(corpus.counts)
    is_ending = np.array([token in _ENDINGS for token in tokens])
    if counts[is_ending].sum() * _MAX_MEAN_LENGTH < len(ids):
        is_ending[counts.argmax()] = True
    codes = np.array([ord(token[0]) % (_ENDS_UNIT - 1) for token in tokens])
    byte_of = (codes + _ENDS_UNIT * is_ending).astype(np.uint8)
    # In a large text only some keys start a unit, so that memory doesn't grow with the text.
    stride = 1 << int(counts[is_ending].sum() // _MAX_UNITS).bit_length()

    starts, keys = [], []
    for offset in range(0, len(ids), _BLOCK):
        size = min(_BLOCK, len(ids) - offset)
        text = np.pad(byte_of.take(ids[offset : offset + size + KEY_CHARS]), (0, KEY_CHARS))
        is_start = np.append(byte_of[ids[offset - 1]], text[: size - 1]) >= _ENDS_UNIT
        forced = [border - offset for border in (0, *borders) if 0 <= border - offset < size]
        is_start[forced] = True
        found = np.flatnonzero(is_start)
        hashes = _hash_rows(sliding_window_view(text, KEY_CHARS)[found])
        is_kept = (hashes & np.uint64(stride - 1) == 0) | np.isin(found, forced)
        starts.append(found[is_kept] + offset)
        keys.append(hashes[is_kept])
        _unmap_pages(ids)
    all_starts = np.concatenate(starts)
    return Units(all_starts, np.diff(all_starts, append=len(ids)), np.concatenate(keys))


def _unmap_pages(ids: Ints) -> None:
    """The pages of a mapped file that have been read would count as this process's memory."""
    mapping = getattr(ids.base, "base", None)
    if isinstance(mapping, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def _hash_rows(rows: Ints) -> Ints:
    """From bytes [N, KEY_CHARS] to 64-bit hashes [N]."""
    hashes = np.zeros(len(rows), np.uint64)
    for word in rows.view("<u8").T:
        hashes = (hashes ^ word) * _MIXER
        hashes ^= hashes >> np.uint64(32)
    return hashes * _MIXER ^ hashes >> np.uint64(29)
