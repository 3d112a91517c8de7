"""Finding the parts of a corpus that repeat other parts, whatever their spaces and positions."""

import numpy as np
from numpy.typing import NDArray

from charrnn.arrays import Ints, look_up
from charrnn.data.corpus import Corpus, unmap_pages

MAX_CHARS = 30_000_000  # Searching a larger text would delay every run by seconds.
_WINDOW, _MAX_WINDOWS, _BLOCK = 32, 500_000, 1 << 18
_MAX_REPEATS = 8  # A window that occurs more often is part of the text's form.
_MIN_SHARE = 0.6
_MIXER = np.uint64(0x9E3779B97F4A7C15)

Mask = NDArray[np.bool_]


class Windows:
    """The hashes of short windows of the text without its spaces, each with the unit that it is in.
    Of a large text, a sample is kept, which depends only on the windows' content."""

    def __init__(self, corpus: Corpus, starts: Ints) -> None:
        tokens, ids = corpus.tokenizer.tokens, corpus.ids
        byte_of = np.array([0 if t.isspace() else ord(t[0]) % 255 + 1 for t in tokens], np.uint8)
        hashes: list[Ints] = [np.empty(0, np.uint64)]
        stride, units = len(ids) // _MAX_WINDOWS + 1, [starts[:0]]
        for offset in range(0, len(ids), _BLOCK):
            block = look_up(byte_of, ids[offset : offset + _BLOCK])
            positions = np.flatnonzero(block)
            if (count := len(positions) - _WINDOW + 1) <= 0:
                continue
            text = block[positions]
            kept = np.flatnonzero(np.ndarray(count, "<u4", text, strides=1) % 65521 % stride == 0)
            first, middle, last = (
                starts.searchsorted(positions[kept + shift] + offset, side="right") - 1
                for shift in (0, _WINDOW // 2, _WINDOW - 1)
            )
            if corpus.tokenizer.has_records:  # A copy of a record has other neighbours.
                kept, middle = kept[first == last], middle[first == last]
            windows = np.ndarray(count, f"V{_WINDOW}", text, strides=1)[kept]
            hashes.append(hash_rows(windows.view("<u8").reshape(-1, _WINDOW // 8)))
            units.append(middle)
            unmap_pages(ids)
        _, groups, counts = np.unique(np.concatenate(hashes), False, True, True)
        self._groups, self._is_rare = groups, counts <= _MAX_REPEATS
        self._units = np.concatenate(units)

    def copies(self, originals: Mask) -> Mask:
        """Mark the units of which most is also in the `originals`."""
        is_original = np.zeros_like(self._is_rare)
        is_original[self._groups[originals[self._units]]] = True
        hits = (is_original & self._is_rare)[self._groups]
        found, total = (np.bincount(self._units, w, len(originals)) for w in (hits, None))
        return found > _MIN_SHARE * total


def hash_rows(rows: Ints) -> Ints:
    """Turn rows of 64-bit words into 64-bit hashes. Runs store these, so they must never change."""
    hashes = np.zeros(len(rows), np.uint64)
    for word in rows.T:
        hashes = (hashes ^ word) * _MIXER
        hashes ^= hashes >> np.uint64(32)
    return hashes * _MIXER ^ hashes >> np.uint64(29)
