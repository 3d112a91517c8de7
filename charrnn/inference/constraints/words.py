"""--real_words and --word_list: every word of a sample must be in a given set.

As in Unicode's word boundaries (UAX #29), a word is a sequence of letters, digits, accents,
underscores and invisible joiners. It may have apostrophes and middle dots inside.
"""

import bisect
import itertools
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np

from charrnn.arrays import Floats
from charrnn.data.tokenizer import UNKNOWN, Tokenizer
from charrnn.data.words import APOSTROPHES, is_letter, is_unspaced
from charrnn.errors import CharRNNError, describe
from charrnn.inference.constraints.base import NEVER, Constraint
from charrnn.store.model_file import SavedModel

log = logging.getLogger(__name__)

_MAX_WORD_LIST_BYTES = 100_000_000
_INNER = APOSTROPHES + "\u00b7\u055f\u05f4\u2027"
_AFTER_UNLISTED_WORD = " "  # This is the state if the prompt ends in a word that is not allowed.


class Words(Constraint[str]):
    """Every word must be in a given set. The state is the part of the word generated so far."""

    def __init__(self, flag: str, words: set[str], model: SavedModel, prompt: str) -> None:
        tokenizer, raw_bytes = model.tokenizer, model.cleaning.raw_bytes
        self.flag, self._tokens, self._ids = flag, tokenizer.tokens, tokenizer.ids
        known_chars = tokenizer.ids.keys() - {UNKNOWN}
        self._words = set(filter(known_chars.issuperset, words))
        if not self._words:
            raise CharRNNError(
                f"Every word of {flag} has a character that this model doesn't know. "
                f"Use other words, or remove {flag}."
            )
        self._sorted = sorted(self._words)
        self._is_word_char = np.array([is_word_char(token, raw_bytes) for token in self._tokens])
        self._cached_min_tokens = lru_cache(4096)(self._compute_min_tokens)
        self.start = ""
        for token in tokenizer.encode(prompt[-100:]):
            self.start = self.advance(self.start, token)
        if self.min_tokens_at_start() == NEVER:
            self.start = _AFTER_UNLISTED_WORD

    def advance(self, state: str, token: int) -> str:
        char = self._tokens[token]
        is_inner = char in _INNER and state != "" and state[-1] not in _INNER
        return state + char if self._is_word_char[token] or is_inner else ""

    def min_tokens_to_accept(self, state: str) -> Floats:
        return self._cached_min_tokens(state)

    def min_tokens_at_start(self) -> float:
        if self._is_complete(self.start):
            return 0
        return float(self.min_tokens_to_accept(self.start).min()) + 1

    def _is_complete(self, state: str) -> bool:
        word = state.rstrip(_INNER)  # An apostrophe at the end is a closing quotation mark.
        return word in self._words or word in ("", _AFTER_UNLISTED_WORD)

    def _compute_min_tokens(self, state: str) -> Floats:
        min_tokens = np.where(self._is_word_char | (not self._is_complete(state)), NEVER, 0)
        # The longer words that start with `state` are next to each other in the sorted list.
        first = bisect.bisect_right(self._sorted, state)
        last = bisect.bisect_right(self._sorted, state + "\U0010ffff")
        for word in self._sorted[first:last]:
            token = self._ids[word[len(state)]]
            min_tokens[token] = min(min_tokens[token], len(word) - len(state) - 1)
        return min_tokens


def word_pattern(chars: Iterable[str], raw_bytes: bool) -> str:
    """Return a regular expression for one word that is made of these characters."""
    letters = re.escape(_letters(chars, raw_bytes))
    return f"[{letters}]+(?:[{_INNER}][{letters}]+)*"


def find_words(chunks: Iterable[str], raw_bytes: bool) -> Counter[str]:
    words, remainder = Counter[str](), ""
    for chunk in itertools.chain(chunks, " "):
        text = remainder + chunk
        chars = set(text)
        # The last word may end in the next chunk.
        complete = text.rstrip(_letters(chars, raw_bytes) + _INNER)
        remainder = text[len(complete) :]
        words.update(re.findall(word_pattern(chars, raw_bytes), complete))
    return words


def _letters(chars: Iterable[str], raw_bytes: bool) -> str:
    """The "a" keeps a character class from being empty."""
    return "a" + "".join(sorted(char for char in chars if is_word_char(char, raw_bytes)))


def read_word_list(path: Path, model: SavedModel) -> set[str]:
    """Return each word as listed, capitalised and in upper case, if the model has capitals."""
    raw_bytes = model.cleaning.raw_bytes
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_WORD_LIST_BYTES + 1)
        if len(content) > _MAX_WORD_LIST_BYTES:
            raise ValueError(f"the limit is {_MAX_WORD_LIST_BYTES:,} bytes")
        text = content.decode("latin-1" if raw_bytes else "utf-8-sig")
    except (OSError, ValueError) as error:
        raise CharRNNError(f"Can't read --word_list {path} as UTF-8 text: {error}.") from error
    words = find_words([model.cleaning.apply(text)], raw_bytes)
    if not any(map(str.isupper, model.tokenizer.tokens)):
        return set(map(str.lower, words))
    return {form for word in words for form in (word, word[0].upper() + word[1:], word.upper())}


def has_unspaced_script(tokenizer: Tokenizer) -> bool:
    frequent_letters = list(filter(is_letter, tokenizer.tokens))[:20]
    return 2 * sum(map(is_unspaced, frequent_letters)) > len(frequent_letters)


def check_script_has_spaces(flag: str, tokenizer: Tokenizer) -> None:
    unspaced = list(filter(is_unspaced, tokenizer.tokens))
    if has_unspaced_script(tokenizer):
        raise CharRNNError(
            f"{flag} can't tell where words end, because this model's script has no spaces between "
            f"them: {describe(unspaced, 5)}. Remove {flag}."
        )
    if unspaced:
        log.warning("%s does not restrict scripts without spaces: %s", flag, describe(unspaced, 5))


def is_word_char(char: str, raw_bytes: bool = False) -> bool:
    if raw_bytes and len(char) == 1 and "\x80" <= char <= "\xff":
        return True  # This byte is part of a multi-byte character, which may be a letter.
    # Format characters, such as the zero-width joiner, don't end a word. The zero-width space does.
    is_joiner = len(char) == 1 and unicodedata.category(char) == "Cf" and char != "\u200b"
    return char == UNKNOWN or is_joiner or (is_letter(char) and not is_unspaced(char))


class LeadingSpace(Constraint[bool]):
    """The first word token must start with a space. The state is true before that token."""

    flag, start = "the space at the end of the prompt", True

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._mask = np.array([0 if token[0] == " " else NEVER for token in tokenizer.tokens])

    def advance(self, state: bool, token: int) -> bool:
        return False

    def min_tokens_to_accept(self, state: bool) -> Floats | float:
        return self._mask if state else 0.0
