"""How a text ends: once --stop or --lines is met, nothing may follow. And how it starts."""

import numpy as np

from charrnn.arrays import Floats
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.errors import CharRNNError, describe
from charrnn.inference.constraints.base import NEVER, Constraint


class Stop(Constraint[str]):
    """Its state is the longest beginning of the stop text that has just been written."""

    flag, start = "--stop", ""

    def __init__(self, text: str, tokenizer: Tokenizer) -> None:
        if missing := tokenizer.missing(text):
            raise CharRNNError(
                f"--stop can never match, as the model doesn't know {describe(missing)}. "
                "The text is taken literally; in bash, a line break is $'\\n'."
            )
        self._text, self._tokens = text, tokenizer.tokens

    def after(self, state: str, token: int) -> str:
        if self._text in (tail := state + self._tokens[token]):  # a word may go on past it
            return self._text
        while not self._text.startswith(tail):
            tail = tail[1:]
        return tail

    def needs(self, state: str) -> Floats:
        return np.full(len(self._tokens), NEVER if state == self._text else 0)


class Lines(Constraint[int]):
    """Its state is the number of lines that are still to be finished."""

    flag = "--lines"

    def __init__(self, count: int, tokenizer: Tokenizer) -> None:
        if tokenizer.has_records:
            raise CharRNNError("--lines is for running text. For records, give --num_samples.")
        if "\n" not in tokenizer.ids:
            raise CharRNNError("--lines can't work, as the model knows no line break. Give -n.")
        self.start, self._tokens = count, tokenizer.tokens

    def after(self, state: int, token: int) -> int:
        return state - (self._tokens[token] == "\n")

    def needs(self, state: int) -> Floats:
        return np.full(len(self._tokens), 0 if state else NEVER)


class SpaceFirst(Constraint[bool]):
    """The space at a prime's end, for a model of words. Its state is whether that is still owed."""

    flag, start = "The prime's last space", True

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._needs = np.array([0 if token[0] == " " else NEVER for token in tokenizer.tokens])

    def after(self, state: bool, token: int) -> bool:
        return False

    def needs(self, state: bool) -> Floats:
        return self._needs if state else np.zeros(len(self._needs))
