"""The text that a model was trained on. It is used to detect and prevent copying."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from charrnn.arrays import Ints
from charrnn.data.corpus import QUOTE_INDEX, Corpus, Stream
from charrnn.data.tokenizer import record_hash
from charrnn.errors import CharRNNError
from charrnn.files import NPZ_ERRORS, replacing
from charrnn.inference.constraints.base import Constraint
from charrnn.inference.constraints.copies import ContactIndex, NgramIndex, NoContacts, NoQuotes
from charrnn.inference.constraints.words import find_words
from charrnn.store.model_file import SavedModel

_NO_COPIES = "the rule against copying the training text (turn it off with --allow_copies)"

_MAX_CHARS_FOR_EXACT_INDEX = 200_000_000  # At this size, the index of --max_quote takes 1.6 GB.
_MAX_NGRAMS = 20_000_000  # For a larger text, the default index keeps only some of the n-grams.
_MIN_CHARS_TO_CACHE = 3_000_000
# A quotation is about six words. In a large vocabulary, one character is nearly a whole word.
_QUOTE_CHARS, _QUOTE_IDEOGRAPHS, _LARGE_VOCABULARY = 30, 10, 1000


class TrainingText:
    """`corpora` has the model's own corpus first, then those of the runs that it was fine-tuned
    from. If its own is missing, `problem` says why."""

    def __init__(
        self, model: SavedModel, corpora: Sequence[Corpus], problem: str | None = None
    ) -> None:
        self._model, self._corpora, self.problem = model, corpora, problem
        self._size = sum(len(corpus.ids) for corpus in corpora)
        self._exact_indexes: dict[int, NgramIndex] = {}  # The key is the length of the n-grams.

    def __bool__(self) -> bool:
        return bool(self._corpora)

    def require_own(self) -> "TrainingText":
        if self.problem:
            raise CharRNNError(
                f"This needs the training text, but {self.problem}. Give its location with --data."
            )
        return self

    @cached_property
    def words(self) -> Counter[str]:
        return find_words(self.chunks(), self._model.cleaning.raw_bytes)

    def chunks(self) -> Iterator[str]:
        """Yield the model's own text, without that of earlier runs."""
        return _chunks(self._corpora[:1])

    def has_record(self, text: str) -> bool:
        wanted = np.uint64(record_hash(self._model.cleaning.trim_record(text)))
        index = self._record_hashes.searchsorted(wanted)
        return bool(index < len(self._record_hashes) and self._record_hashes[index] == wanted)

    def copy_constraints(
        self, prompt: str, max_quote: int | None = None, allow_copies: bool = False, typed: str = ""
    ) -> list[Constraint[str]]:
        """Return the constraints that keep a sample from copying passages and contacts.

        A whole record can be checked only after it has ended, with `has_record`. `typed` is
        the text that the user has asked for, as in a template.
        """
        tokenizer = self._model.tokenizer
        constraints: list[Constraint[str]] = []
        if max_quote:
            ngrams = self._exact_index(max_quote + 1)
            constraints.append(NoQuotes("--max_quote", ngrams, tokenizer, prompt, typed))
        if allow_copies or not self:
            return constraints
        ngrams, contacts = self._indexes
        longest = max(corpus.longest_record or math.inf for corpus in self._corpora)
        if not max_quote and longest >= self._quote_length:
            constraints.append(NoQuotes(_NO_COPIES, ngrams, tokenizer, prompt, typed))
        if contacts:
            constraints.append(NoContacts(_NO_COPIES, contacts, tokenizer, prompt, typed))
        return constraints

    def quoted(self, samples: Sequence[str]) -> float:
        """Return the fraction of characters that are in a copied record, passage or contact."""
        ngrams, contacts = self._indexes
        copied = 0
        for sample in samples:
            if self._model.has_records and self.has_record(sample):
                copied += len(sample)
            else:
                copied += int(np.count_nonzero(ngrams.copied(sample) | contacts.copied(sample)))
        return copied / max(sum(map(len, samples)), 1)

    @cached_property
    def _record_hashes(self) -> Ints:
        """A model file of format 1 or 2 has its own hashes, which work without the text."""
        found = [self._model.record_hashes, *(corpus.record_hashes for corpus in self._corpora)]
        arrays = [np.empty(0, np.uint64), *(array for array in found if array is not None)]
        return np.sort(np.concatenate(arrays))

    @property
    def _quote_length(self) -> int:
        is_large = len(self._corpora[0].tokenizer) >= _LARGE_VOCABULARY
        return _QUOTE_IDEOGRAPHS if is_large else _QUOTE_CHARS

    @cached_property
    def _indexes(self) -> tuple[NgramIndex, ContactIndex]:
        """Building these takes a second per 15 MB, so those of a large text are cached on disk."""
        path, length = self._corpora[0].folder / QUOTE_INDEX, self._quote_length
        cache_key = " ".join(corpus.sha256 for corpus in self._corpora)
        with suppress(*NPZ_ERRORS), path.open("rb") as file, np.load(file) as cached:
            if cached["texts"] == cache_key and cached["hashes"].dtype == np.uint64:
                ngrams = NgramIndex(cached["hashes"], length, collapse_repeats=True)
                return ngrams, ContactIndex(map(str, cached["keys"]))

        stride = math.ceil(self._size / _MAX_NGRAMS)
        ngrams = NgramIndex.build(
            _chunks(self._corpora), length, self._size, stride=stride, collapse_repeats=True
        )
        contacts = ContactIndex.build(_chunks(self._corpora))
        if self._size > _MIN_CHARS_TO_CACHE:
            with suppress(CharRNNError), replacing(path, private=True) as output:
                np.savez(output, texts=cache_key, hashes=ngrams.hashes, keys=sorted(contacts.keys))
        return ngrams, contacts

    def _exact_index(self, length: int) -> NgramIndex:
        if self._size > _MAX_CHARS_FOR_EXACT_INDEX:
            raise CharRNNError(
                f"--max_quote works only on texts of up to {_MAX_CHARS_FOR_EXACT_INDEX:,} "
                "characters. Remove --max_quote."
            )
        if length not in self._exact_indexes:
            chunks = _chunks(self._corpora)
            self._exact_indexes[length] = NgramIndex.build(chunks, length, self._size)
        return self._exact_indexes[length]


def _chunks(corpora: Sequence[Corpus]) -> Iterator[str]:
    for corpus in corpora:
        yield from map(corpus.tokenizer.decode_fast, Stream(corpus.ids).blocks())
