"""A preprocessed corpus, and its splits as streams of ids that are read from the mapped cache."""

import itertools
import mmap
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from charrnn.arrays import Floats, Ints
from charrnn.data.cleaning import Cleaning
from charrnn.data.sensitive import Secrets
from charrnn.data.tokenizer import END, LABEL, UNKNOWN, Tokenizer
from charrnn.files import replacing
from charrnn.options import DataOptions

QUOTE_INDEX = ".charrnn-quotes.npz"  # The cache of a large corpus also has this file.
MAX_LIST_ITEM_CHARS = 40  # Records that are all this short, such as names, are a list.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_SCAN_BLOCK = 1 << 22
_DECODE_BLOCK = 1 << 18
_PREVIEW_LINES, _PREVIEW_LINE_CHARS, _PREVIEW_SCAN_CHARS = 3, 200, 100_000


class Decoys(NamedTuple):
    """Random letters and digits that take the place of a text's secrets in training.

    They differ at every position and in every epoch, so the model learns only a secret's shape.
    """

    spans: Ints  # [N, 2], as in `Secrets`
    choices: Ints  # [V, 256]: for each id, ids of the same kind, such as digits or capitals
    salt: int = 0

    @classmethod
    def of(cls, corpus: "Corpus") -> Self | None:
        if not len(corpus.secrets.spans):
            return None
        tokens, counts = corpus.tokenizer.tokens, np.array(corpus.counts, float)
        kinds = np.array([unicodedata.category(token[0]) for token in tokens])
        counts[kinds == "Nd"] = 1  # The digits' frequencies could come from the secrets.
        choices, rng = np.empty((len(tokens), 256), corpus.ids.dtype), np.random.default_rng(0)
        for is_kind in (kinds == kind for kind in np.unique(kinds)):
            weights = (counts + 1e-9) * is_kind
            choices[is_kind] = rng.choice(len(tokens), 256, p=weights / weights.sum())
        return cls(corpus.secrets.spans, choices)

    def apply(self, ids: Ints, positions: Ints) -> Ints:
        is_secret = self.spans.ravel().searchsorted(positions, side="right") % 2 == 1
        with np.errstate(over="ignore"):
            hashes = (np.asarray(positions, np.uint64) + np.uint64(self.salt)) * _MIXER
            hashes = (hashes ^ hashes >> np.uint64(32)) * _MIXER >> np.uint64(56)
        return np.where(is_secret, self.choices[ids, hashes], ids)


@dataclass(frozen=True, eq=False)
class Stream:
    """Continuous text as one long sequence of ids. It can be indexed like a NumPy array."""

    ids: Ints
    id_map: Ints | None = None  # It maps the cache's ids to the ids of an existing model.
    chars_in_words: int | None = None  # the length in characters, if the tokens are words
    decoys: Decoys | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int | slice | Ints) -> Ints:
        length = len(self)
        if isinstance(index, slice):
            return self.take(np.arange(*index.indices(length)))
        positions = np.asarray(index)
        if positions.dtype == bool:
            return np.asarray(self)[positions]
        lowest, highest = positions.min(initial=0), positions.max(initial=-1)
        if lowest < -length or highest >= length:
            raise IndexError(f"The index is out of bounds for a text of {length} tokens.")
        return self.take(positions % length if lowest < 0 else positions)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Ints:
        """Copy the whole text into memory."""
        return np.concatenate(
            [np.empty(0, np.int32), *self.blocks()], dtype=dtype, casting="unsafe"
        )

    @property
    def size(self) -> int:
        return len(self)

    @property
    def records(self) -> int | None:
        return None

    @property
    def chars(self) -> int:
        return self.chars_in_words or len(self)

    @property
    def chars_per_token(self) -> float:
        """The loss per token divided by this is the loss per character, with special tokens."""
        return self.chars / max(len(self), 1) or 1.0

    def blocks(self, size: int = _DECODE_BLOCK) -> Iterator[Ints]:
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self))))

    def count(self, vocab_size: int, limit: int) -> Ints:
        """Count each id [V] at up to `limit` evenly spaced positions."""
        positions = np.linspace(0, len(self) - 1, min(len(self), limit)).astype(np.int64)
        return np.bincount(self.take(positions), minlength=vocab_size)

    def frequencies(self, vocab_size: int, limit: int) -> Floats:
        counts = self.count(vocab_size, limit) + 0.1  # No token is impossible.
        return counts / counts.sum()

    def take(self, positions: Ints) -> Ints:
        ids = self.ids[in_file := self._file_positions(positions)]
        ids = self.decoys.apply(ids, in_file) if self.decoys else ids
        return (ids if self.id_map is None else self.id_map[ids]).astype(np.int32)

    def shuffled(self, rng: np.random.Generator) -> Self:
        """Return an epoch's text. Records come in a random order, and any decoys are new."""
        if not self.decoys:
            return self
        return replace(self, decoys=self.decoys._replace(salt=int(rng.integers(2**62))))

    def _file_positions(self, positions: Ints) -> Ints:
        return positions


