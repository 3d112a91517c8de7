"""The n-grams of a text: all those of one length, and those that belong to the text's form."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from charrnn.arrays import Ints
from charrnn.data.tokenizer import END, LABEL, code_points

_HASH_BASE = 0x9E3779B97F4A7C15  # It is odd, so it has an inverse modulo 2^64.
# A part of the form occurs this many times, and at least once in this many characters.
_MIN_REPEATS, _MAX_SPACING = 8, 5000
_MAX_LINE_CHARS = 200  # A longer line counts as several.


class NgramIndex:
    """The character n-grams of one length in a text, stored as sorted 64-bit hashes.

    With `collapse_repeats`, a repeated character counts at most twice, so that indentation and
    lines of dashes are not treated as quotations.
    """

    def __init__(self, hashes: Ints, length: int, collapse_repeats: bool = False) -> None:
        self.hashes, self.length, self.collapse_repeats = hashes, length, collapse_repeats
        self._powers = _powers(_HASH_BASE, length)

    @classmethod
    def build(
        cls,
        chunks: Iterable[str],
        length: int,
        max_chars: int,
        *,
        stride: int = 1,
        collapse_repeats: bool = False,
    ) -> Self:
        """Only one in `stride` n-grams is kept. A copy is then certain to be found only if it has
        at least `length + stride - 1` characters."""
        hashes = np.empty(max_chars // stride + 1, np.uint64)
        num_kept = num_seen = 0
        remainder: Ints = np.empty(0, np.uint32)
        for chunk in chunks:
            codes = np.concatenate([remainder, code_points(chunk)])
            codes = codes[_keep_mask(codes, collapse_repeats)]
            chunk_hashes = rolling_hashes(codes, length)
            kept = chunk_hashes[-num_seen % stride :: stride]
            hashes[num_kept : num_kept + len(kept)] = kept
            remainder = codes[len(chunk_hashes) :]
            num_kept += len(kept)
            num_seen += len(chunk_hashes)
        hashes[:num_kept].sort()
        return cls(hashes[:num_kept], length, collapse_repeats)

    def __contains__(self, ngram: str) -> bool:
        return len(ngram) == self.length and bool(
            _contains(self.hashes, code_points(ngram) @ self._powers)
        )

    def copied(self, text: str) -> np.ndarray:
        """Return a mask of the characters of `text` that are in one of the n-grams."""
        codes = code_points(text)
        keep = _keep_mask(codes, self.collapse_repeats)
        starts = _contains(self.hashes, rolling_hashes(codes[keep], self.length))
        return _cover(starts, self.length, len(text))[keep.cumsum() - 1]


class RecurringNgrams:
    """The n-grams that recur all through some texts, as headers, keys, names and refrains do.

    Such an n-gram keeps its column, or is in most lines. A sentence that is merely repeated now and
    then, inside other text, is neither.
    """

    def __init__(self, texts: Iterable[str], length: int) -> None:
        self._length = length
        found: list[Ints] = [np.empty(0, np.uint64)]
        for text in texts:
            anywhere, in_column = self._keys(text)
            lines = max(text.count("\n") + text.count(END), len(text) / _MAX_LINE_CHARS)
            keys, counts = np.unique(anywhere, return_counts=True)
            found.append(keys[counts >= max(_MIN_REPEATS, lines / 2)])
            keys, first, counts = np.unique(in_column, return_index=True, return_counts=True)
            from_end = np.unique(in_column[::-1], return_index=True)[1]
            is_spread = first + from_end < len(text) / 2
            found.append(keys[is_spread & (counts >= max(_MIN_REPEATS, len(text) / _MAX_SPACING))])
        self._known = np.unique(np.concatenate(found))

    def covered(self, text: str) -> np.ndarray:
        """Return a mask of the characters of `text` that are in one of the n-grams."""
        anywhere, in_column = (_contains(self._known, keys) for keys in self._keys(text))
        return _cover(anywhere | in_column, self._length, len(text))

    def _keys(self, text: str) -> tuple[Ints, Ints]:
        """Hash each n-gram alone, and together with the column of its last character."""
        codes, positions = code_points(text), np.arange(len(text), dtype=np.uint64)
        is_break = np.isin(codes, code_points(f"\n{END}{LABEL}"))
        line_starts = np.maximum.accumulate(np.where(is_break, positions + 1, 0))
        columns = (positions + 2 - line_starts)[self._length - 1 :]
        hashes = rolling_hashes(codes, self._length)
        return hashes, hashes + columns * np.uint64(_HASH_BASE >> 1)


def runs_of(mask: np.ndarray) -> list[list[int]]:
    """Return the start and the end of each run of True."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()


def _contains(known: Ints, hashes: Ints) -> np.ndarray:
    if not len(known):
        return np.zeros(np.shape(hashes), bool)
    return known.take(known.searchsorted(hashes), mode="clip") == hashes


def _cover(starts: np.ndarray, length: int, size: int) -> np.ndarray:
    return np.convolve(starts, np.ones(length)) > 0 if starts.any() else np.zeros(size, bool)


def _keep_mask(codes: Ints, collapse_repeats: bool) -> np.ndarray:
    keep = np.ones(len(codes), bool)
    if collapse_repeats:
        keep[2:] = (codes[2:] != codes[1:-1]) | (codes[2:] != codes[:-2])
    return keep


def rolling_hashes(codes: Ints, length: int) -> Ints:
    """Return sum(code[i] * base**i) for every n-gram, computed from one cumulative sum."""
    count = max(len(codes) - length + 1, 0)
    sums = np.zeros(len(codes) + 1, np.uint64)
    np.cumsum(codes * _powers(_HASH_BASE, len(codes)), out=sums[1:])
    return (sums[length:] - sums[:count]) * _powers(pow(_HASH_BASE, -1, 2**64), count)


def _powers(base: int, count: int) -> Ints:
    factors = np.full(count, base, np.uint64)
    factors[:1] = 1
    return factors.cumprod()
