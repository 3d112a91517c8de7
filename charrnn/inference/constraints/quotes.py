"""No long passage of the training text is repeated."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from charrnn.arrays import Ints
from charrnn.corpus.tokenizer import Tokenizer, code_points
from charrnn.inference.constraints.base import Constraint

_BASE = 0x9E3779B97F4A7C15  # It is odd, so it has an inverse modulo 2^64.


class NgramIndex:
    """A text's n-grams of one length, as sorted hashes of 8 bytes each.

    With `squeezes`, a character counts at most twice in a row, so indentation and ruled lines are
    no quotations.
    """

    def __init__(self, hashes: Ints, length: int, squeezes: bool = False) -> None:
        self.hashes, self.length, self.squeezes = hashes, length, squeezes
        self._powers = _powers(_BASE, length)

    @classmethod
    def of(
        cls,
        chunks: Iterable[str],
        length: int,
        max_chars: int,
        *,
        stride: int = 1,
        squeezes: bool = False,
    ) -> Self:
        """With a `stride`, only every so many n-grams are kept. A copy is then found once it is
        `stride - 1` characters longer."""
        hashes, count, position = np.empty(max_chars // stride + 1, np.uint64), 0, 0
        held: Ints = np.empty(0, np.uint32)
        for chunk in chunks:
            codes = np.concatenate([held, code_points(chunk)])
            codes = codes[_counted(codes, squeezes)]
            found = _hashes(codes, length)
            kept = found[-position % stride :: stride]
            hashes[count : count + len(kept)] = kept
            held, count, position = codes[len(found) :], count + len(kept), position + len(found)
        hashes[:count].sort()
        return cls(hashes[:count], length, squeezes)

    def __contains__(self, ngram: str) -> bool:
        return len(ngram) == self.length and bool(self._hold(code_points(ngram) @ self._powers))

    def copied(self, text: str) -> np.ndarray:
        """For each character of `text`, whether it lies in one of the n-grams."""
        codes = code_points(text)
        counted = _counted(codes, self.squeezes)
        starts = self._hold(_hashes(codes[counted], self.length))
        if not starts.any():
            return np.zeros(len(text), bool)
        return np.convolve(starts, np.ones(self.length))[counted.cumsum() - 1] > 0

    def _hold(self, hashes: Ints) -> np.ndarray:
        if not len(self.hashes):
            return np.zeros(np.shape(hashes), bool)
        return self.hashes.take(self.hashes.searchsorted(hashes), mode="clip") == hashes


class NoQuotes(Constraint[str]):
    """None of the n-grams is written. Its state is the end of the text so far."""

    states_recur = False

    def __init__(self, flag: str, ngrams: NgramIndex, tokenizer: Tokenizer, prime: str) -> None:
        self.flag, self._ngrams, self._tokenizer = flag, ngrams, tokenizer
        self.start = ""
        for char in prime[-10 * ngrams.length :]:
            self.start = self._extended(self.start, char)

    def after(self, state: str, token: int) -> str | None:
        for char in self._tokenizer.readable([token]):
            before, state = state, self._extended(state, char)
            if (state != before or not self._ngrams.squeezes) and state in self._ngrams:
                return None
        return state

    def _extended(self, state: str, char: str) -> str:
        if self._ngrams.squeezes and state.endswith(2 * char):
            return state
        return (state + char)[-self._ngrams.length :]


def _counted(codes: Ints, squeezes: bool) -> np.ndarray:
    counted = np.ones(len(codes), bool)
    if squeezes:
        counted[2:] = (codes[2:] != codes[1:-1]) | (codes[2:] != codes[:-2])
    return counted


def _hashes(codes: Ints, length: int) -> Ints:
    """For each n-gram, the sum of its codes times the powers of the base, in one pass."""
    count = max(len(codes) - length + 1, 0)
    sums = np.zeros(len(codes) + 1, np.uint64)
    np.cumsum(codes * _powers(_BASE, len(codes)), out=sums[1:])
    return (sums[length:] - sums[:count]) * _powers(pow(_BASE, -1, 2**64), count)


def _powers(base: int, count: int) -> Ints:
    factors = np.full(count, base, np.uint64)
    factors[:1] = 1
    return factors.cumprod()
