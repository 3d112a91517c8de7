"""Keeping a sharpened search in the voice of the training text.

Sharpening favours whatever is easy to predict: common words, stock phrases and loops. Two terms
take that advantage away, so both grow with the sharpening:

- Each word of the text gets back a part of what sharpening costs it for being rare.
- A word, mark or line end that the samples use more often than the text does costs more, and one
  that they use less often costs less. All the words that the text lacks count as one word.
"""

import math
import os
from collections import Counter
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Floats
from charrnn.data.tokenizer import Tokenizer
from charrnn.data.words import is_letter, is_unspaced
from charrnn.inference.potentials import Potential

NEW = "\0"  # It stands for every word that the text lacks.


class _Settings(NamedTuple):
    """These are in nats, at temperature 0.5. docs/defaults.md says how they were chosen."""

    refund: float = 0.6
    gain: float = 3.0
    prior: float = 1.0  # This is added to the expected and the actual count.
    max_bonus: float = 2.0
    new_word: float = 1.0
    new_name: float = 8.0  # A new word with a capital is mostly a name from another text.
    window_chars: int = 8000


VOICE = _Settings(**eval(os.environ.get("VOICE", "{}")))


@cache
def is_spaced_letter(char: str) -> bool:
    """In a script without spaces, each character counts as a word."""
    return is_letter(char) and char != "_" and not is_unspaced(char)


class _Heard(NamedTuple):
    words: str = " "  # These include the marks. Each is in lower case, and followed by a space.
    word: str = ""  # This one is unfinished.
    owed: float = 0.0  # the term for the last finished word, which is applied to the next token


class Lexicon:
    """How often a text uses each word and mark. It can be shared by many searches."""

    def __init__(self, counts: Mapping[str, int], tokenizer: Tokenizer) -> None:
        self.counts, self.total = Counter(counts), max(sum(counts.values()), 1)
        self._tokenizer, self._prefixes = tokenizer, Counter[str]()
        for word, count in counts.items():
            for end in range(len(word) + 1):
                self._prefixes[word[:end]] += count
        texts = [text.strip(" ").lower() for text in tokenizer.output_texts]
        self._rarities = np.array([self._rarity(self.total, self.counts[text]) for text in texts])
        self._letters = [(i, text) for i, text in enumerate(texts) if is_spaced_letter(text[:1])]
        self.refunds = lru_cache(max((1 << 21) // len(texts), 16))(self._refunds)

    def _refunds(self, typed: str) -> Floats:
        """Return the term [V] for each token after the start of a word. Over the letters of one of
        the text's words, these add up to its refund."""
        word = typed.lower()
        if self._tokenizer.has_words:
            return self._rarities
        if not (count := self._prefixes[word]):
            return np.zeros_like(self._rarities)
        leaving = -(VOICE.new_name if typed != word else VOICE.new_word)
        terms = self._rarities.copy()
        if word:
            terms += self._rarity(count, self.counts[word]) if self.counts[word] else leaving
        for index, letter in self._letters:
            longer = self._prefixes[word + letter]
            terms[index] = self._rarity(count, longer) if longer else leaving
        return terms

    @staticmethod
    def _rarity(among: int, count: int) -> float:
        return VOICE.refund * math.log(among / count) if count else 0.0


class Voice(Potential[_Heard]):
    """`before` is what has been written so far, including the earlier samples of the request."""

    def __init__(self, lexicon: Lexicon, before: str, temperature: float) -> None:
        self._lexicon, self._scale = lexicon, 1 / max(temperature, 1e-6) - 1
        words, word = [""], ""
        for char in before[-VOICE.window_chars :]:
            word, finished = self._read(word, char, words[-1][:1])
            words += finished
        self.start = _Heard(" ".join([*words, ""]), word)

    def bias(self, state: _Heard) -> Floats:
        return self._scale * (self._lexicon.refunds(state.word) + state.owed)

    def advance(self, state: _Heard, token: int, text: str) -> tuple[_Heard, float]:
        words, word, owed = state.words, state.word, 0.0
        for char in text:
            word, finished = self._read(word, char, words[-2:-1])
            for one in finished:
                owed += self._feedback(f" {one.lower()} ", one, words)
                owed += self._feedback(NEW, NEW, words) if one[-1] == NEW else 0.0
                words = f"{words[-VOICE.window_chars :]}{one} "
        return _Heard(words, word, owed), 0.0

    def _read(self, word: str, char: str, last: str) -> tuple[str, list[str]]:
        """Return the unfinished word after this character, and the words that it finishes."""
        if is_spaced_letter(char):
            return (word + char)[-100:], []
        finished = [word.lower()] if word else []
        if char == "\n" and last == "\n" and not word:
            return "", ["\n\n"]
        finished += [char] if char != " " else []
        return "", [one if one in self._lexicon.counts else one + NEW for one in finished]

    def _feedback(self, key: str, word: str, words: str) -> float:
        expected = words.count(" ") * self._lexicon.counts[word] / self._lexicon.total
        ratio = (expected + VOICE.prior) / (words.count(key) + VOICE.prior)
        return min(VOICE.gain * math.log(ratio), VOICE.max_bonus)
