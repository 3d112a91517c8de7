"""What a token is: a character or a byte, or a special one. For words, see word_tokenizer.py."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.errors import CharRNNError, describe

# In a string the special tokens are lone surrogates, which no decoded text holds.
END = "\ud800"  # closes a record
UNKNOWN = "\ud801"  # stands for the characters that --max_vocab left out
LABEL = "\ud802"  # with a name after it, one token that comes before a record's text
SPELL = "\udfff"  # with a character after it, one token of a rare word that is spelt out
_NAMES = {END: "<end>", UNKNOWN: "<unk>"}
_SPECIAL = END, UNKNOWN, LABEL, SPELL
_KINDS = {LABEL: "label", SPELL: "spell"}
_NAMED = {name: token for token, name in _NAMES.items()}


class Tokenizer:
    """Text to ids and back. With `records`, every text is a whole one, with an end."""

    has_words = False

    def __init__(self, tokens: Iterable[str], records: bool = False) -> None:
        self.tokens, self.has_records = tuple(tokens), records
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        if len(self.ids) < len(self.tokens) or not self.tokens or "" in self.ids:
            raise ValueError("the vocabulary is empty or has a repeated character")
        self.labels = tuple(token[1:] for token in self.tokens if token.startswith(LABEL))
        if not self.has_words and sum(len(each) != 1 for each in self.tokens) != len(self.labels):
            raise ValueError("the vocabulary has an entry that is not one character")
        if records and END not in self.ids:
            raise ValueError("the vocabulary has no end-of-record token")

    @classmethod
    def from_names(cls, names: Iterable[str], records: bool = False) -> Self:
        return cls(map(_token_named, names), records)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The tokens as files and users see them: characters, "<end>", "<unk>", "<label NAME>"."""
        return tuple(map(_name_of, self.tokens))

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, text: str) -> Ints:
        """Each token's id, or -1 where it has none."""
        return self._id_by_code.take(code_points(text), mode="clip")

    def decode(self, ids: Ints | Sequence[int]) -> str:
        return "".join([self.tokens[index] for index in np.asarray(ids).tolist()])

    def plain(self, ids: Ints) -> str:
        """For long texts. A label is its mark alone."""
        codes = code_points("".join(token[0] for token in self.tokens))
        return codes[ids].astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")

    def count_chars(self, ids: Ints) -> int:
        return ids.size

    def pieces(self, text: str) -> Sequence[str]:
        """The text of each id that `encode` gives."""
        return text

    def rejoined(self, chunks: Iterable[str]) -> Iterable[str]:
        """The same text, in chunks that cut no token in two."""
        return chunks

    def allowed(self, logits: Floats, last_ids: Ints) -> Floats:
        """The logits [B, V], less those of the tokens that may not be written after ids [B]."""
        if not self.never_written:
            return logits
        allowed = logits.copy()
        allowed[:, self._never_written] = -np.inf
        return allowed

    def readable(self, ids: Ints | Sequence[int]) -> str:
        """What was written, without a record's end."""
        return self.decode(ids).removesuffix(END)

    def missing(self, text: str) -> list[str]:
        return [token for token in dict.fromkeys(text) if token not in self.ids]

    def whole(self, text: str) -> str:
        """With all that shows where the text starts and ends."""
        return self.ending + text + self.ending

    @property
    def ending(self) -> str:
        """What closes a text."""
        return END if self.has_records else ""

    @property
    def end_id(self) -> int | None:
        return self.ids[END] if self.has_records else None

    def opening(self, label: str | None = None) -> list[int]:
        """The ids before any text: a record starts where the one before it ended."""
        return [
            self.ids[each] for each in [END] * self.has_records + [f"{LABEL}{label}"] * bool(label)
        ]

    def find_label(self, name: str) -> str:
        for label in self.labels:
            if label_key(label) == label_key(name):
                return label
        if not self.labels:
            raise CharRNNError("This model has no labels. Train with --label_field or --label_by.")
        known = describe(sorted(self.labels), 100)
        raise CharRNNError(f"This model has no label {name!r}. Its labels are: {known}")

    @cached_property
    def never_written(self) -> list[int]:
        special = (at for at, token in enumerate(self.tokens) if token[0] in _SPECIAL)
        return [at for at in special if at != self.end_id]

    @cached_property
    def _never_written(self) -> Ints:
        return np.array(self.never_written)

    @property
    def commonest(self) -> str:
        return next(token for token in self.tokens if token[0] not in _SPECIAL)

    def extended(self, other: Self) -> Self:
        """For `other`'s text. Our characters keep their ids, and the labels are its own."""
        unlabelled = [token for token in self.tokens if not token.startswith(LABEL)]
        return type(self)(dict.fromkeys([*unlabelled, *other.tokens]), other.has_records)

    def ids_in(self, other: Self) -> Ints:
        """For each of our ids, the same token's in `other`."""
        return np.array([other.ids[token] for token in self.tokens], np.int32)

    @cached_property
    def _id_by_code(self) -> Ints:
        codes = code_points("".join(token[0] for token in self.tokens))
        table = np.full(codes.max() + 2, -1, np.int32)  # the last entry catches all higher codes
        table[codes] = np.arange(len(codes))
        return table


def label_key(name: str) -> str:
    """Names that differ only in case or spacing are one label."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def _name_of(token: str) -> str:
    return f"<{_KINDS[token[0]]} {token[1:]}>" if token[0] in _KINDS else _NAMES.get(token, token)


def _token_named(name: str) -> str:
    if named := re.fullmatch("<(label|spell) (.+)>", name, re.DOTALL):
        return (LABEL if named[1] == "label" else SPELL) + named[2]
    return _NAMED.get(name, name)


def code_points(text: str) -> Ints:
    return np.array([text]).view(np.uint32)[: len(text)]


def record_hash(record: str) -> int:
    """64 bits that stand for a record. Model files hold these, so the function is fixed."""
    digest = hashlib.blake2b(record.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")
