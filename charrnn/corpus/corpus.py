"""A prepared corpus, and its split into training, validation and test parts."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Ints
from charrnn.corpus.cleaning import Cleaning
from charrnn.corpus.streams import Passages, RecordStream, Stream, find_records
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.options import DataOptions

DEFAULT_VAL_FRAC = 0.05
MOST_DEFAULT_VAL_CHARS = 100_000  # more would slow validation and tell little more
_PAGE = 2500  # characters: so many that the odd join between two held-out pages hardly counts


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

    def split_for(self, options: DataOptions) -> Splits:
        return self.split(options.val_frac, options.test_frac, options.val_spread)

    def split(
        self, val_frac: float | None = None, test_frac: float = 0.0, val_spread: bool = False
    ) -> Splits:
        if self.given_parts:
            return self._split_as_given(self.given_parts, val_frac, test_frac, val_spread)
        total = len(self.ids)
        own = self.own_splits if val_frac is None and not test_frac else None
        if val_frac is None:
            val_frac = min(DEFAULT_VAL_FRAC, MOST_DEFAULT_VAL_CHARS / total, (1 - test_frac) / 2)
        val, test = (
            Fraction(str(share)).limit_denominator(10**7) for share in (val_frac, test_frac)
        )
        borders = [int(total * (1 - val - test)), int(total * (1 - test))]
        if own:
            borders = [own[0], own[0] + own[1]]
        if self.tokenizer.end_id is None:
            if val_spread and not own:
                return _split_by_pages(self.ids, *borders)
            return Splits(*map(Stream, np.split(self.ids, borders)))

        records = find_records(self.ids, self.tokenizer.end_id, self._specials)
        if not own:
            return _split_in_turn(records, val, test)
        first, second = records.starts.searchsorted(borders)
        return Splits(
            *map(records.select, (slice(first), slice(first, second), slice(second, None)))
        )

    def _split_as_given(
        self, sizes: list[int], val_frac: float | None, test_frac: float, val_spread: bool
    ) -> Splits:
        """A part that has no files of its own is cut from the training text, as usual."""
        parts = np.split(self.ids, np.cumsum(sizes[:2]))
        train, val, test = (replace(self, ids=ids, given_parts=None) for ids in parts)
        cut = train.split(0 if sizes[1] else val_frac, test_frac, val_spread)
        return Splits(
            cut.train,
            val.split(0).train if sizes[1] else cut.val,
            test.split(0).train if sizes[2] else cut.test,
        )


def _split_by_pages(ids: Ints, train_size: int, test_start: int) -> Splits:
    """Cut the text into equal stretches, and hold out the last page of each. A collection's last
    work is then learnt like the others, and an index at the end doesn't choose the best model."""
    val_size = test_start - train_size
    pages = max(val_size // _PAGE, 1)
    train, val = (np.arange(pages + 1) * size // pages for size in (train_size, val_size))
    return Splits(
        Passages(ids, starts=train[:-1] + val[:-1], lengths=np.diff(train)),
        Passages(ids, starts=train[1:] + val[:-1], lengths=np.diff(val)),
        Stream(ids[test_start:]),
    )


def _split_in_turn(records: RecordStream, val: Fraction, test: Fraction) -> Splits:
    """Give records to the parts in turn, so that every part spans a sorted file evenly."""
    held_out = _evenly(records.records, val + test)
    tested = _evenly(len(held_out), test / (val + test or 1))
    trained = np.ones(records.records, bool)
    trained[held_out] = False
    parts = trained, np.delete(held_out, tested), held_out[tested]
    return Splits(*map(records.select, parts))


def _evenly(count: int, share: Fraction) -> Ints:
    """The indices at which `share` of the items so far reaches the next whole number."""
    share = share.limit_denominator(10**7)
    turns = np.arange(1, int(count * share) + 1, dtype=np.int64)
    return (turns * share.denominator - 1) // max(share.numerator, 1)
