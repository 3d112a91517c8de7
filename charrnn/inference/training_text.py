"""The text that a model learnt from, for telling what it invents from what it copies."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from charrnn.corpus.streams import Stream
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.errors import CharRNNError
from charrnn.inference.constraints.quotes import Runs
from charrnn.inference.constraints.words import find_words
from charrnn.store.saved_model import SavedModel

MOST_CHARS = 200_000_000  # whose runs take 1.6 GB
MOST_CHARS_UNASKED = 20_000_000  # a second's work


class TrainingText:
    """The `streams` have the ids of `tokenizer`, which need not be the model's."""

    def __init__(self, model: SavedModel, tokenizer: Tokenizer, streams: Sequence[Stream]) -> None:
        self._model, self._streams = model, streams
        self._tokenizer = tokenizer
        self._size = sum(math.ceil(len(each) * each.chars_per_token) for each in streams)
        self._runs: dict[int, Runs] = {}

    @cached_property
    def words(self) -> set[str]:
        return find_words(self._chunks(), self._model.cleaning.raw_bytes)

    def runs(self, length: int) -> Runs:
        if self._size > MOST_CHARS:
            raise CharRNNError(f"--max_quote works on texts of up to {MOST_CHARS:,} characters.")
        if length not in self._runs:
            self._runs[length] = Runs(self._chunks(), length, self._size)
        return self._runs[length]

    def quoted(self, samples: Sequence[str]) -> float | None:
        """The share of their characters that are in a copied record, or in a copied run of about
        six words. None if the text is too large to tell quickly."""
        if self._size > MOST_CHARS_UNASKED:
            return None
        distinct_chars = len({token[-1] for token in self._tokenizer.tokens})
        runs = self.runs(30 if distinct_chars < 1000 else 10)  # where a character is a word
        shares = [self._model.knows_record(each) or runs.share_of(each) for each in samples]
        lengths = list(map(len, samples))
        return float(np.dot(shares, lengths) / max(sum(lengths), 1))

    def _chunks(self) -> Iterator[str]:
        return (self._tokenizer.plain(ids) for stream in self._streams for ids in stream.blocks())
