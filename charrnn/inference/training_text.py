"""The text that a model was trained on. Samples take its style, and must not copy it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from charrnn.arrays import Ints
from charrnn.data.corpus import QUOTE_INDEX, Corpus, Stream
from charrnn.data.sensitive import SecretIndex
from charrnn.data.tokenizer import END, LABEL, record_hash
from charrnn.errors import CharRNNError
from charrnn.files import NPZ_ERRORS, replacing
from charrnn.inference import rollouts
from charrnn.inference.constraints.words import find_words
from charrnn.inference.form import HIDDEN
from charrnn.inference.network import Network
from charrnn.inference.ngrams import NgramIndex, RecurringNgrams, runs_of
from charrnn.inference.phrases import FOR_IDEOGRAPHS, FOR_LETTERS
from charrnn.inference.prompt import readable
from charrnn.inference.style import Style
from charrnn.store.model_file import SavedModel

_MAX_CHARS_FOR_EXACT_INDEX = 200_000_000  # At this size, the index of --max_quote takes 1.6 GB.
_MAX_NGRAMS = 20_000_000  # For a larger text, the default index keeps only some of the n-grams.
_MIN_CHARS_TO_CACHE = 3_000_000
_MAX_PROMPT_CHARS = 200
_EXCERPT_BLOCKS, _BLOCK_CHARS = 20, 50_000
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
        self._styles: dict[tuple[object, ...], Style] = {}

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

    def has_record(self, text: str, ignores_case: bool = False) -> bool:
        record = self._model.cleaning.trim_record(text)
        return _has(self._record_hashes, record) or (
            ignores_case and _has(self._folded_hashes, record.casefold())
        )

    def style(
        self, network: Network, labels: Mapping[str, float] | None = None, prompt: str = ""
    ) -> Style:
        """Return the style of the text, or of these labels' records in these proportions.

        Without the text, the model's plain samples take its place. A pretrained model knows many
        languages and kinds of text, so its samples continue the prompt.
        """
        prompt = readable(self._model, prompt[-_MAX_PROMPT_CHARS:]) if self._model.card else ""
        key, tokenizer = (prompt, *(labels or {}).items()), self._model.tokenizer
        if key not in self._styles:
            if not self._corpora or (self.problem and labels):
                style = Style(rollouts.example_text(self._model, network, prompt), tokenizer)
            else:
                own = self._corpora[0]  # Text that --data names may have been read without labels.
                has_labels = labels and labels.keys() <= {*own.tokenizer.labels}
                text = self._labelled_text(labels or {}) if has_labels else _excerpt(own, 4)
                chars = np.array([*text], dtype="U1")
                chars[self.secrets.copied(text.replace(END, "\n"))] = HIDDEN
                matches = FOR_LETTERS if self.quote_length == _QUOTE_CHARS else FOR_IDEOGRAPHS
                style = Style("".join(chars.tolist()), tokenizer, matches)
            self._styles[key] = style
        return self._styles[key]

    def _labelled_text(self, labels: Mapping[str, float]) -> str:
        corpus, parts = self._corpora[0], []
        records, ids = corpus.record_stream, corpus.tokenizer.ids
        for label in labels:
            parts.append(records.select(corpus.ids[records.starts] == ids[LABEL + label]))
        sizes = zip(parts, labels.values(), strict=True)
        scale = min(min(len(part), 4 * _BLOCK_CHARS) / weight for part, weight in sizes)
        shares = zip(parts, labels.values(), strict=True)
        return "".join(corpus.tokenizer.decode_fast(part[: round(scale * w)]) for part, w in shares)

    def excerpts(self) -> Iterator[str]:
        """Yield each text, or of a large one, evenly spaced blocks."""
        return (_excerpt(corpus, _EXCERPT_BLOCKS) for corpus in self._corpora)

    def passages(self, text: str, prompt_length: int = 0, typed: str = "") -> np.ndarray:
        """Return a mask of the characters that are in a quotation.

        The text's form doesn't count towards a quotation, and neither does what the user has
        `typed`. If the prompt starts a quotation, a short piece more is enough.
        """
        copied = self.ngrams.copied(text)
        if copied.any():
            counted = self.without_form(text, copied)
            own = counted & ~NgramIndex.build([typed], self.piece_length, len(typed)).copied(text)
            own[:prompt_length] = False
            for start, end in runs_of(copied):
                length, own_length = counted[start:end].sum(), own[start:end].sum()
                copied[start:end] = length >= self.quote_length and own_length >= self.piece_length
        return copied

    def without_form(self, text: str, mask: np.ndarray) -> np.ndarray:
        return mask & ~self._form.covered(text)

    def quoted(self, samples: Sequence[str]) -> float:
        """Return the fraction of characters that are in a copied record, quotation or secret."""
        copied = 0
        for sample in samples:
            is_record = self._model.has_records and self.has_record(sample)
            mask = self.passages(sample) | self.secrets.copied(sample)
            copied += len(sample) if is_record else int(mask.sum())
        return copied / max(sum(map(len, samples)), 1)

    def redacted(self, text: str) -> str:
        """The strictest rule, for stored samples: even the text's form is cut out."""
        return cut_out(text, self.ngrams.copied(text) | self.secrets.copied(text))

    @property
    def ngrams(self) -> NgramIndex:
        return self._indexes[0]

    @property
    def secrets(self) -> SecretIndex:
        return self._indexes[1]

    @property
    def piece_length(self) -> int:
        """The length of about two words."""
        return self.quote_length * 2 // 5

    @cached_property
    def _form(self) -> RecurringNgrams:
        return RecurringNgrams(self.excerpts(), self.piece_length)

    @cached_property
    def _record_hashes(self) -> Ints:
        """A model file of format 1 or 2 has its own hashes, which work without the text."""
        found = [self._model.record_hashes, *(corpus.record_hashes for corpus in self._corpora)]
        arrays = [np.empty(0, np.uint64), *(array for array in found if array is not None)]
        return np.sort(np.concatenate(arrays))

    @cached_property
    def _folded_hashes(self) -> Ints:
        hashes, unfinished = [], ""
        for chunk in _chunks(self._corpora):
            *records, unfinished = (unfinished + chunk.replace(LABEL, "").casefold()).split(END)
            hashes.append(np.fromiter(map(record_hash, records), np.uint64))
        return np.sort(np.concatenate([np.empty(0, np.uint64), *hashes]))

    @property
    def quote_length(self) -> int:
        is_large = len(self._corpora[0].tokenizer) >= _LARGE_VOCABULARY
        return _QUOTE_IDEOGRAPHS if is_large else _QUOTE_CHARS

    @cached_property
    def _indexes(self) -> tuple[NgramIndex, SecretIndex]:
        """Building these takes a second per 15 MB, so those of a large text are cached on disk."""
        path, length = self._corpora[0].folder / QUOTE_INDEX, self.quote_length
        cache_key = " ".join(corpus.sha256 for corpus in self._corpora)
        with suppress(*NPZ_ERRORS), path.open("rb") as file, np.load(file) as cached:
            if cached["texts"] == cache_key and cached["hashes"].dtype == np.uint64:
                ngrams = NgramIndex(cached["hashes"], length, collapse_repeats=True)
                return ngrams, SecretIndex(cached["secrets"].tobytes().decode().split())

        stride = math.ceil(self._size / _MAX_NGRAMS)
        ngrams = NgramIndex.build(
            _chunks(self._corpora), length, self._size, stride=stride, collapse_repeats=True
        )
        secrets = set().union(*(corpus.secrets.values for corpus in self._corpora))
        if self._size > _MIN_CHARS_TO_CACHE:
            with suppress(CharRNNError), replacing(path, private=True) as output:
                joined = np.frombuffer(" ".join(secrets).encode(), np.uint8)
                np.savez(output, texts=cache_key, hashes=ngrams.hashes, secrets=joined)
        return ngrams, SecretIndex(secrets)

    def exact_index(self, length: int) -> NgramIndex:
        if self._size > _MAX_CHARS_FOR_EXACT_INDEX:
            raise CharRNNError(
                f"--max_quote works only on texts of up to {_MAX_CHARS_FOR_EXACT_INDEX:,} "
                "characters. Remove --max_quote."
            )
        if length not in self._exact_indexes:
            chunks = _chunks(self._corpora)
            self._exact_indexes[length] = NgramIndex.build(chunks, length, self._size)
        return self._exact_indexes[length]


def cut_out(text: str, mask: np.ndarray) -> str:
    for start, end in reversed(runs_of(mask)):
        text = f"{text[:start]}[...]{text[end:]}"
    return text


def _has(hashes: Ints, record: str) -> bool:
    wanted = np.uint64(record_hash(record))
    index = hashes.searchsorted(wanted)
    return bool(index < len(hashes) and hashes[index] == wanted)


def _excerpt(corpus: Corpus, count: int) -> str:
    stride = max(len(corpus.ids) // count + 1, _BLOCK_CHARS)
    blocks = (corpus.ids[i : i + _BLOCK_CHARS] for i in range(0, len(corpus.ids), stride))
    return "".join(map(corpus.tokenizer.decode_fast, blocks))


def _chunks(corpora: Sequence[Corpus]) -> Iterator[str]:
    for corpus in corpora:
        yield from map(corpus.tokenizer.decode_fast, Stream(corpus.ids).blocks())
