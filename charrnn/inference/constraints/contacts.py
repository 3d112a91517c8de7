"""No handle, e-mail address, link or phone number of the training text is repeated.

Changing only its last character would still give a contact away. So each has a key, which is about
its first half, and no sample may contain that. Letter case and a number's punctuation don't count.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np

from charrnn.corpus.tokenizer import Tokenizer
from charrnn.inference.constraints.base import Constraint

_MAX_KEY = 32  # characters
_KEY_DIGITS = 6  # Any so many digits in a row of a phone number are a key.
_PHONE_DIGITS = range(7, 20)
_OVERLAP = 500  # characters, so that the end of a chunk cuts no contact in two

# Each pattern starts with a fixed character or a digit, which makes a search quick.
_AT = re.compile(r"@\w{2,}")
_LINKS = re.compile(r"://[^\s\ud800]{3,}"), re.compile(r"www\.[^\s\ud800]{3,}")
_DOMAIN = re.compile(r"\.(?:(?:com|org|net|edu|gov)\b|[a-z]{2,3}/(?=\w))")
_NAME_BEFORE = re.compile(r"[a-z0-9_.+-]*[a-z0-9_]\Z")
_GAP = r"[ \xa0().-]{0,2}"
_DATE = r"\d{4}-\d\d-\d\d\b|\d\d?[.-]\d\d?[.-]\d{4}\b|[12]\d{3} ?- ?[12]\d{3}\b"
_MANY_DIGITS = re.compile(r"\d[\d \xa0().-]{5,}\d")
_NUMBER = re.compile(rf"{_DATE}|(?P<digits>\d(?:{_GAP}(?!\b(?:{_DATE}))\d)*)")
_LAST_DIGITS = re.compile(rf"(?:\d{_GAP}){{{_KEY_DIGITS - 1}}}\d\Z")


class Contact(NamedTuple):
    start: int
    end: int
    keys: list[str]


def find_contacts(text: str) -> Iterator[Contact]:
    text = _lower(text)

    def name_before(position: int) -> str:
        name = _NAME_BEFORE.search(text, max(position - _MAX_KEY + 8, 0), position)
        return name[0] if name else ""

    for found in _AT.finditer(text):
        name = name_before(found.start())
        key = f"{name}@" if name else _first_half(found[0], skipped=1)
        yield Contact(found.start() - len(name), found.end(), [key])
    for pattern in _LINKS:
        for found in pattern.finditer(text):
            yield Contact(*found.span(), [_first_half(found[0], skipped=4)])
    for found in _DOMAIN.finditer(text):
        name = name_before(found.start())
        start = found.start() - len(name)
        if (
            len(name) > 2
            and not name.startswith("www.")
            and text[start - 1 : start] not in ("@", "/")
        ):
            yield Contact(start, found.end(), [name + found[0]])
    for candidate in _MANY_DIGITS.finditer(text):
        for found in _NUMBER.finditer(text, *candidate.span()):
            if len(digits := _digits(found["digits"] or "")) in _PHONE_DIGITS:
                starts = range(len(digits) - _KEY_DIGITS + 1)
                yield Contact(*found.span(), [digits[at : at + _KEY_DIGITS] for at in starts])


class ContactIndex:
    def __init__(self, keys: Iterable[str]) -> None:
        self.keys = set(keys)
        self._lengths = sorted(set(map(len, self.keys)))

    @classmethod
    def of(cls, chunks: Iterable[str]) -> Self:
        keys, held = set[str](), ""
        for chunk in chunks:
            text = held + chunk
            keys.update(key for contact in find_contacts(text) for key in contact.keys)
            held = re.split(r"\s", text[-_OVERLAP:], maxsplit=1)[-1]
        return cls(keys)

    def __bool__(self) -> bool:
        return bool(self.keys)

    def ends_in_key(self, text: str) -> bool:
        """`text` is in lower case."""
        number = _LAST_DIGITS.search(text) if text[-1].isdecimal() else None
        if number and _digits(number[0]) in self.keys:
            return True
        return any(text[-length:] in self.keys for length in self._lengths)

    def copied(self, text: str) -> np.ndarray:
        """For each character of `text`, whether it lies in one of the contacts."""
        copied, lower = np.zeros(len(text), bool), _lower(text)
        for start, end, _ in find_contacts(text) if self.keys else ():
            ends = range(start + 1, end + 1)
            copied[start:end] |= any(self.ends_in_key(lower[start:stop]) for stop in ends)
        return copied


class NoContacts(Constraint[str]):
    """Its state is the end of the text so far, in lower case."""

    states_recur = False

    def __init__(self, flag: str, contacts: ContactIndex, tokenizer: Tokenizer, prime: str) -> None:
        self.flag, self._contacts, self._tokenizer = flag, contacts, tokenizer
        self.start = _lower(prime[-_MAX_KEY:])

    def after(self, state: str, token: int) -> str | None:
        for char in _lower(self._tokenizer.readable([token])):
            state = (state + char)[-_MAX_KEY:]
            if self._contacts.ends_in_key(state):
                return None
        return state


def _first_half(text: str, skipped: int) -> str:
    """The `skipped` characters, such as "www.", are the same for everyone and don't count."""
    return text[: min(skipped + max((len(text) - skipped + 1) // 2, 3), _MAX_KEY)]


def _digits(text: str) -> str:
    return "".join(filter(str.isdecimal, text))


def _lower(text: str) -> str:
    return text.replace("\u0130", "i").lower()  # This one letter would become two characters.
