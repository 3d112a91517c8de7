"""A part of a corpus as one long row of ids, read straight from the mapped file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from charrnn.arrays import Ints

_BLOCK = 1 << 22


@dataclass(frozen=True, eq=False)
class Stream:
    """Running text."""

    ids: Ints
    renumbering: Ints | None = None  # to the ids of a model that has a vocabulary already
    chars_in_words: int | None = None  # where the ids are of words

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def records(self) -> int | None:
        return None

    @property
    def chars(self) -> int:
        return self.chars_in_words or len(self)

    @property
    def chars_per_token(self) -> float:
        """A token's loss over this is a character's. Special tokens count as characters."""
        return self.chars / max(len(self), 1) or 1.0

    def blocks(self, size: int = 1 << 18) -> Iterator[Ints]:
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self))))

    def take(self, positions: Ints) -> Ints:
        ids = self.ids[self._in_file(positions)]
        return (ids if self.renumbering is None else self.renumbering[ids]).astype(np.int32)

    def shuffled(self, rng: np.random.Generator) -> Self:
        return self

    def _in_file(self, positions: Ints) -> Ints:
        return positions


@dataclass(frozen=True, eq=False, kw_only=True)
class Passages(Stream):
    """Some stretches of the file, joined.

    The text is never copied. A position is found in `_ends`, and followed back into the file.
    """

    starts: Ints  # of each, in the file
    lengths: Ints

    def __len__(self) -> int:
        return int(self._ends[-1])

    @cached_property
    def _ends(self) -> Ints:
        return self.lengths.cumsum(dtype=np.int64)

    def _in_file(self, positions: Ints) -> Ints:
        passage = self._ends.searchsorted(positions, side="right")
        return positions - self._ends[passage] + self.lengths[passage] + self.starts[passage]


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordStream(Passages):
    """Records joined in some order: END, a record, END, a record, END."""

    specials: int = 1  # in each record, and in its length: its END, and perhaps its label

    def __len__(self) -> int:
        return super().__len__() + 1 if len(self.starts) else 0

    @property
    def records(self) -> int:
        return len(self.starts)

    @property
    def chars(self) -> int:
        return self.chars_in_words or max(len(self) - 1 - self.specials * self.records, 0)

    @property
    def chars_per_token(self) -> float:
        return (self.chars + self.specials * self.records) / max(len(self) - 1, 1) or 1.0

    def select(self, chosen: Ints | slice) -> Self:
        return replace(self, starts=self.starts[chosen], lengths=self.lengths[chosen])

    def shuffled(self, rng: np.random.Generator) -> Self:
        order = np.arange(self.records, dtype=self.starts.dtype)
        rng.shuffle(order)
        return self.select(order)

    def _in_file(self, positions: Ints) -> Ints:
        # The opening END is the last record's.
        return super()._in_file((positions - 1) % self._ends[-1])


def find_records(ids: Ints, end_id: int, specials: int = 1) -> RecordStream:
    offset_type = np.uint32 if len(ids) < 2**32 else np.int64
    borders: list[Ints] = [np.zeros(1, offset_type)]
    for start in range(0, len(ids), _BLOCK):
        ends = np.flatnonzero(ids[start : start + _BLOCK] == end_id)
        borders.append((ends + start + 1).astype(offset_type))
    joined = np.concatenate(borders)
    return RecordStream(ids, starts=joined[:-1], lengths=np.diff(joined), specials=specials)


def count_ids(ids: Ints, vocab_size: int) -> list[int]:
    counts = np.zeros(vocab_size, np.int64)
    for start in range(0, len(ids), _BLOCK):
        counts += np.bincount(ids[start : start + _BLOCK], minlength=vocab_size)
    return counts.tolist()