@dataclass(frozen=True, eq=False, kw_only=True)
class Passages(Stream):
    """Several spans of the file, joined without copying them."""

    starts: Ints  # where each span starts in the file
    lengths: Ints

    def __len__(self) -> int:
        return int(self._ends[-1])

    @cached_property
    def _ends(self) -> Ints:
        return self.lengths.cumsum(dtype=np.int64)

    def _file_positions(self, positions: Ints) -> Ints:
        passage = self._ends.searchsorted(positions, side="right")
        return positions - self._ends[passage] + self.lengths[passage] + self.starts[passage]


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordStream(Passages):
    """Records that are joined in this form: END, a record, END, a record, END."""

    specials: int = 1  # The length of each record includes its END, and its label if it has one.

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
        return super().shuffled(rng).select(order)

    def _file_positions(self, positions: Ints) -> Ints:
        # The END at position 0 is read from the last record.
        return super()._file_positions((positions - 1) % self._ends[-1])


def find_records(ids: Ints, end_id: int, specials: int = 1) -> RecordStream:
    offset_type = np.uint32 if len(ids) < 2**32 else np.int64
    borders: list[Ints] = [np.zeros(1, offset_type)]
    for start in range(0, len(ids), _SCAN_BLOCK):
        ends = np.flatnonzero(ids[start : start + _SCAN_BLOCK] == end_id)
        borders.append((ends + start + 1).astype(offset_type))
        unmap_pages(ids)
    joined = np.concatenate(borders)
    return RecordStream(ids, starts=joined[:-1], lengths=np.diff(joined), specials=specials)


def unmap_pages(ids: Ints) -> None:
    """Release the pages of the mapped file, which otherwise count as the memory of this process."""
    mapping = getattr(ids.base, "base", None)
    if isinstance(mapping, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def count_ids(ids: Ints, vocab_size: int) -> list[int]:
    counts = np.zeros(vocab_size, np.int64)
    for start in range(0, len(ids), _SCAN_BLOCK):
        counts += np.bincount(ids[start : start + _SCAN_BLOCK], minlength=vocab_size)
    return counts.tolist()


class Splits(NamedTuple):
    train: Stream
    val: Stream
    test: Stream

    def renumbered(self, old: Tokenizer, new: Tokenizer) -> "Splits":
        table = old.ids_in(new)
        return Splits(*(replace(stream, id_map=table) for stream in self))


@dataclass(frozen=True, eq=False)
class Corpus:
    folder: Path  # in the cache, or in a run
    tokenizer: Tokenizer
    ids: Ints
    counts: list[int]  # how often each id occurs
    sha256: str  # a hash of the text
    contents: str  # a hash of the files
    cleaning: Cleaning
    record_hashes: Ints | None = None  # It is None for continuous text.
    longest_record: int = 0
    own_splits: list[int] | None = None  # the sizes of the three splits of an HDF5 file
    notes: list[str] = field(default_factory=list)
    given_parts: list[int] | None = None  # the same for separate files, with 0 for a missing part

    @property
    def records(self) -> int | None:
        return None if self.record_hashes is None else len(self.record_hashes)

    @property
    def chars(self) -> int:
        return len(self.ids) - self._specials * (self.records or 0)

    @property
    def _specials(self) -> int:
        """The number of special tokens in each record."""
        return 2 if self.tokenizer.labels else 1

    @cached_property
    def record_stream(self) -> RecordStream:
        assert self.tokenizer.end_id is not None
        return find_records(self.ids, self.tokenizer.end_id, self._specials)

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets.of(map(self.tokenizer.decode_fast, Stream(self.ids).blocks()))

    def given_sizes(self, options: DataOptions) -> tuple[int, int | None]:
        """Return the sizes of the text that can be split and of a separate validation text.

        Any text after these two is a separate test text.
        """
        if self.given_parts:
            return self.given_parts[0], self.given_parts[1] or None
        if self.own_splits and options.val_frac is None and not options.test_frac:
            return self.own_splits[0], self.own_splits[1]
        return len(self.ids), None


def preview(corpus: Corpus) -> tuple[str, ...]:
    """Return the beginnings of the first few records or non-blank lines."""
    text = _display_text(corpus, corpus.ids[:_PREVIEW_SCAN_CHARS])
    if corpus.cleaning.raw_bytes:
        text = END.join(part.encode("latin-1").decode(errors="replace") for part in text.split(END))
    parts = filter(str.strip, re.split(END if corpus.records else "\r?\n", text))
    return tuple(part[:_PREVIEW_LINE_CHARS] for part in itertools.islice(parts, _PREVIEW_LINES))


def write_text(corpus: Corpus, path: Path) -> None:
    """Write the corpus as text, with a blank line between records and without their labels."""
    encoding = "latin-1" if corpus.cleaning.raw_bytes else "utf-8"
    ids = corpus.ids[:-1] if corpus.records else corpus.ids
    with replacing(path, private=True, named=True) as file:
        for start in range(0, len(ids), _DECODE_BLOCK):
            text = _display_text(corpus, ids[start : start + _DECODE_BLOCK]).replace(END, "\n\n")
            file.write(text.encode(encoding, "replace"))
        file.write(b"\n" if corpus.records else b"")


def _display_text(corpus: Corpus, ids: Ints) -> str:
    text = corpus.tokenizer.decode_fast(ids).replace(LABEL, "")
    return text.replace(UNKNOWN, "?" if corpus.cleaning.raw_bytes else "\ufffd")
