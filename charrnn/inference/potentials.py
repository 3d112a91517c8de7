"""Potentials: factors by which a search multiplies the probability of a text.

A constraint allows or forbids a token. A potential can also make a text a little better or worse.
"""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from charrnn.data.words import APOSTROPHES, is_letter, is_unspaced
from charrnn.errors import CharRNNError

State = TypeVar("State")
CheckFunction = Callable[[str, bool], bool | float]


class Potential(ABC, Generic[State]):
    start: State

    @abstractmethod
    def advance(self, state: State, text: str, log_prob: float) -> tuple[State, float]:
        """Given a token's text and log-probability, return the next state and the log factor."""

    def finish(self, state: State) -> float:
        """Return the log factor for ending the text here."""
        return 0.0


class _Penalties(NamedTuple):
    """The penalties are in nats, at temperature 0.5. docs/defaults.md says how they were chosen."""

    per_char: float = 0.6  # for each character of a recent word, and for punctuation
    stem_chars: int = 6  # The further letters of any word cost `per_char` too.
    trigram: float = 4.0  # for the third word of a recent trigram
    # A trigram that is less surprising than this is part of the text's form, such as a refrain.
    form_surprisal: float = 0.3
    doubling_run: int = 8  # In a row of spaces or dashes, the penalty doubles after this many.
    window_chars: int = 2000
    max_word_chars: int = 20


REPETITION = _Penalties()
_LETTER, _UNSPACED, _OTHER = range(3)


class _Recent(NamedTuple):
    words: str = " "  # These are in lower case, and each one is followed by a space.
    word: str = ""  # This one is unfinished.
    surprisal: float = 0.0  # of `word`
    run: int = 0  # This counts the characters since the last letter.


class Repetition(Potential[_Recent]):
    """Sharpening favours whatever is easy to predict: common words, the endings of long words,
    phrases that loop, and rows of spaces. This potential takes that advantage away, so it grows
    with the sharpening."""

    def __init__(self, prompt: str, temperature: float) -> None:
        self._scale, self.start = 1 / max(temperature, 1e-6) - 1, _Recent()
        self.start, _ = self.advance(self.start, prompt[-REPETITION.window_chars :], 0.0)

    def advance(self, state: _Recent, text: str, log_prob: float) -> tuple[_Recent, float]:
        words, word, surprisal, run = state
        surprisal, penalty = surprisal - log_prob, 0.0
        for char in text.lower():
            kind = _kind_of(char)
            if kind != _OTHER or (word and char in APOSTROPHES):
                word, run = word + char, 0
                if len(word) > REPETITION.stem_chars:
                    penalty += REPETITION.per_char
                if kind != _UNSPACED and len(word) < REPETITION.max_word_chars:
                    continue
            else:
                if not (word and char.isspace()):
                    penalty += REPETITION.per_char * (1 + run / REPETITION.doubling_run)
                run += 1
                if word and _kind_of(word[-1]) == _UNSPACED:
                    word = ""
            if word:
                penalty += _word_penalty(word, words, surprisal)
                words = f"{words[-REPETITION.window_chars :]}{word} "
            # In a script without spaces, each pair of neighbouring characters counts as a word.
            word, surprisal = char if kind == _UNSPACED else "", 0.0
        return _Recent(words, word, surprisal, run), -self._scale * penalty


def _word_penalty(word: str, recent: str, surprisal: float) -> float:
    if f" {word} " not in recent:
        return 0.0
    penalty = REPETITION.per_char * (len(word) + 1)
    if " ".join(["", *recent.rsplit(None, 2)[-2:], word, ""]) in recent:
        penalty += REPETITION.trigram * min(surprisal / REPETITION.form_surprisal, 1)
    return penalty


@cache
def _kind_of(char: str) -> int:
    if is_unspaced(char):
        return _UNSPACED
    return _LETTER if is_letter(char) and char != "_" else _OTHER


class UserCheck(Potential[tuple[str, float]]):
    """The user's function judges the text after every token, and once more when it is finished.
    Each score replaces the one before it. The state is the text and its last score."""

    def __init__(self, check: CheckFunction, prompt: str) -> None:
        self._check, self._prompt = check, prompt
        self.start = prompt, 0.0

    def advance(
        self, state: tuple[str, float], text: str, log_prob: float
    ) -> tuple[tuple[str, float], float]:
        before, old_score = state
        score = self._score(before + text, is_finished=False)
        return (before + text, score), score - old_score

    def finish(self, state: tuple[str, float]) -> float:
        text, old_score = state
        return self._score(text, is_finished=True) - old_score

    def rejects(self, generated: str) -> bool:
        return self._score(self._prompt + generated, is_finished=True) == -math.inf

    def _score(self, text: str, is_finished: bool) -> float:
        verdict = self._check(text, is_finished)
        if isinstance(verdict, bool | np.bool_):
            return 0.0 if verdict else -math.inf
        if isinstance(verdict, numbers.Real) and float(verdict) < math.inf:
            return float(verdict)
        raise CharRNNError(f"check must return True, False or a finite score, not {verdict!r}.")
