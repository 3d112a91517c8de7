"""What a token is: a character or a byte, or one of two special ones."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from charrnn.arrays import Ints

# In a string the special tokens are lone surrogates, which no decoded text holds.
END = "\ud800"  # closes a record
UNKNOWN = "\ud801"  # stands for the characters that --max_vocab left out
_NAMES = {END: "<end>", UNKNOWN: "<unk>"}
_NAMED = {name: token for token, name in _NAMES.items()}


class Tokenizer:
    """Text to ids and back. With `records`, every text is a whole one, with an end."""

    def __init__(self, tokens: Iterable[str], records: bool = False) -> None:
        self.tokens, self.has_records = tuple(tokens), records
        self.ids = {token: index for index, token in enumerate(self.tokens)}
        if len(self.ids) < len(self.tokens) or not self.tokens:
            raise ValueError("the vocabulary is empty or has a repeated character")
        if not all(isinstance(token, str) and len(token) == 1 for token in self.tokens):
            raise ValueError("the vocabulary has an entry that is not one character")
        if records and END not in self.ids:
            raise ValueError("the vocabulary has no end-of-record token")

    @classmethod
    def from_names(cls, names: Iterable[str], records: bool = False) -> Self:
        return cls((_NAMED.get(name, name) for name in names), records)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The tokens as files and users see them: characters, "<end>" and "<unk>"."""
        return tuple(_NAMES.get(token, token) for token in self.tokens)

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, text: str) -> Ints:
        """Each token's id, or -1 where it has none."""
        return self._id_by_code.take(code_points(text), mode="clip")

    def decode(self, ids: Ints | Sequence[int]) -> str:
        return "".join([self.tokens[index] for index in np.asarray(ids).tolist()])

    def readable(self, ids: Ints | Sequence[int]) -> str:
        """What was written, without a record's end."""
        return self.decode(ids).removesuffix(END)

    def missing(self, text: str) -> list[str]:
        return [token for token in dict.fromkeys(text) if token not in self.ids]

    @property
    def end_id(self) -> int | None:
        return self.ids[END] if self.has_records else None

    @property
    def opening(self) -> str:
        """What comes before any text: a record starts where the one before it ended."""
        return END if self.has_records else ""

    def whole(self, text: str) -> str:
        """With all that shows where the text starts and ends."""
        return END + text + END if self.has_records else text

    @property
    def never_written(self) -> list[int]:
        return [self.ids[each] for each in _NAMES if self.ids.get(each) not in (None, self.end_id)]

    @property
    def commonest(self) -> str:
        return next(token for token in self.tokens if token not in _NAMES)

    def extended(self, other: Self) -> Self:
        """For `other`'s text. Our tokens keep their ids, and its new ones follow them."""
        return type(self)(dict.fromkeys(self.tokens + other.tokens), other.has_records)

    def ids_in(self, other: Self) -> Ints:
        """For each of our ids, the same token's in `other`."""
        return np.array([other.ids[token] for token in self.tokens], np.int32)

    @cached_property
    def _id_by_code(self) -> Ints:
        codes = code_points("".join(self.tokens))
        table = np.full(codes.max() + 2, -1, np.int32)  # the last entry catches all higher codes
        table[codes] = np.arange(len(codes))
        return table


def code_points(text: str) -> Ints:
    return np.array([text]).view(np.uint32)[: len(text)]


def record_hash(record: str) -> int:
    """64 bits that stand for a record. Model files hold these, so the function is fixed."""
    digest = hashlib.blake2b(record.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")
