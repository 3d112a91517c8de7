"""--real_words and --word_list: every word is one of a given set.

A word is a run of letters, digits, accents and underscores, with any apostrophes inside it.
"""

import bisect
import itertools
import logging
import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from charrnn.arrays import Floats
from charrnn.corpus.letters import APOSTROPHES, is_letter, is_unspaced
from charrnn.corpus.tokenizer import UNKNOWN, Tokenizer
from charrnn.errors import CharRNNError, describe
from charrnn.inference.constraints.base import NEVER, Constraint

log = logging.getLogger(__name__)

_FINISHED = " "  # the state after a prime that ends in a word of its own


def _is_in_words(char: str, raw_bytes: bool) -> bool:
    if raw_bytes and len(char) == 1 and "\x80" <= char <= "\xff":
        return True  # a part of some character that we can't see
    return char == UNKNOWN or (is_letter(char) and not is_unspaced(char))


def find_words(chunks: Iterable[str], raw_bytes: bool) -> set[str]:
    words, held = set[str](), ""
    for chunk in itertools.chain(chunks, " "):
        text = held + chunk
        letters = "a" + "".join(char for char in set(text) if _is_in_words(char, raw_bytes))
        whole = text.rstrip(letters + APOSTROPHES)  # the last word may go on in the next chunk
        run, held = f"[{re.escape(letters)}]+", text[len(whole) :]
        words.update(re.findall(f"{run}(?:[{APOSTROPHES}]{run})*", whole))
    return words


def require_spaced_script(flag: str, tokenizer: Tokenizer) -> None:
    unspaced = list(filter(is_unspaced, tokenizer.tokens))
    commonest = list(filter(is_letter, tokenizer.tokens))[:20]
    if 2 * sum(map(is_unspaced, commonest)) > len(commonest):
        raise CharRNNError(
            f"{flag} can't tell where words end, since this model's script has no spaces between "
            f"them: {describe(unspaced, 5)}. Leave it out."
        )
    if unspaced:
        log.warning("%s leaves scripts that have no spaces alone: %s", flag, describe(unspaced, 5))


class Words(Constraint[str]):
    """Its state is the word so far."""

    def __init__(
        self, flag: str, words: set[str], tokenizer: Tokenizer, raw_bytes: bool, prime: str
    ) -> None:
        self.flag, self._tokens, self._ids = flag, tokenizer.tokens, tokenizer.ids
        self._words = set(filter((tokenizer.ids.keys() - {UNKNOWN}).issuperset, words))
        if not self._words:
            raise CharRNNError(f"{flag} has no word that is made of this model's characters.")
        self._sorted = sorted(self._words)
        self.is_letter = np.array([_is_in_words(token, raw_bytes) for token in self._tokens])
        self._needs = lru_cache(4096)(self._find_needs)
        self.start = ""
        for token in tokenizer.encode(prime[-100:]):
            self.start = self.after(self.start, token)
        if self.start_needs() == NEVER:
            self.start = _FINISHED

    def after(self, state: str, token: int) -> str:
        char = self._tokens[token]
        is_inside = char in APOSTROPHES and state != "" and state[-1] not in APOSTROPHES
        return state + char if self.is_letter[token] or is_inside else ""

    def needs(self, state: str) -> Floats:
        return self._needs(state)

    def start_needs(self) -> float:
        return 0 if self._is_whole(self.start) else float(self.needs(self.start).min()) + 1

    def _is_whole(self, state: str) -> bool:
        word = state.rstrip(APOSTROPHES)  # a closing quote
        return word in self._words or word in ("", _FINISHED)

    def _find_needs(self, state: str) -> Floats:
        needs = np.where(self.is_letter | (not self._is_whole(state)), NEVER, 0)
        first = bisect.bisect_right(self._sorted, state)
        for word in self._sorted[first : bisect.bisect(self._sorted, state + "\U0010ffff")]:
            token = self._ids[word[len(state)]]
            needs[token] = min(needs[token], len(word) - len(state) - 1)
        return needs
