"""Constraints that keep a sample from copying passages or contacts of the training text.

A contact is a handle, an e-mail address, a link or a phone number. A copy with only its last
character changed would still reveal it. So each contact has a key, which is about its first half,
and no sample may contain a key. Letter case and the punctuation of a number are ignored.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np

from charrnn.arrays import Ints
from charrnn.data.tokenizer import Tokenizer, code_points
from charrnn.inference.constraints.base import Constraint

_HASH_BASE = 0x9E3779B97F4A7C15  # It is odd, so it has an inverse modulo 2^64.

_MAX_KEY_CHARS = 32
_KEY_DIGITS = 6  # In a phone number, every sequence of this many digits is a key.
_PHONE_DIGITS = range(7, 20)
_CHUNK_OVERLAP = 500  # Chunks overlap, so that a chunk's end never cuts a contact in two.

# The patterns that scan a whole text start with a fixed character or a digit, which is fast.
_HANDLE = re.compile(r"@\w{2,}")
_LINKS = re.compile(r"://[^\s\ud800]{3,}"), re.compile(r"www\.[^\s\ud800]{3,}")
_DOMAIN = re.compile(r"\.(?:(?:com|org|net|edu|gov)\b|[a-z]{2,3}/(?=\w))")
_NAME_BEFORE = re.compile(r"[a-z0-9_.+-]*[a-z0-9_]\Z")
_GAP = r"[ \xa0().-]{0,2}"
_DATE = r"\d{4}-\d\d-\d\d\b|\d\d?[.-]\d\d?[.-]\d{4}\b|[12]\d{3} ?- ?[12]\d{3}\b"
_MANY_DIGITS = re.compile(r"\d[\d \xa0().-]{5,}\d")
_NUMBER = re.compile(rf"{_DATE}|(?P<digits>\d(?:{_GAP}(?!\b(?:{_DATE}))\d)*)")
_LAST_DIGITS = re.compile(rf"(?:\d{_GAP}){{{_KEY_DIGITS - 1}}}\d\Z")


class NgramIndex:
    """The character n-grams of one length in a text, stored as sorted 64-bit hashes.

    With `collapse_repeats`, a repeated character counts at most twice, so that indentation and
    lines of dashes are not treated as quotations.
    """

    def __init__(self, hashes: Ints, length: int, collapse_repeats: bool = False) -> None:
        self.hashes, self.length, self.collapse_repeats = hashes, length, collapse_repeats
        self._powers = _powers(_HASH_BASE, length)

    @classmethod
    def build(
        cls,
        chunks: Iterable[str],
        length: int,
        max_chars: int,
        *,
        stride: int = 1,
        collapse_repeats: bool = False,
    ) -> Self:
        """Only one in `stride` n-grams is kept. A copy is then certain to be found only if it has
        at least `length + stride - 1` characters."""
        hashes = np.empty(max_chars // stride + 1, np.uint64)
        num_kept = num_seen = 0
        remainder: Ints = np.empty(0, np.uint32)
        for chunk in chunks:
            codes = np.concatenate([remainder, code_points(chunk)])
            codes = codes[_keep_mask(codes, collapse_repeats)]
            chunk_hashes = _rolling_hashes(codes, length)
            kept = chunk_hashes[-num_seen % stride :: stride]
            hashes[num_kept : num_kept + len(kept)] = kept
            remainder = codes[len(chunk_hashes) :]
            num_kept += len(kept)
            num_seen += len(chunk_hashes)
        hashes[:num_kept].sort()
        return cls(hashes[:num_kept], length, collapse_repeats)

    def __contains__(self, ngram: str) -> bool:
        return len(ngram) == self.length and bool(self._lookup(code_points(ngram) @ self._powers))

    def copied(self, text: str) -> np.ndarray:
        """Return a mask of the characters of `text` that are in one of the n-grams."""
        codes = code_points(text)
        keep = _keep_mask(codes, self.collapse_repeats)
        starts = self._lookup(_rolling_hashes(codes[keep], self.length))
        if not starts.any():
            return np.zeros(len(text), bool)
        return np.convolve(starts, np.ones(self.length))[keep.cumsum() - 1] > 0

    def _lookup(self, hashes: Ints) -> np.ndarray:
        if not len(self.hashes):
            return np.zeros(np.shape(hashes), bool)
        return self.hashes.take(self.hashes.searchsorted(hashes), mode="clip") == hashes


class NoQuotes(Constraint[str]):
    """Forbids the n-grams of an index, unless they end in text that the user has `typed`. The state
    is the last n characters of the sample."""

    has_few_states = False

    def __init__(
        self, flag: str, ngrams: NgramIndex, tokenizer: Tokenizer, prompt: str, typed: str = ""
    ) -> None:
        self.flag, self._ngrams, self._texts = flag, ngrams, tokenizer.output_texts
        self._typed = typed
        self.start = ""
        for char in prompt[-10 * ngrams.length :]:
            self.start = self._append(self.start, char)

    def advance(self, state: str, token: int) -> str | None:
        for char in self._texts[token]:
            previous, state = state, self._append(state, char)
            is_new_ngram = state != previous or not self._ngrams.collapse_repeats
            is_typed = state[len(state) // 2 :] in self._typed
            if is_new_ngram and not is_typed and state in self._ngrams:
                return None
        return state

    def _append(self, state: str, char: str) -> str:
        if self._ngrams.collapse_repeats and state.endswith(char + char):
            return state
        return (state + char)[-self._ngrams.length :]


def _keep_mask(codes: Ints, collapse_repeats: bool) -> np.ndarray:
    keep = np.ones(len(codes), bool)
    if collapse_repeats:
        keep[2:] = (codes[2:] != codes[1:-1]) | (codes[2:] != codes[:-2])
    return keep


def _rolling_hashes(codes: Ints, length: int) -> Ints:
    """Return sum(code[i] * base**i) for every n-gram, computed from one cumulative sum."""
    count = max(len(codes) - length + 1, 0)
    sums = np.zeros(len(codes) + 1, np.uint64)
    np.cumsum(codes * _powers(_HASH_BASE, len(codes)), out=sums[1:])
    return (sums[length:] - sums[:count]) * _powers(pow(_HASH_BASE, -1, 2**64), count)


def _powers(base: int, count: int) -> Ints:
    factors = np.full(count, base, np.uint64)
    factors[:1] = 1
    return factors.cumprod()


class ContactIndex:
    """The keys of all contacts in a text."""

    def __init__(self, keys: Iterable[str]) -> None:
        self.keys = set(keys)
        self._lengths = sorted(set(map(len, self.keys)))

    @classmethod
    def build(cls, chunks: Iterable[str]) -> Self:
        keys, overlap = set[str](), ""
        for chunk in chunks:
            text = overlap + chunk
            keys.update(key for contact in _find_contacts(text) for key in contact.keys)
            overlap = re.split(r"\s", text[-_CHUNK_OVERLAP:], maxsplit=1)[-1]
        return cls(keys)

    def __bool__(self) -> bool:
        return bool(self.keys)

    def ends_in_key(self, text: str) -> bool:
        """`text` must be in lower case."""
        number = _LAST_DIGITS.search(text) if text[-1].isdecimal() else None
        if number and _digits(number[0]) in self.keys:
            return True
        return any(text[-length:] in self.keys for length in self._lengths)

    def copied(self, text: str) -> np.ndarray:
        """Return a mask of the characters of `text` that are in one of the contacts."""
        copied, lower = np.zeros(len(text), bool), _lower(text)
        if self.keys:
            for start, end, _ in _find_contacts(text):
                stops = range(start + 1, end + 1)
                copied[start:end] |= any(self.ends_in_key(lower[start:stop]) for stop in stops)
        return copied


class NoContacts(Constraint[str]):
    """Forbids the keys of an index, except those that the user has `typed`. The state is the end of
    the sample, in lower case."""

    has_few_states = False

    def __init__(
        self, flag: str, index: ContactIndex, tokenizer: Tokenizer, prompt: str, typed: str = ""
    ) -> None:
        typed_keys = ContactIndex.build([typed]).keys
        self.flag, self._texts = flag, tokenizer.output_texts
        self._index = ContactIndex(index.keys - typed_keys) if typed_keys else index
        self.start = _lower(prompt[-_MAX_KEY_CHARS:])

    def advance(self, state: str, token: int) -> str | None:
        for char in _lower(self._texts[token]):
            state = (state + char)[-_MAX_KEY_CHARS:]
            if self._index.ends_in_key(state):
                return None
        return state


class _Contact(NamedTuple):
    start: int
    end: int
    keys: list[str]


def _find_contacts(text: str) -> Iterator[_Contact]:
    text = _lower(text)

    def name_before(position: int) -> str:
        name = _NAME_BEFORE.search(text, max(position - _MAX_KEY_CHARS + 8, 0), position)
        return name[0] if name else ""

    for match in _HANDLE.finditer(text):
        name = name_before(match.start())  # With a name before the @, it is an e-mail address.
        key = f"{name}@" if name else _first_half(match[0], prefix_length=1)
        yield _Contact(match.start() - len(name), match.end(), [key])
    for pattern in _LINKS:
        for match in pattern.finditer(text):
            yield _Contact(*match.span(), [_first_half(match[0], prefix_length=4)])
    for match in _DOMAIN.finditer(text):
        name = name_before(match.start())
        start = match.start() - len(name)
        is_already_found = name.startswith("www.") or text[start - 1 : start] in ("@", "/")
        if len(name) > 2 and not is_already_found:
            yield _Contact(start, match.end(), [name + match[0]])
    for candidate in _MANY_DIGITS.finditer(text):
        for match in _NUMBER.finditer(text, *candidate.span()):
            digits = _digits(match["digits"] or "")
            if len(digits) in _PHONE_DIGITS:
                starts = range(len(digits) - _KEY_DIGITS + 1)
                yield _Contact(*match.span(), [digits[i : i + _KEY_DIGITS] for i in starts])


def _first_half(text: str, prefix_length: int) -> str:
    """A prefix such as "www." identifies nobody, so it does not count towards the half."""
    half = max((len(text) - prefix_length + 1) // 2, 3)
    return text[: min(prefix_length + half, _MAX_KEY_CHARS)]


def _digits(text: str) -> str:
    return "".join(filter(str.isdecimal, text))


def _lower(text: str) -> str:
    """Keep the length unchanged. U+0130 is the only letter whose lower case is two characters."""
    return text.replace("\u0130", "i").lower()
