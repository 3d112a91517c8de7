"""Keeping a sharpened search in the voice of the training text.

Sharpening favours whatever is easy to predict: common words, stock phrases and loops. So each word
and mark gets a bonus, in nats, that grows with the sharpening:

- A rare word gets back a part of what sharpening costs it. A very common one pays.
- The bonus falls if the samples use it more often than the text does, and rises if less often.
- A word's bonus has a random part, so that each sample has its own favourite words.

The start of a word gets the mean bonus of the words that it can become, so the search turns away
from a word before it has spent its particles on it. W is the number of words and marks.
"""

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data.tokenizer import END, Tokenizer
from charrnn.data.words import is_letter, is_unspaced
from charrnn.inference.potentials import Potential

NEW = "\0"  # It stands for every word that the text lacks.
SPACES = " \n"
_LAST = "\U0010ffff"


class _Settings(NamedTuple):
    """These hold at temperature 0.5. docs/defaults.md says how they were chosen."""

    refund: float = 0.45
    pivot: float = 0.005  # A word that is more frequent than this pays instead.
    spread: float = 1.0  # the standard deviation of the random part
    gain: float = 5.0
    prior: float = 1.5  # This is added to the expected and to the actual count.
    max_bonus: float = 2.0
    min_bonus: float = -6.0  # Where the model is sure, as in a refrain, it still prevails.
    new_name: float = -8.0  # A new word with a capital is mostly a name from another text.
    decay: float = 0.9995  # Each word makes the earlier ones count this much less.
    window_chars: int = 1500  # of the text before the search


VOICE = _Settings()


@cache
def is_spaced_letter(char: str) -> bool:
    """In a script without spaces, each character counts as a word."""
    return is_letter(char) and char != "_" and not is_unspaced(char)


class Lexicon:
    """A text's words and marks, in sorted order. It can be shared by many searches."""

    def __init__(self, counts: Mapping[str, int], tokenizer: Tokenizer) -> None:
        self.words = sorted({*counts, NEW})  # NEW comes first.
        self.index = {word: index for index, word in enumerate(self.words)}
        numbers = np.array([counts.get(word, 1) for word in self.words], float)
        self.frequencies = numbers / numbers.sum()
        is_word = np.array([is_letter(word[0]) for word in self.words])
        self.refunds = np.where(is_word, VOICE.refund * np.log(VOICE.pivot / self.frequencies), 0)
        self.cumulative = np.append(0, self.frequencies.cumsum())

        # A token either spells a part of a word, or is a whole word or mark.
        texts = [text.strip(" ").lower() for text in tokenizer.tokens]
        spells = [is_spaced_letter(text[:1]) and not tokenizer.has_words for text in texts]
        self.letter_ids, self._letters = (
            np.flatnonzero(spells),
            [*itertools.compress(texts, spells)],
        )
        self.has_text = np.array([bool(text) for text in texts])  # [V]
        self.competes = np.array([text not in ("\n", END) for text in texts])
        self.space_ids = {char: tokenizer.ids[char] for char in SPACES if char in tokenizer.ids}
        self.index_of_token = np.array([self.index.get(text, 0) for text in texts])
        self._ranges = cache(self._find_ranges)

    def ranges_after(self, prefix: str) -> Ints:
        """Return the ranges [2, letters + 1] of the words that start with the prefix and each
        letter, and lastly of those that start with the prefix."""
        nearest = self.words[min(bisect.bisect_left(self.words, prefix), len(self.words) - 1)]
        return self._ranges(prefix if nearest.startswith(prefix) else _LAST)

    def _find_ranges(self, prefix: str) -> Ints:
        first, last = (bisect.bisect_left(self.words, prefix + end) for end in ("", _LAST))
        starts = [*(prefix + letter for letter in self._letters), prefix]
        find = partial(bisect.bisect_left, self.words, lo=first, hi=last)
        return np.array([[find(start + end) for start in starts] for end in ("", _LAST)])


class _Usage(NamedTuple):
    counts: Floats  # [W]. These say how often the samples have used each word.
    bonuses: Floats  # [W]
    cumulative: Floats  # [W + 1], of each word's frequency times the exponential of its bonus
    by_token: Floats  # [V]: the bonus of a token that is a whole word or mark


class _State(NamedTuple):
    usage: _Usage
    word: str  # This one is unfinished.
    last: str  # the last character


