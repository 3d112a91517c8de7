"""The split of runs from formats 1 and 2, which went by position. They must resume with it."""

from fractions import Fraction

import numpy as np

from charrnn.arrays import Ints
from charrnn.corpus.corpus import Corpus
from charrnn.corpus.splitting import TEST, TRAIN, VAL, Split
from charrnn.options import DataOptions

_PAGE_CHARS = 2500


def positional_split(corpus: Corpus, options: DataOptions) -> Split:
    size, given_val = corpus.given_sizes(options)
    val_frac, test_frac = 0 if given_val is not None else options.val_frac, options.test_frac
    if val_frac is None:
        val_frac = min(0.05, 100_000 / size, (1 - test_frac) / 2)
    val, test = (Fraction(str(frac)).limit_denominator(10**7) for frac in (val_frac, test_frac))

    if corpus.tokenizer.has_records:  # They were dealt out in turn.
        starts: Ints = corpus.record_stream.starts[corpus.record_stream.starts < size]
        parts, held_out = np.full(len(starts), TRAIN), _evenly(len(starts), val + test)
        parts[held_out] = VAL
        parts[held_out[_evenly(len(held_out), test / (val + test or 1))]] = TEST
    else:  # The text was cut into equal stretches, and the end of each was held out.
        train_size, test_start = int(size * (1 - val - test)), int(size * (1 - test))
        val_size = test_start - train_size
        pages = max(val_size // _PAGE_CHARS, 1) if options.val_spread else 1
        trained, held = (np.arange(pages + 1) * total // pages for total in (train_size, val_size))
        borders = np.stack([trained[:-1] + held[:-1], trained[1:] + held[:-1]], axis=1)
        starts, parts = np.append(borders, test_start), np.array([TRAIN, VAL] * pages + [TEST])

    starts = np.append(starts.astype(np.int64), [size, size + (given_val or 0)])
    is_empty = np.diff(starts, append=len(corpus.ids)) == 0
    return Split.merged(starts[~is_empty], np.append(parts, [VAL, TEST])[~is_empty])


def _evenly(count: int, frac: Fraction) -> Ints:
    """The indices at which `frac` of the items so far reaches the next whole number."""
    frac = frac.limit_denominator(10**7)
    turns = np.arange(1, int(count * frac) + 1, dtype=np.int64)
    return (turns * frac.denominator - 1) // max(frac.numerator, 1)
