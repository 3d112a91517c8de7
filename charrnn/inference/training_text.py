"""The text that a model learnt from, for telling what it invents from what it copies."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from charrnn.arrays import Ints
from charrnn.corpus.corpus import QUOTE_INDEX, Corpus
from charrnn.corpus.streams import Stream
from charrnn.corpus.tokenizer import record_hash
from charrnn.errors import CharRNNError
from charrnn.files import NPZ_ERRORS, replacing
from charrnn.inference.constraints.base import Constraint
from charrnn.inference.constraints.contacts import ContactIndex, NoContacts
from charrnn.inference.constraints.quotes import NgramIndex, NoQuotes
from charrnn.inference.constraints.words import find_words
from charrnn.store.saved_model import SavedModel

NO_COPIES = "the ban on copying the training text, which --allow_copies lifts"

MAX_CHARS = 200_000_000  # for --max_quote, whose index then takes 1.6 GB
_MAX_NGRAMS = 20_000_000  # in the default index, which keeps only some of a larger text's
_MIN_CHARS_TO_KEEP = 3_000_000
# A quotation is about six words. With a large vocabulary, a character is nearly a word.
_QUOTE_CHARS, _QUOTE_IDEOGRAPHS, _LARGE_VOCABULARY = 30, 10, 1000


class TrainingText:
    """The model's own corpus comes first, then those of the runs that it was fine-tuned from."""

    def __init__(self, model: SavedModel, corpora: Sequence[Corpus]) -> None:
        self._model, self._corpora = model, corpora
        self._size = sum(len(corpus.ids) for corpus in corpora)
        self._exact_ngrams: dict[int, NgramIndex] = {}

    def __bool__(self) -> bool:
        return bool(self._corpora)

    @cached_property
    def words(self) -> set[str]:
        return find_words(_chunks(self._corpora[:1]), self._model.cleaning.raw_bytes)

    def has_record(self, text: str) -> bool:
        wanted = np.uint64(record_hash(self._model.cleaning.trim_record(text)))
        index = self._record_hashes.searchsorted(wanted)
        return bool(index < len(self._record_hashes) and self._record_hashes[index] == wanted)

    def constraints(
        self, prime: str, max_quote: int | None = None, allow_copies: bool = False
    ) -> list[Constraint[str]]:
        """Those that keep a sample from giving the text away. A whole record can be checked only
        once it has ended, with `has_record`."""
        tokenizer, found = self._model.tokenizer, list[Constraint[str]]()
        if max_quote:
            found.append(NoQuotes("--max_quote", self._ngrams_of(max_quote + 1), tokenizer, prime))
        if allow_copies or not self:
            return found
        ngrams, contacts = self._indexes
        longest = max(corpus.longest_record or math.inf for corpus in self._corpora)
        if not max_quote and longest >= self._quote_length:
            found.append(NoQuotes(NO_COPIES, ngrams, tokenizer, prime))
        if contacts:
            found.append(NoContacts(NO_COPIES, contacts, tokenizer, prime))
        return found

    def quoted(self, samples: Sequence[str]) -> float:
        """The fraction of their characters that lie in a copied record, passage or contact."""
        ngrams, contacts = self._indexes
        copied = sum(
            len(sample)
            if self._model.has_records and self.has_record(sample)
            else np.count_nonzero(ngrams.copied(sample) | contacts.copied(sample))
            for sample in samples
        )
        return float(copied / max(sum(map(len, samples)), 1))

    @cached_property
    def _record_hashes(self) -> Ints:
        """A model from format 1 or 2 has its own, which serve when its text is gone."""
        found = [self._model.record_hashes, *(corpus.record_hashes for corpus in self._corpora)]
        arrays = [np.empty(0, np.uint64), *(array for array in found if array is not None)]
        return np.sort(np.concatenate(arrays))

    @property
    def _quote_length(self) -> int:
        is_large = len(self._corpora[0].tokenizer) >= _LARGE_VOCABULARY
        return _QUOTE_IDEOGRAPHS if is_large else _QUOTE_CHARS

    @cached_property
    def _indexes(self) -> tuple[NgramIndex, ContactIndex]:
        """They take a second for every 15 MB of text, so a large text's are kept in its cache."""
        path, length = self._corpora[0].folder / QUOTE_INDEX, self._quote_length
        texts = " ".join(corpus.sha256 for corpus in self._corpora)
        with suppress(*NPZ_ERRORS), path.open("rb") as file, np.load(file) as kept:
            if kept["texts"] == texts and kept["hashes"].dtype == np.uint64:
                return NgramIndex(kept["hashes"], length, True), ContactIndex(
                    map(str, kept["keys"])
                )
        stride = math.ceil(self._size / _MAX_NGRAMS)
        ngrams = NgramIndex.of(
            _chunks(self._corpora), length, self._size, stride=stride, squeezes=True
        )
        contacts = ContactIndex.of(_chunks(self._corpora))
        if self._size > _MIN_CHARS_TO_KEEP:
            with suppress(CharRNNError), replacing(path, private=True) as output:
                np.savez(output, texts=texts, hashes=ngrams.hashes, keys=sorted(contacts.keys))
        return ngrams, contacts

    def _ngrams_of(self, length: int) -> NgramIndex:
        if self._size > MAX_CHARS:
            raise CharRNNError(f"--max_quote works on texts of up to {MAX_CHARS:,} characters.")
        if length not in self._exact_ngrams:
            self._exact_ngrams[length] = NgramIndex.of(_chunks(self._corpora), length, self._size)
        return self._exact_ngrams[length]


def _chunks(corpora: Sequence[Corpus]) -> Iterator[str]:
    for corpus in corpora:
        yield from map(corpus.tokenizer.plain, Stream(corpus.ids).blocks())
