"""Splitting a corpus into training, validation and test parts by its content.

A unit is a record, a line or a sentence. Each unit is assigned to a part by its key, which is a
hash of its text. Equal text therefore falls in one part, and it stays there when the corpus grows
or is reordered. A fine-tuning run keeps the assignments of the earlier run, so a model is never
evaluated on text that it was trained on. Runs store the keys, so the hashes must never change.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from charrnn.arrays import Ints, look_up
from charrnn.data import copies
from charrnn.data.copies import Mask
from charrnn.data.corpus import Corpus, Decoys, Passages, Splits, Stream, unmap_pages
from charrnn.options import DataOptions

TRAIN, VAL, TEST, UNASSIGNED = range(4)

DEFAULT_VAL_FRAC = 0.05
MAX_DEFAULT_VAL_CHARS = 100_000  # More text would slow validation down for little benefit.
_WANTED_VAL_CHARS, _MAX_DEFAULT_VAL_FRAC = 800, 0.15  # A small text holds out more of itself.
MIN_CHARS_TO_VALIDATE = 1000
_PAGE_CHARS = 1000  # Joining held-out pages of this length hardly raises the loss.
_MAX_COPIES = 3  # A unit that occurs more often stays in the training part.

KEY_CHARS = 64  # In continuous text, a key is the hash of this many characters from a unit's start.
_ENDINGS = "\n.!?\u3002\uff01\uff1f"
_MAX_MEAN_LENGTH = 500  # A text with fewer endings is cut after its most frequent character.
_MAX_UNITS = 200_000
_BLOCK = 1 << 19
_ENDS_UNIT = 128  # This bit of a character's byte says that the character ends a unit.
_POSITIONAL_PAGE_CHARS = 2500


class Units(NamedTuple):
    starts: Ints
    lengths: Ints
    keys: Ints

    @property
    def ends(self) -> Ints:
        return self.starts + self.lengths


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

    def streams(self, corpus: Corpus, decoys: Decoys | None = None) -> Splits:
        """Only the training part gets the `decoys`, so every reported loss is on the real text."""
        splits = self._streams(corpus, bool(decoys))
        return splits._replace(train=replace(splits.train, decoys=decoys))

    def _streams(self, corpus: Corpus, keeps_positions: bool) -> Splits:
        if corpus.tokenizer.has_records:
            records = corpus.record_stream
            parts = self.part_at(records.starts)
            return Splits(*(records.select(parts == part) for part in (TRAIN, VAL, TEST)))
        lengths = np.diff(self.starts, append=len(corpus.ids))

        def stream(part: int) -> Stream:
            starts, sizes = self.starts[self.parts == part], lengths[self.parts == part]
            if len(starts) > 1 or (keeps_positions and len(starts)):
                return Passages(corpus.ids, starts=starts, lengths=sizes)
            return Stream(corpus.ids[starts.sum() :][: sizes.sum()])

        return Splits(stream(TRAIN), stream(VAL), stream(TEST))


class History(NamedTuple):
    """The part that each unit was in, over all the runs that produced a model."""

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
        """Give each key one part. Training has priority over validation, and that over test."""
        order = np.lexsort((parts, keys))
        distinct, first = np.unique(keys[order], return_index=True)
        return cls(distinct, parts[order][first])

    def parts_of(self, keys: Ints) -> Ints:
        if not len(self.keys):
            return np.full(len(keys), UNASSIGNED, np.uint8)
        index = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        return np.where(self.keys[index] == keys, self.parts[index], UNASSIGNED).astype(np.uint8)


def choose_split(corpus: Corpus, options: DataOptions, history: History | None = None) -> Split:
    """Split the corpus. In fine-tuning, `history` describes the text of the initial model."""
    size, given_val = corpus.given_sizes(options)
    default_frac = np.clip(_WANTED_VAL_CHARS / size, DEFAULT_VAL_FRAC, _MAX_DEFAULT_VAL_FRAC)
    val, test = _held_out_fractions(corpus, options, DEFAULT_VAL_FRAC if history else default_frac)
    borders = [size, size + (given_val or 0)]
    if not history:  # A part that is taken from the end gets exactly the requested length.
        borders.append(int(size * (1 - test)))
        if not options.spreads_validation:
            borders.append(int(size * (1 - val - test)))
    units = find_units(corpus, borders)
    splittable = Units(*(array[units.starts < size] for array in units))

    parts = _inherited_parts(splittable, history, corpus.tokenizer.has_records)
    if not val:
        parts[parts == VAL] = TRAIN
    is_new = parts == UNASSIGNED
    if options.val_frac is None and splittable.lengths[is_new].sum() < MIN_CHARS_TO_VALIDATE:
        val = Fraction(0)
    # By default the hashes decide how much is held out, between these multiples of the target size.
    # The range is wide because a correction of the size can move units when the text grows.
    slack = (0 if VAL in parts else 0.5, 1.5) if options.val_frac is None else (1, 1)
    if corpus.tokenizer.has_records:
        parts[is_new] = _split_records(splittable.keys[is_new], val, test, slack)
    else:
        new = Units(*(array[is_new] for array in splittable))
        parts[is_new] = _split_text(new, val, test, slack if options.spreads_validation else None)
        parts = _without_copies(splittable, parts)
    is_scattered = corpus.tokenizer.has_records or options.spreads_validation
    if is_scattered and VAL in parts and len(corpus.ids) <= copies.MAX_CHARS:
        parts = _without_near_copies(corpus, units, parts, is_new)

    given = np.where(units.starts[len(parts) :] < size + (given_val or 0), VAL, TEST)
    return Split.merged(units.starts, np.append(parts, given))


def _held_out_fractions(
    corpus: Corpus, options: DataOptions, default_frac: float
) -> tuple[Fraction, Fraction]:
    """Return the fractions of the text for validation and for the test."""
    size, given_val = corpus.given_sizes(options)
    val_frac = options.val_frac if given_val is None else 0
    if val_frac is None:
        val_frac = min(default_frac, MAX_DEFAULT_VAL_CHARS / size, (1 - options.test_frac) / 2)
    val, test = Fraction(str(val_frac)), Fraction(str(options.test_frac))
    return val.limit_denominator(10**7), test.limit_denominator(10**7)


def _inherited_parts(units: Units, history: History | None, has_records: bool) -> Ints:
    if not history:
        return np.full(len(units.keys), UNASSIGNED, np.uint8)
    parts = history.parts_of(units.keys)
    if not has_records:
        # A key covers the following text too, so old lines just before new text have new keys.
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
        # A very frequent record would fill the whole part, and the model needs to learn it.
        is_eligible = (parts == TRAIN) & (counts <= max(quota // 10, np.median(counts)))
        order = np.flatnonzero(is_eligible)[:: 1 if part == VAL else -1]
        if part == VAL:
            below_threshold = counts[is_eligible & (distinct < float(frac) * 2.0**64)].sum()
            quota = np.clip(below_threshold, np.ceil(slack[0] * quota), slack[1] * quota)
        parts[order[counts[order].cumsum() <= quota]] = part
    return parts[group_of]


def _split_text(
    units: Units, val: Fraction, test: Fraction, slack: tuple[float, float] | None
) -> Ints:
    """Split continuous text. The test part is its end.

    The validation part is scattered pages, or without `slack`, the text before the test part.
    """
    total = int(units.lengths.sum())
    offsets = units.lengths.cumsum() - units.lengths
    parts = np.full(len(offsets), TRAIN, np.uint8)
    parts[offsets >= int(total * (1 - test))] = TEST
    if slack is None or not val * total:
        parts[(offsets >= int(total * (1 - val - test))) & (parts == TRAIN)] = VAL
        return parts

    # A page starts at a unit with a low hash. Longer units are favoured, so that every character
    # has the same probability of being held out.
    priorities = units.keys / 2.0**64 * np.maximum(_PAGE_CHARS / units.lengths, 1)
    min_size, max_size = (factor * float(val) * total for factor in slack)
    # Equal units are held out together, unless they are so common that they must be learnt.
    _, group_of, counts = np.unique(units.keys, return_inverse=True, return_counts=True)
    sizes = np.bincount(group_of, units.lengths * (parts == TRAIN))
    is_eligible = counts <= max(np.median(counts), _MAX_COPIES)
    is_taken, taken = np.zeros(len(counts), bool), 0
    page_starts = np.flatnonzero(is_eligible[group_of])
    for first in page_starts[priorities[page_starts].argsort(kind="stable")].tolist():
        if taken >= 0.9 * max_size or (taken >= min_size and priorities[first] >= val):
            break
        for group in group_of[first : offsets.searchsorted(offsets[first] + _PAGE_CHARS)]:
            if is_eligible[group] and not is_taken[group]:
                if taken + sizes[group] > max_size:
                    break
                is_taken[group], taken = True, taken + sizes[group]
    parts[is_taken[group_of] & (parts == TRAIN)] = VAL
    return parts


def _without_copies(units: Units, parts: Ints) -> Ints:
    """Move held-out passages that also occur in the training part into the training part."""
    lowest = History.lowest(units.keys, parts).parts_of(units.keys)
    return np.where(_covered(units, (lowest == TRAIN) & (parts != TRAIN)), TRAIN, lowest)


def _without_near_copies(corpus: Corpus, units: Units, parts: Ints, is_new: Mask) -> Ints:
    """The keys miss a copy that is wrapped in another way, or has something before it. Such a copy
    of validation text is held out too. If it can't be, the validation text is trained on."""
    windows, lengths = copies.Windows(corpus, units.starts), units.lengths[: len(parts)]

    def copies_of(part: int) -> Mask:
        return windows.copies(np.pad(parts == part, (0, len(units.starts) - len(parts))))[
            : len(parts)
        ]

    joins = copies_of(VAL) & (parts == TRAIN) & is_new
    if lengths[joins].sum() <= _MAX_COPIES * lengths[parts == VAL].sum():
        parts = np.where(joins, VAL, parts)
    return np.where(copies_of(TRAIN) & (parts == VAL), TRAIN, parts)


