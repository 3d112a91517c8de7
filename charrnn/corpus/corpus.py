"""A prepared corpus."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from charrnn.arrays import Ints
from charrnn.corpus.cleaning import Cleaning
from charrnn.corpus.streams import RecordStream, Stream, find_records
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.options import DataOptions

QUOTE_INDEX = ".charrnn-quotes.npz"  # in the cache, beside a large corpus


class Splits(NamedTuple):
    train: Stream
    val: Stream
    test: Stream

    def renumbered(self, old: Tokenizer, new: Tokenizer) -> "Splits":
        table = old.ids_in(new)
        return Splits(*(replace(stream, renumbering=table) for stream in self))


@dataclass(frozen=True, eq=False)
class Corpus:
    folder: Path  # of the cache
    tokenizer: Tokenizer
    ids: Ints
    counts: list[int]  # of each id
    sha256: str
    cleaning: Cleaning
    record_hashes: Ints | None = None  # None for running text
    longest_record: int = 0
    own_splits: list[int] | None = None  # the three sizes, where the source comes split
    notes: list[str] = field(default_factory=list)
    given_parts: list[int] | None = None  # the same for --val_data and --test_data; 0 if not given

    @property
    def records(self) -> int | None:
        return None if self.record_hashes is None else len(self.record_hashes)

    @property
    def chars(self) -> int:
        return len(self.ids) - self._specials * (self.records or 0)

    @property
    def _specials(self) -> int:
        """The tokens in each record that are not its text."""
        return 1 + bool(self.tokenizer.labels)

    @cached_property
    def record_stream(self) -> RecordStream:
        assert self.tokenizer.end_id is not None
        return find_records(self.ids, self.tokenizer.end_id, self._specials)

    def given_sizes(self, options: DataOptions) -> tuple[int, int | None]:
        """The size of the text that is ours to split, and of a validation part that came with it.
        Any text after these two is a test part."""
        if self.given_parts:
            return self.given_parts[0], self.given_parts[1] or None
        if self.own_splits and options.val_frac is None and not options.test_frac:
            return self.own_splits[0], self.own_splits[1]
        return len(self.ids), None
