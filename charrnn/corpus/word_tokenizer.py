"""Words as tokens. A token is a word with any space before it, or one other character.

A word that is too rare for the vocabulary is spelt out, in tokens that are never sampled. So no
text is lost, and a loss can be set against that of a model of characters.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.corpus.letters import APOSTROPHES, is_letter, is_unspaced
from charrnn.corpus.tokenizer import END, LABEL, SPELL, Tokenizer

_LONGEST_HELD = 10_000


def tokenizer_named(names: Sequence[str], records: bool = False) -> Tokenizer:
    has_words = any(name.startswith("<spell ") for name in names)
    return (WordTokenizer if has_words else Tokenizer).from_names(names, records)


def piece_pattern(chars: Iterable[str]) -> str:
    """Matches one token's text, in Python and in the page."""
    letters = "".join(sorted(char for char in chars if is_letter(char) and not is_unspaced(char)))
    word = f"[{letters or 'a'}]+"
    return rf" ?{word}(?:[{APOSTROPHES}]{word})*|[\s\S]"


class WordTokenizer(Tokenizer):
    has_words = True

    @cached_property
    def texts(self) -> list[str]:
        """By id. A label is its mark alone."""
        return [LABEL if token[0] == LABEL else token.removeprefix(SPELL) for token in self.tokens]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(piece_pattern(self._chars))

    def encode(self, text: str) -> Ints:
        ids = itertools.chain.from_iterable(map(self._ids_of, self.pattern.findall(text)))
        return np.fromiter(ids, np.int32)

    def decode(self, ids: Ints | Sequence[int]) -> str:
        return super().decode(ids).replace(SPELL, "")

    def plain(self, ids: Ints) -> str:
        return "".join(map(self.texts.__getitem__, ids.tolist()))

    def count_chars(self, ids: Ints) -> int:
        return int(self._lengths[ids].sum())

    def pieces(self, text: str) -> Sequence[str]:
        found = self.pattern.findall(text)
        return [each for piece in found for each in ([piece] if piece in self.ids else piece)]

    def rejoined(self, chunks: Iterable[str]) -> Iterator[str]:
        return cut_between_words(chunks)

    def missing(self, text: str) -> list[str]:
        pairs = zip(self.pieces(text), self.encode(text).tolist(), strict=True)
        return list(dict.fromkeys(piece for piece, index in pairs if index < 0))

    def allowed(self, logits: Floats, last_ids: Ints) -> Floats:
        """Nor may one word run into the next."""
        starts, ends = self._letters_at_edges
        return np.where(ends[last_ids, None] & starts, -np.inf, super().allowed(logits, last_ids))

    def _ids_of(self, piece: str) -> Iterable[int]:
        if (index := self._id_of_text.get(piece)) is not None:
            return (index,)
        return [self.ids.get(SPELL + char, -1) for char in piece]

    @cached_property
    def _id_of_text(self) -> dict[str, int]:
        labels = (at for at, token in enumerate(self.tokens) if token[0] == LABEL)
        return self.ids | {LABEL: next(labels, -1)}

    @cached_property
    def _chars(self) -> set[str]:
        return set("".join(self.texts))

    @cached_property
    def _lengths(self) -> Ints:
        return np.array(list(map(len, self.texts)))

    @cached_property
    def _letters_at_edges(self) -> tuple[np.ndarray, np.ndarray]:
        letters = {char for char in self._chars if is_letter(char) and not is_unspaced(char)}
        starts, ends = ([text[at] in letters for text in self.texts] for at in (0, -1))
        return np.array(starts), np.array(ends)


def cut_between_words(chunks: Iterable[str]) -> Iterator[str]:
    held = ""
    for chunk in chunks:
        text = held + chunk
        cut = max(text.rfind(char) for char in (" ", "\n", END))
        cut = max(cut, 0) if len(text) - cut < _LONGEST_HELD else len(text)
        yield text[:cut]
        held = text[cut:]
    yield held