def _covered(units: Units, matches: Mask) -> Mask:
    """Mark the units that start inside the text that the key of a matching unit covers."""
    reach = np.maximum.accumulate(np.where(matches, units.starts + KEY_CHARS, 0))
    return units.starts < reach


def find_units(corpus: Corpus, borders: Sequence[int] = ()) -> Units:
    """Find the records, or the lines and sentences. In continuous text, `borders` start units."""
    if corpus.record_hashes is not None:
        records = corpus.record_stream
        return Units(records.starts, records.lengths, corpus.record_hashes[: records.records])

    ids, tokens, counts = corpus.ids, corpus.tokenizer.tokens, np.array(corpus.counts)
    is_ending = np.array([token in _ENDINGS for token in tokens])
    if counts[is_ending].sum() * _MAX_MEAN_LENGTH < len(ids):
        is_ending[counts.argmax()] = True
    codes = np.array([ord(token[0]) % (_ENDS_UNIT - 1) for token in tokens])
    byte_of = np.where(is_ending, codes + _ENDS_UNIT, codes).astype(np.uint8)
    # In a large text only some keys start a unit, so that memory doesn't grow with the text.
    stride = 1 << int(counts[is_ending].sum() // _MAX_UNITS).bit_length()

    starts, keys = [], []
    for offset in range(0, len(ids), _BLOCK):
        size = min(_BLOCK, len(ids) - offset)
        text = np.pad(look_up(byte_of, ids[offset : offset + size + KEY_CHARS]), (0, KEY_CHARS))
        is_start = np.append(byte_of[ids[offset - 1]], text[: size - 1]) >= _ENDS_UNIT
        forced = [border - offset for border in (0, *borders) if 0 <= border - offset < size]
        is_start[forced] = True
        found = np.flatnonzero(is_start)
        # NumPy copies a window five times as fast if it is one item, and not a row of bytes.
        windows = np.ndarray(size, f"V{KEY_CHARS}", text, strides=1)
        hashes = copies.hash_rows(windows[found].view("<u8").reshape(-1, KEY_CHARS // 8))
        is_kept = (hashes & np.uint64(stride - 1) == 0) | np.isin(found, forced)
        starts.append(found[is_kept] + offset)
        keys.append(hashes[is_kept])
        unmap_pages(ids)
    all_starts = np.concatenate(starts)
    return Units(all_starts, np.diff(all_starts, append=len(ids)), np.concatenate(keys))


def positional_split(corpus: Corpus, options: DataOptions) -> Split:
    """Split by position. Runs with data versions 1 and 2 did this, and they must resume with it."""
    size, given_val = corpus.given_sizes(options)
    val, test = _held_out_fractions(corpus, options, DEFAULT_VAL_FRAC)
    if corpus.tokenizer.has_records:  # Records are held out at regular intervals.
        starts: Ints = corpus.record_stream.starts[corpus.record_stream.starts < size]
        parts, held_out = np.full(len(starts), TRAIN), _evenly_spaced(len(starts), val + test)
        parts[held_out] = VAL
        parts[held_out[_evenly_spaced(len(held_out), test / (val + test or 1))]] = TEST
    else:  # The text is cut into equal sections, and the end of each section is held out.
        train_size, test_start = int(size * (1 - val - test)), int(size * (1 - test))
        val_size = test_start - train_size
        pages = max(val_size // _POSITIONAL_PAGE_CHARS, 1) if options.val_spread else 1
        trained = np.arange(pages + 1) * train_size // pages
        held = np.arange(pages + 1) * val_size // pages
        borders = np.stack([trained[:-1] + held[:-1], trained[1:] + held[:-1]], axis=1)
        starts, parts = np.append(borders, test_start), np.array([TRAIN, VAL] * pages + [TEST])

    starts = np.append(starts.astype(np.int64), [size, size + (given_val or 0)])
    is_empty = np.diff(starts, append=len(corpus.ids)) == 0
    return Split.merged(starts[~is_empty], np.append(parts, [VAL, TEST])[~is_empty])


def _evenly_spaced(count: int, frac: Fraction) -> Ints:
    """Return evenly spaced indices that select this fraction of `count` items."""
    frac = frac.limit_denominator(10**7)
    turns = np.arange(1, int(count * frac) + 1, dtype=np.int64)
    return (turns * frac.denominator - 1) // max(frac.numerator, 1)