class Voice(Potential[_State]):
    """`before` is what has been written so far, including the earlier samples of the request."""

    def __init__(
        self, lexicon: Lexicon, before: str, temperature: float, rng: np.random.Generator
    ) -> None:
        self._lexicon, self._scale = lexicon, 1 / max(temperature, 1e-6) - 1
        noise = VOICE.spread * rng.normal(size=len(lexicon.words))
        self._refunds = lexicon.refunds + noise * (lexicon.refunds != 0)  # Marks get none.
        word, last, finished = self._read("", "", before[-VOICE.window_chars :])
        counts = np.bincount(np.array(finished, int), minlength=len(lexicon.words)).astype(float)
        counts[0] = counts.sum() * lexicon.frequencies[0]  # The user may have typed the new words.
        if END in lexicon.index:  # Otherwise a record's end would be overdue from its start.
            counts[lexicon.index[END]] += 0.5
        self.start = _State(self._usage(counts), word, last)

    def advance(self, state: _State, token: int, text: str) -> tuple[_State, float]:
        word, last, finished = self._read(state.word, state.last, text)
        if not finished:
            return _State(state.usage, word, last), 0.0
        counts = state.usage.counts * VOICE.decay ** len(finished)
        for index in finished:
            counts[index] += 1
        return _State(self._usage(counts), word, last), 0.0

    def bias(self, states: Sequence[_State]) -> Floats:
        """Return what each next token [B, V] adds to the bonus that its text has got so far."""
        lexicon, terms = self._lexicon, np.array([state.usage.by_token for state in states])
        for row, (usage, _, last) in zip(terms, states, strict=True):
            if last in lexicon.space_ids:
                row[lexicon.space_ids[last]] = usage.bonuses[lexicon.index.get(2 * last, 0)]
        if not len(lexicon.letter_ids):
            return self._scale * terms

        ranges = np.array([lexicon.ranges_after(state.word.lower()) for state in states])
        own = [state.usage.cumulative.take(one) for state, one in zip(states, ranges, strict=True)]
        sums = np.array([own, lexicon.cumulative[ranges]])  # [2, B, 2, letters + 1]
        totals, frequencies = np.maximum(sums[:, :, 1] - sums[:, :, 0], 1e-30)
        means, exists = np.log(totals / frequencies), ranges[:, 0] < ranges[:, 1]
        outcomes = map(self._outcomes, states, means[:, -1].tolist(), exists[:, -1].tolist())
        got, new, ending = np.array([*outcomes]).T[:, :, None]
        terms += ending * lexicon.competes  # An end of a line doesn't compete with other tokens.
        terms[:, lexicon.letter_ids] = np.where(exists, means, new)[:, :-1] - got
        return self._scale * terms

    def _outcomes(self, state: _State, mean: float, is_known: bool) -> tuple[float, float, float]:
        """Return the bonus that the unfinished word has got, its bonus if it becomes a new word,
        and what ending it here adds. `mean` is over the words that it can become, if any."""
        word, bonuses = state.word.lower(), state.usage.bonuses
        if not word:
            return 0.0, min(bonuses[0], 0.0), 0.0
        index = self._lexicon.index.get(word, 0)
        whole = bonuses[index] if index else math.inf
        # A new word never gets more than the word that it turns away from. Otherwise the search
        # would escape an overused word by misspelling it.
        new = min(bonuses[0], mean, whole) + VOICE.new_name * (word != state.word)
        new = new if is_known else mean  # It has been paid for.
        return mean, new, (whole if index else new) - mean

    def _usage(self, counts: Floats) -> _Usage:
        lexicon = self._lexicon
        shortfall = (counts.sum() * lexicon.frequencies + VOICE.prior) / (counts + VOICE.prior)
        bonuses = self._refunds + np.minimum(VOICE.gain * np.log(shortfall), VOICE.max_bonus)
        np.maximum(bonuses, VOICE.min_bonus, out=bonuses)
        cumulative = np.zeros(len(counts) + 1)
        np.cumsum(lexicon.frequencies * np.exp(bonuses), out=cumulative[1:])
        by_token = bonuses[lexicon.index_of_token] * lexicon.has_text
        return _Usage(counts, bonuses, cumulative, by_token)

    def _read(self, word: str, last: str, text: str) -> tuple[str, str, list[int]]:
        """Return the unfinished word and the last character after the text, and the indices of the
        words and marks that it finishes. A second space or line break is a mark of its own."""
        finished = []
        for char in text:
            if is_spaced_letter(char):
                word = (word + char)[-100:]
            else:
                mark = 2 * char if char == last and char in SPACES else char.strip(" ")
                finished += [self._lexicon.index.get(one.lower(), 0) for one in (word, mark) if one]
                word = ""
            last = char
        return word, last, finished
