"""Word-level tokens. A token is a word with the space before it, or one other character.

A word that is too rare for the vocabulary is spelt out, in tokens that are never sampled. No text
is lost that way, so the loss can be compared with the loss of a character-level model.
"""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data.corpus import Corpus, Decoys, Splits, Stream, find_records
from charrnn.data.tokenizer import END, LABEL, SPELL, Tokenizer
from charrnn.options import DataOptions

if TYPE_CHECKING:
    from charrnn.data.splits import Split

DEFAULT_MAX_VOCAB = 10_000
_MAX_PENDING_CHARS = 10_000
APOSTROPHES = "'\u2019"
_UNSPACED_SCRIPTS = re.compile("CJK|IDEOGRAPHIC|HIRAGANA|KATAKANA|THAI|LAO|KHMER|MYANMAR|TIBETAN")


def is_letter(char: str) -> bool:
    return len(char) == 1 and (
        char.isalnum() or char == "_" or unicodedata.category(char)[0] == "M"
    )


@cache
def is_unspaced(char: str) -> bool:
    """Return whether this letter belongs to a script that has no spaces between words."""
    return is_letter(char) and bool(_UNSPACED_SCRIPTS.search(unicodedata.name(char, "")))


def tokenizer_from_names(names: Sequence[str], records: bool = False) -> Tokenizer:
    has_words = any(name.startswith("<spell ") for name in names)
    return (WordTokenizer if has_words else Tokenizer).from_names(names, records)


def token_pattern(chars: Iterable[str]) -> str:
    """Return a regular expression that matches one token, in Python and in JavaScript."""
    letters = "".join(sorted(char for char in chars if is_letter(char) and not is_unspaced(char)))
    word = f"[{letters or 'a'}]+"
    return rf" ?{word}(?:[{APOSTROPHES}]{word})*|[\s\S]"


class WordTokenizer(Tokenizer):
    has_words = True

    @cached_property
    def texts(self) -> list[str]:
        """The text of each id. A label is LABEL, without its name."""
        return [LABEL if token[0] == LABEL else token.removeprefix(SPELL) for token in self.tokens]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(token_pattern(self._chars))

    def encode(self, text: str) -> Ints:
        ids = itertools.chain.from_iterable(map(self._ids_of, self.pattern.findall(text)))
        return np.fromiter(ids, np.int32)

    def decode(self, ids: Ints | Sequence[int]) -> str:
        return super().decode(ids).replace(SPELL, "")

    def decode_fast(self, ids: Ints) -> str:
        return "".join(map(self.texts.__getitem__, ids.tolist()))

    def count_chars(self, ids: Ints) -> int:
        return int(self._lengths[ids].sum())

    def pieces(self, text: str) -> Sequence[str]:
        pieces: list[str] = []
        for piece in self.pattern.findall(text):
            pieces += [piece] if piece in self.ids else list(piece)
        return pieces

    def align_chunks(self, chunks: Iterable[str]) -> Iterator[str]:
        return cut_between_words(chunks)

    def missing(self, text: str) -> list[str]:
        pairs = zip(self.pieces(text), self.encode(text).tolist(), strict=True)
        return list(dict.fromkeys(piece for piece, index in pairs if index < 0))

    def mask_logits(self, logits: Floats, last_ids: Ints) -> Floats:
        """Also mask the words that would be joined to the previous word without a space."""
        starts_with_letter, ends_with_letter = self._letters_at_edges
        is_joined = ends_with_letter[last_ids, None] & starts_with_letter  # [B, V]
        return np.where(is_joined, -np.inf, super().mask_logits(logits, last_ids))

    def _ids_of(self, piece: str) -> Iterable[int]:
        if (index := self._id_of_text.get(piece)) is not None:
            return (index,)
        return [self.ids.get(SPELL + char, -1) for char in piece]

    @cached_property
    def _id_of_text(self) -> dict[str, int]:
        labels = (index for index, token in enumerate(self.tokens) if token[0] == LABEL)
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
        starts = [text[0] in letters for text in self.texts]
        ends = [text[-1] in letters for text in self.texts]
        return np.array(starts), np.array(ends)


def cut_between_words(chunks: Iterable[str]) -> Iterator[str]:
    pending = ""
    for chunk in chunks:
        text = pending + chunk
        cut = max(text.rfind(char) for char in (" ", "\n", END))
        cut = max(cut, 0) if len(text) - cut < _MAX_PENDING_CHARS else len(text)
        yield text[:cut]
        pending = text[cut:]
    yield pending


def tokenizer_for(
    corpus: Corpus, split: "Split", options: DataOptions, decoys: Decoys | None = None
) -> Tokenizer:
    """Return the tokenizer that --tokens selects.

    The words are counted in the training split only. A word that occurs once is spelt out, which
    teaches the model how likely unseen words are.
    """
    chars = corpus.tokenizer
    if options.tokens == "char":
        return chars
    pattern, counts = re.compile(token_pattern(chars.tokens)), Counter[str]()
    for text in _texts(split.streams(corpus, decoys).train, chars):
        counts.update(pattern.findall(text))
    del counts[END], counts[LABEL]
    max_vocab = options.max_vocab or DEFAULT_MAX_VOCAB
    # The rest of the vocabulary is reserved for the tokens that spell rare words.
    ranked = counts.most_common(max(max_vocab - len(chars), max_vocab // 2))
    words = [word for word, count in ranked if count > 1 or word == ranked[0][0]]
    special = [token for token in chars.tokens if token[0] in (END, LABEL)]
    # A punctuation mark that is a token needs no spelling token, unless it can occur in a word.
    signs = {word for word in words if len(pattern.findall(word + word)) == 2} - {" ", *APOSTROPHES}
    spelling = [SPELL + char for char in chars.tokens if char not in signs and char not in special]
    return WordTokenizer([*words, *(spelling or [f"{SPELL} "]), *special], chars.has_records)


def splits_for(
    corpus: Corpus, split: "Split", tokenizer: Tokenizer, decoys: Decoys | None = None
) -> Splits:
    """Return the splits in this tokenizer's ids. Their text doesn't depend on the tokenizer."""
    splits = split.streams(corpus, decoys)
    if not tokenizer.has_words:
        return splits.renumbered(corpus.tokenizer, tokenizer)
    return Splits(*(_as_words(part, corpus.tokenizer, tokenizer) for part in splits))


def _as_words(part: Stream, chars: Tokenizer, words: Tokenizer) -> Stream:
    id_type = np.min_scalar_type(len(words))
    ids = np.concatenate([words.encode(text).astype(id_type) for text in _texts(part, chars)])
    if words.labels:  # The decoded text had no label names, so their ids are copied separately.
        label_ids = np.array([words.ids[char] if char[0] == LABEL else -1 for char in chars.tokens])
        labels = [block[block >= 0] for block in map(label_ids.take, part.blocks())]
        ids[ids == words.encode(LABEL)[0]] = np.concatenate([np.empty(0, int), *labels])
    if words.end_id is None:
        return Stream(ids, chars_in_words=part.chars)
    records = find_records(ids[1:], words.end_id, 2 if words.labels else 1)
    return replace(records, chars_in_words=part.chars)


def _texts(part: Stream, chars: Tokenizer) -> Iterator[str]:
    return cut_between_words(map(chars.decode_fast, part.blocks()))
