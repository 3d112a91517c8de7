"""Dividing a corpus into training, validation and test parts, by its content.

Each record, line or sentence is assigned by a hash of its text. Equal text therefore falls in one
part, and it stays there when the corpus grows or is reordered. A run that starts from another
run's weights also keeps that run's assignments, so it is never scored on text that it has learnt.
"""

from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from charrnn.arrays import Ints
from charrnn.corpus.corpus import Corpus, Splits
from charrnn.corpus.streams import Passages, Stream
from charrnn.corpus.units import KEY_CHARS, Units, find_units
from charrnn.options import DataOptions

TRAIN, VAL, TEST, UNASSIGNED = range(4)

DEFAULT_VAL_FRAC = 0.05
MAX_DEFAULT_VAL_CHARS = 100_000  # More would slow validation down, and tell little more.
MIN_CHARS_TO_VALIDATE = 1000  # 5% of a shorter text can't tell which model is the best.
_PAGE_CHARS = 1000  # The joins between held-out pages of this length hardly raise the loss.
_MAX_COPIES = 3

Mask = NDArray[np.bool_]


class Split(NamedTuple):
    """Consecutive spans of the corpus, each with its part."""

    starts: Ints  # ascending, from 0
    parts: Ints  # TRAIN, VAL or TEST

    @classmethod
    def merged(cls, starts: Ints, parts: Ints) -> Self:
        is_first = np.diff(parts, prepend=UNASSIGNED) != 0
        return cls(starts[is_first].astype(np.int64), parts[is_first].astype(np.uint8))

    def part_at(self, positions: Ints) -> Ints:
        return self.parts[self.starts.searchsorted(positions, side="right") - 1]

    def streams(self, corpus: Corpus) -> Splits:
        if corpus.tokenizer.has_records:
            records = corpus.record_stream
            parts = self.part_at(records.starts)
            return Splits(*(records.select(parts == part) for part in (TRAIN, VAL, TEST)))
        lengths = np.diff(self.starts, append=len(corpus.ids))

        def stream(part: int) -> Stream:
            starts, sizes = self.starts[self.parts == part], lengths[self.parts == part]
            if len(starts) > 1:
                return Passages(corpus.ids, starts=starts, lengths=sizes)
            return Stream(corpus.ids[starts.sum() :][: sizes.sum()])

        return Splits(stream(TRAIN), stream(VAL), stream(TEST))


class History(NamedTuple):
    """The part in which a model has had each unit of text, over all the runs that led to it."""

    keys: Ints  # sorted and distinct
    parts: Ints

    @classmethod
    def of(cls, corpus: Corpus, split: Split, earlier: "History | None" = None) -> Self:
        units = find_units(corpus)
        # A unit that was partly trained on counts as trained on.
        parts = np.minimum(split.part_at(units.starts), split.part_at(units.ends - 1))
        keys = units.keys
        if earlier:
            keys, parts = np.append(keys, earlier.keys), np.append(parts, earlier.parts)
        return cls.lowest(keys, parts)

    @classmethod
    def lowest(cls, keys: Ints, parts: Ints) -> Self:
        """Where equal keys disagree, training wins over validation, and that over the test."""
        order = np.lexsort((parts, keys))
        distinct, first = np.unique(keys[order], return_index=True)
        return cls(distinct, parts[order][first])

    def parts_of(self, keys: Ints) -> Ints:
        if not len(self.keys):
            return np.full(len(keys), UNASSIGNED, np.uint8)
        index = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[index] == keys, self.parts[index], UNASSIGNED).astype(np.uint8)


def choose_split(corpus: Corpus, options: DataOptions, history: History | None = None) -> Split:
    """`history` is that of the model which training starts from."""
    size, given_val = corpus.given_sizes(options)
    val_frac, test_frac = 0 if given_val is not None else options.val_frac, options.test_frac
    if val_frac is None:
        val_frac = min(DEFAULT_VAL_FRAC, MAX_DEFAULT_VAL_CHARS / size, (1 - test_frac) / 2)
    val, test = (Fraction(str(frac)).limit_denominator(10**7) for frac in (val_frac, test_frac))

    borders = [size, size + (given_val or 0)]
    if not history:  # A part that is taken from the end has exactly the length that was asked for.
        borders += [int(size * (1 - test))]
        borders += [] if options.spreads_validation else [int(size * (1 - val - test))]
    units = find_units(corpus, borders)
    own = Units(*(array[units.starts < size] for array in units))

    parts = _inherited_parts(own, history, corpus.tokenizer.has_records)
    if not val:
        parts[parts == VAL] = TRAIN
    is_new = parts == UNASSIGNED
    if options.val_frac is None and own.lengths[is_new].sum() < MIN_CHARS_TO_VALIDATE:
        val = Fraction(0)
    # By default the hashes decide how much is held out. The size is corrected only if it is far
    # off, since a correction can change when the text grows.
    slack = (0 if VAL in parts else 0.5, 1.5) if options.val_frac is None else (1, 1)
    if corpus.tokenizer.has_records:
        parts[is_new] = _split_records(own.keys[is_new], val, test, slack)
    else:
        new = Units(*(array[is_new] for array in own))
        parts[is_new] = _split_text(new, val, test, slack if options.spreads_validation else None)
        parts = _without_copies(own, parts)

    given = np.where(units.starts[len(parts) :] < size + (given_val or 0), VAL, TEST)
    return Split.merged(units.starts, np.append(parts, given))


