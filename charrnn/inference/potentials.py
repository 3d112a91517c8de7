"""Potentials: factors by which a search multiplies the probability of a text.

A constraint allows or forbids a token. A potential can also make a text a little better or worse.
"""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np

from charrnn.arrays import Floats
from charrnn.errors import CharRNNError

State = TypeVar("State")
CheckFunction = Callable[[str, bool], bool | float]


class Potential(ABC, Generic[State]):
    start: State

    def revise(self, states: Sequence[State], log_probs: Floats) -> Floats:
        """Return the distributions [B, V] that the search takes in place of the network's."""
        return log_probs

    def bias(self, states: Sequence[State]) -> Floats | float:
        """Return a term for each next token [B, V], which is added after sharpening. It only shifts
        weight among the running texts, so it is no reason to end one."""
        return 0.0

    @abstractmethod
    def advance(self, state: State, token: int, text: str) -> tuple[State, float]:
        """Given a token and its text, return the state and the log factor."""

    def finish(self, state: State) -> float:
        """Return the log factor for ending the text here."""
        return 0.0


class UserCheck(Potential[tuple[str, float]]):
    """The user's function judges the text after every token, and once more when it is finished.
    Each score replaces the one before it. The state is the text and its last score."""

    def __init__(self, check: CheckFunction, prompt: str) -> None:
        self._check, self._prompt = check, prompt
        self.start = prompt, 0.0

    def advance(
        self, state: tuple[str, float], token: int, text: str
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
