"""--include and --exclude: words or phrases that a sample must contain, or must not.

Both search the sample for keys. A key is a phrase with a mark at each of its word boundaries, and
the sample is read with the same marks, so "cat" is found in "cat's" but not in "cattle". A script
without spaces has no marks, so its words are found anywhere.
"""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Floats
from charrnn.data.tokenizer import PLAIN_FORMS, describe_unknown
from charrnn.errors import CharRNNError
from charrnn.inference.constraints.base import NEVER, Constraint
from charrnn.inference.constraints.words import is_word_char
from charrnn.store.model_file import SavedModel

_BOUNDARY = "\udbff"  # A lone surrogate never occurs in a text.
# The price of a missing word, in nats. The first letters of a word take most of its probability.
_FIRST_PRICE, _LAST_PRICE_PER_CHAR, _SHARE_OF_LATER_CHARS = 4.0, 8.0, 0.65


class _Match(NamedTuple):
    prefix: str  # This is the longest start of a key that the text ends in.
    is_in_word: bool


_FOUND = _Match(2 * _BOUNDARY, False)


class _KeySearch(Constraint[_Match]):
    def __init__(self, phrases: Iterable[str], model: SavedModel) -> None:
        self._tokenizer, self._raw_bytes = model.tokenizer, model.cleaning.raw_bytes
        self._keys = set(map(self._key_of, phrases))
        self._prefixes = {key[:end] for key in self._keys for end in range(len(key))}
        self._successors = cache(self._compute_successors)
        self._min_tokens = cache(self._compute_min_tokens)

    def advance(self, state: _Match, token: int) -> _Match:
        return self._successors(state)[token]

    def min_tokens_to_accept(self, state: _Match) -> Floats:
        return self._min_tokens(state)

    @abstractmethod
    def _distance(self, state: _Match) -> float:
        """Return how many tokens must follow this state before the text may end."""

    def _normalize(self, char: str) -> str:
        return " " if char.isspace() else char

    def _key_of(self, phrase: str) -> str:
        key, is_in_word = "", False
        for char in " ".join(phrase.split()):
            marked, is_in_word = self._mark(char, is_in_word)
            key += marked
        return key + _BOUNDARY if is_in_word else key

    def _mark(self, char: str, is_in_word: bool) -> tuple[str, bool]:
        is_letter = is_word_char(char, self._raw_bytes) and char != "_"  # Plain text has _italics_.
        return ("" if is_letter == is_in_word else _BOUNDARY) + self._normalize(char), is_letter

    def _read(self, state: _Match, text: str) -> _Match:
        prefix, is_in_word = state
        for char in text if state != _FOUND else "":
            marked, is_in_word = self._mark(char, is_in_word)
            for symbol in marked:
                suffixes = [(prefix + symbol)[start:] for start in range(len(prefix) + 2)]
                if not self._keys.isdisjoint(suffixes):
                    return _FOUND
                prefix = next(filter(self._prefixes.__contains__, suffixes))
        return _Match(prefix, is_in_word)

    def _ends_in_key(self, state: _Match) -> bool:
        """The end of the text is a word boundary too."""
        return self._read(state, "\0") == _FOUND

    def _compute_successors(self, state: _Match) -> list[_Match]:
        return [self._read(state, text) for text in self._tokenizer.output_texts]

    def _compute_min_tokens(self, state: _Match) -> Floats:
        distances = {match: self._distance(match) for match in set(self._successors(state))}
        min_tokens = np.array([distances[match] for match in self._successors(state)], float)
        if self._tokenizer.has_records and self._distance(state):
            min_tokens[self._tokenizer.end_id] = NEVER
        return min_tokens


class Include(_KeySearch):
    """The sample contains one phrase, exactly as it was typed.

    How likely the model is to use the phrase later is unknown. So its absence has a price that
    rises with the length of the text, and the phrase appears where it first becomes worth that.
    """

    def __init__(
        self, phrase: str, model: SavedModel, prompt: str, *, max_tokens: int, expected_tokens: int
    ) -> None:
        super().__init__([phrase], model)
        self.flag, tokenizer = f"--include {phrase!r}", model.tokenizer
        if unknown := tokenizer.missing(phrase):
            raise CharRNNError(
                f"{self.flag} is impossible, because the model doesn't know "
                f"{describe_unknown(unknown, tokenizer)}."
            )
        (self._key,) = self._keys
        self._max_tokens = max_tokens
        self._price_per_token = _LAST_PRICE_PER_CHAR * (len(phrase) + 2) / max(expected_tokens, 1)
        self._unpaid = cache(self._compute_unpaid)
        self.start = self._read(_Match("", False), prompt)

    def min_tokens_at_start(self) -> float:
        return self._distance(self.start)

    def logit_bias(self, state: _Match, tokens_left: int) -> Floats:
        price = _FIRST_PRICE + self._price_per_token * (self._max_tokens - tokens_left)
        return -price * self._unpaid(state)

    def _distance(self, state: _Match) -> float:
        if self._ends_in_key(state):
            return 0
        rest = self._key[len(state.prefix) :]
        if self._tokenizer.has_words:
            return max(len(rest.split()), 1)
        needs_space = not state.prefix and state.is_in_word and rest.startswith(_BOUNDARY)
        return len(rest.replace(_BOUNDARY, "")) + needs_space

    def _compute_unpaid(self, state: _Match) -> Floats:
        """Return the fraction [V] of the price that is left after each token."""
        last = _SHARE_OF_LATER_CHARS ** (len(self._key.replace(_BOUNDARY, "")) + 1)

        def unpaid(match: _Match) -> float:
            matched = len(match.prefix.replace(_BOUNDARY, ""))
            return 0 if match == _FOUND else (_SHARE_OF_LATER_CHARS**matched - last) / (1 - last)

        return np.array(list(map(unpaid, self._successors(state))))


class Exclude(_KeySearch):
    """The generated text contains none of the phrases, in any letter case."""

    flag = "--exclude"

    def __init__(self, phrases: Iterable[str], model: SavedModel, prompt: str) -> None:
        super().__init__(phrases, model)
        self.start = _Match("", False)
        for char in prompt[-max(map(len, self._keys)) - 1 :]:
            state = self._read(self.start, char)
            _, is_in_word = self._mark(char, self.start.is_in_word)
            # What the user has typed stays, even if it is excluded.
            self.start = _Match("", is_in_word) if self._ends_in_key(state) else state

    def _normalize(self, char: str) -> str:
        if self._raw_bytes and not char.isascii():
            return char
        return super()._normalize(PLAIN_FORMS.get(char, char)).casefold()

    def _distance(self, state: _Match) -> float:
        return NEVER if state == _FOUND else float(self._ends_in_key(state))
