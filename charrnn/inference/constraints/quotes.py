"""--max_quote: no long run of the training text is repeated."""

from collections.abc import Iterable

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.corpus.tokenizer import Tokenizer, code_points
from charrnn.inference.constraints.base import NEVER, Constraint

_BASE = 0x9E3779B97F4A7C15  # odd, so it has an inverse modulo 2^64


class Runs:
    """All of a text's runs of one length, as sorted hashes: 8 bytes for each character. Equal runs
    have equal hashes, so none is missed."""

    def __init__(self, chunks: Iterable[str], length: int, most_chars: int) -> None:
        self.length, held, count = length, "", 0
        hashes = np.empty(most_chars, np.uint64)
        for chunk in chunks:
            found = _hashes(code_points(text := held + chunk), length)
            hashes[count : count + len(found)] = found
            held, count = text[len(found) :], count + len(found)
        self._hashes = hashes[:count]
        self._hashes.sort()

    def hold(self, hashes: Ints) -> np.ndarray:
        if not len(self._hashes):
            return np.zeros(len(hashes), bool)
        return self._hashes.take(self._hashes.searchsorted(hashes), mode="clip") == hashes

    def share_of(self, text: str) -> float:
        """How much of `text` lies in such runs."""
        starts = self.hold(_hashes(code_points(text), self.length))
        covered = np.convolve(starts, np.ones(self.length)) if starts.any() else starts
        return np.count_nonzero(covered) / max(len(text), 1)


class NoQuotes(Constraint[str]):
    """None of the `runs` is written. Its state is the text's end: one character short of a run."""

    flag, states_recur = "--max_quote", False

    def __init__(self, runs: Runs, tokenizer: Tokenizer, prime: str) -> None:
        self._runs, self._tokenizer, self._most = runs, tokenizer, runs.length - 1
        self._powers = _powers(_BASE, runs.length)
        codes = np.array([ord(token[0]) for token in tokenizer.tokens], np.uint64)
        self._as_last = codes * self._powers[-1]
        self.start = prime[-self._most :]

    def after(self, state: str, token: int) -> str:
        return (state + self._tokenizer.tokens[token])[-self._most :]

    def needs(self, state: str) -> Floats:
        if len(state) < self._most:
            return np.zeros(len(self._as_last))
        is_quote = self._runs.hold(self._as_last + code_points(state) @ self._powers[:-1])
        if self._tokenizer.end_id is not None:
            is_quote[self._tokenizer.end_id] = False
        return np.where(is_quote, NEVER, 0)


def _hashes(codes: Ints, length: int) -> Ints:
    """For each run, the sum of its codes times the powers of the base, in one pass."""
    count = max(len(codes) - length + 1, 0)
    sums = np.zeros(len(codes) + 1, np.uint64)
    np.cumsum(codes * _powers(_BASE, len(codes)), out=sums[1:])
    return (sums[length:] - sums[:count]) * _powers(pow(_BASE, -1, 2**64), count)


def _powers(base: int, count: int) -> Ints:
    factors = np.full(count, base, np.uint64)
    factors[:1] = 1
    return factors.cumprod()
