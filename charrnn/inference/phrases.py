"""Mixing the training text's own phrases into the network's predictions.

A short fine-tuning leaves the network with the phrases of its pretraining text. So a share of the
probability goes to the characters that follow the sample's ending in the training text. That needs
the text itself, so an exported model does without it.
"""

import bisect
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Floats
from charrnn.data.tokenizer import END, Tokenizer
from charrnn.inference.potentials import Potential

SHARE = 0.17  # More gives more of the voice, but also more phrases that don't fit together.
_LAST = "\U0010ffff"
_CACHED_FLOATS = 2_000_000


class MatchLengths(NamedTuple):
    shortest: int  # A shorter match says too little.
    context: int  # The next character is looked up after this much of the match.
    longest: int  # From here on the match doesn't count, so that it doesn't become a quotation.


# An ideograph is nearly a word, and a longer match lifts whole lines out of Chinese poems.
FOR_LETTERS, FOR_IDEOGRAPHS = MatchLengths(4, 14, 22), MatchLengths(2, 2, 3)


class PhraseIndex:
    """A suffix array of the text. It can be shared by many searches."""

    def __init__(self, text: str, tokenizer: Tokenizer, lengths: MatchLengths) -> None:
        self._shortest, self._context, self._longest = lengths
        pieces = [text[i : i + self._longest] for i in range(len(text))]
        order = sorted(range(len(text)), key=pieces.__getitem__)
        self._pieces, self._starts = [pieces[i] for i in order] + [_LAST], np.array(order, np.int64)
        self._ids = np.append(tokenizer.encode(text), -1)  # A secret's characters are -1 too.
        self.is_end = np.array([token in ("\n", END) for token in tokenizer.tokens])  # [V]
        self._probs_after = lru_cache(_CACHED_FLOATS // len(tokenizer))(self._count)
        self._zeros = np.zeros(len(tokenizer))

    def longest_match(self, text: str) -> str:
        """Return the longest ending that the training text has too."""
        text = text[-self._longest :]
        while not self._pieces[bisect.bisect_left(self._pieces, text)].startswith(text):
            text = text[1:]
        return text

    def next_probs(self, match: str) -> Floats:
        """Return how often each token [V] follows the match, leaving out ends and secrets."""
        counts = self._shortest <= len(match) < self._longest
        return self._probs_after(match[-self._context :]) if counts else self._zeros

    def _count(self, context: str) -> Floats:
        first = bisect.bisect_left(self._pieces, context)
        last = bisect.bisect_left(self._pieces, context + _LAST, first)
        ids = self._ids[self._starts[first:last] + len(context)]
        return np.bincount(ids + 1, minlength=len(self._zeros) + 1)[1:] / len(ids) * ~self.is_end


class Phrases(Potential[str]):
    """The state is the longest ending of the sample that is also in the training text."""

    def __init__(self, index: PhraseIndex, before: str, temperature: float) -> None:
        self._index, self.start = index, index.longest_match(before)
        self._share = SHARE * min(1 / max(temperature, 1e-6) - 1, 1)

    def revise(self, states: Sequence[str], log_probs: Floats) -> Floats:
        """The ends of lines and records stay as likely: only the network knows their lengths."""
        own = self._share * np.array([*map(self._index.next_probs, states)])  # [B, V]
        goes_on = ~self._index.is_end
        kept = log_probs + np.log1p(-own.sum(axis=1, keepdims=True)) * goes_on
        probs = np.exp(kept) + own * (np.exp(log_probs) @ goes_on)[:, None]
        return np.log(probs, out=kept, where=(own > 0) & (probs > 0))

    def advance(self, state: str, token: int, text: str) -> tuple[str, float]:
        return self._index.longest_match(state + text), 0.0