def _inherited_parts(units: Units, history: History | None, has_records: bool) -> Ints:
    if not history:
        return np.full(len(units.keys), UNASSIGNED, np.uint8)
    parts = history.parts_of(units.keys)
    if not has_records:
        # The lines just before new text have new keys, though their own text is old.
        parts[_covered(units, parts == TRAIN) & (parts == UNASSIGNED)] = TRAIN
    return parts


def _split_records(keys: Ints, val: Fraction, test: Fraction, slack: tuple[float, float]) -> Ints:
    """Validation takes the lowest hashes, and the test takes the highest."""
    distinct, group_of, counts = np.unique(keys, return_inverse=True, return_counts=True)
    parts = np.full(len(distinct), TRAIN, np.uint8)
    for part, frac in (TEST, test), (VAL, val):
        quota = int(len(keys) * frac)
        if not quota:
            continue
        # A record that is repeated very often would fill the part alone, and must be learnt.
        is_free = (parts == TRAIN) & (counts <= max(quota // 10, np.median(counts)))
        order = np.flatnonzero(is_free)[:: 1 if part == VAL else -1]
        if part == VAL:
            drawn = counts[is_free & (distinct < float(frac) * 2.0**64)].sum()
            quota = np.clip(drawn, np.ceil(slack[0] * quota), slack[1] * quota)
        parts[order[counts[order].cumsum() <= quota]] = part
    return parts[group_of]


def _split_text(
    units: Units, val: Fraction, test: Fraction, slack: tuple[float, float] | None
) -> Ints:
    """The test is the text's end. Validation is pages, or with no `slack`, the text before that."""
    total = int(units.lengths.sum())
    offsets = units.lengths.cumsum() - units.lengths
    parts = np.full(len(offsets), TRAIN, np.uint8)
    parts[offsets >= int(total * (1 - test))] = TEST
    if slack is None or not val * total:
        parts[(offsets >= int(total * (1 - val - test))) & (parts == TRAIN)] = VAL
        return parts

    # A page opens at a unit whose hash is low. A longer unit has a better chance, so that every
    # character has the same.
    priorities = units.keys / 2.0**64 * np.maximum(_PAGE_CHARS / units.lengths, 1)
    least, most = (factor * float(val) * total for factor in slack)
    # Equal units are held out together, unless they are so common that they must be learnt.
    _, group_of, counts = np.unique(units.keys, return_inverse=True, return_counts=True)
    sizes = np.bincount(group_of, units.lengths * (parts == TRAIN))
    is_free = counts <= max(np.median(counts), _MAX_COPIES)
    is_taken, taken = np.zeros(len(counts), bool), 0
    openers = np.flatnonzero(is_free[group_of])
    for first in openers[priorities[openers].argsort(kind="stable")].tolist():
        if taken >= 0.9 * most or (taken >= least and priorities[first] >= val):
            break
        for group in group_of[first : offsets.searchsorted(offsets[first] + _PAGE_CHARS)]:
            if is_free[group] and not is_taken[group]:
                if taken + sizes[group] > most:
                    break
                is_taken[group], taken = True, taken + sizes[group]
    parts[is_taken[group_of] & (parts == TRAIN)] = VAL
    return parts


def _without_copies(units: Units, parts: Ints) -> Ints:
    """A held-out passage that the training part has too is trained on, and not scored."""
    lowest = History.lowest(units.keys, parts).parts_of(units.keys)
    return np.where(_covered(units, (lowest == TRAIN) & (parts != TRAIN)), TRAIN, lowest)


def _covered(units: Units, matches: Mask) -> Mask:
    """The units that start within the text which one of the matching keys was made from."""
    reach = np.maximum.accumulate(np.where(matches, units.starts + KEY_CHARS, 0))
    return units.starts < reach
