"""Characters and their ids."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from charrnn.arrays import Ints

# Two tokens are not characters. In a string they are lone surrogates, which no decoded text holds.
END = "\ud800"  # closes a record
UNKNOWN = "\ud801"  # stands for the characters that --max_vocab left out
_NAMES = {END: "<end>", UNKNOWN: "<unk>"}
_NAMED = {name: token for token, name in _NAMES.items()}


def code_points(text: str) -> Ints:
    return np.array([text]).view(np.uint32)[: len(text)]


def record_hash(record: str) -> int:
    """64 bits that stand for a record. Model files hold these, so the function is fixed."""
    digest = hashlib.blake2b(record.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def describe(chars: Sequence[str], most: int = 12) -> str:
    """A short list for a message, with invisible characters escaped."""
    more = f" and {len(chars) - most:,} more" if len(chars) > most else ""
    return " ".join(_NAMES.get(char) or repr(char) for char in chars[:most]) + more


class Vocabulary:
    def __init__(self, chars: Iterable[str]) -> None:
        self.chars = tuple(chars)
        self.ids = {char: index for index, char in enumerate(self.chars)}
        if len(self.ids) < len(self.chars) or not self.chars:
            raise ValueError("the vocabulary is empty or has a repeated character")
        if not all(isinstance(char, str) and len(char) == 1 for char in self.chars):
            raise ValueError("the vocabulary has an entry that is not one character")

    @classmethod
    def from_names(cls, names: Iterable[str]) -> Self:
        return cls(_NAMED.get(name, name) for name in names)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The tokens as files and users see them: characters, "<end>" and "<unk>"."""
        return tuple(_NAMES.get(char, char) for char in self.chars)

    def __len__(self) -> int:
        return len(self.chars)

    def encode(self, text: str) -> Ints:
        """Each character's id, or -1 where it has none."""
        return self._id_by_code.take(code_points(text), mode="clip")

    def decode(self, ids: Ints | Sequence[int]) -> str:
        return "".join([self.chars[index] for index in np.asarray(ids).tolist()])

    def missing(self, chars: Iterable[str]) -> list[str]:
        return [char for char in dict.fromkeys(chars) if char not in self.ids]

    @cached_property
    def _id_by_code(self) -> Ints:
        codes = code_points("".join(self.chars))
        table = np.full(codes.max() + 2, -1, np.int32)  # the last entry catches all higher codes
        table[codes] = np.arange(len(codes))
        return table
