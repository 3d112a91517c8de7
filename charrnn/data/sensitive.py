"""Finding secrets in a text: contacts, codes, and words that mix letters and digits.

Training replaces them with decoys (corpus.py), and a sample must not repeat them. The same strings
are the whole point of some texts, such as molecules, colours or code, and there they don't count.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np

from charrnn.arrays import Ints

_GAP = r"[ \xa0\u202f()./\u2010-\u2013-]{0,3}"
_DATE = r"\d{4}[./-]\d\d?[./-]\d\d?\b|\d\d?[./-]\d\d?[./-](?:\d{4}|\d\d)\b(?![./-]\d)"
_YEARS = r"[12]\d{3} ?[/\u2013-] ?[12]\d{3}\b"
_IN_LINK = r"""[^\s<>"')\]\ud800]"""
_PASSWORD = r"pass(?:word|wort|phrase)|contraseña|mot de passe|пароль"
_STREET = (
    r"\d{1,5}[a-z]?,? (?:[A-Z]\w+ ){1,3}(?=(?:Street|St|Road|Rd|Lane|Avenue|Ave|Drive|Close|Way"
    r"|Court|Place|Square|Terrace|Boulevard|Blvd)\b)"
    r"|[A-ZÄÖÜ]\w+(?:straße|strasse|str\.|weg|gasse|platz|straat) \d{1,4}\b"
    r"|\d{1,4},? (?:rue|avenue|boulevard) (?:d\w* |l[ae]s? )*[A-Z]\w+"
)
# Each group's name is a kind of secret. What matches outside the groups is harmless.
_SECRET = re.compile(
    r"(?<![a-zA-Z0-9_])(?:"
    rf"(?P<email>[\w.+-]{{1,64}}@[\w-]+(?:\.[\w-]+)+)"
    rf"|(?:[a-z]+://(?:www\.)?|www\.)(?P<link>{_IN_LINK}{{3,}})"
    rf"|(?P<domain>[\w-]{{1,64}}\.(?:(?<=\w{{3}}\.)(?:com|org|net|edu|gov)\b|[a-z]{{2,3}}(?=/\w))"
    rf"(?:/{_IN_LINK}*)?)"
    r"|(?<![@\[])@(?P<handle>\w{2,})"
    rf"""|(?i:{_PASSWORD})(?:(?: ist?| est?|:) ["']?| ?= ?["'])(?P<password>{_IN_LINK}{{3,}}\b)"""
    r"|(?i:pin|code|passcode)(?: ist?| est?|:)? #?(?P<pin>[a-zA-Z]*\d[a-zA-Z\d]{2,5})\b"
    rf"|(?P<street>{_STREET})"
    rf"|{_DATE}|{_YEARS}|\d+\.\d+\b(?!{_GAP}\d)|\d{{1,3}}(?:[ .,]\d{{3}})*[ .,]000\b"
    rf"|(?P<phone>\d(?:{_GAP}(?!\b(?:{_DATE}|\d\d?:\d))\d){{6,18}})(?![a-zA-Z\d])"
    r"|(?P<key>(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z\d]{20,})"
    r"|(?P<mixed>(?=\d*[a-zA-Z]+\d)[a-zA-Z\d]{6,})"
    r"|(?!(?:1\d|20)\d\d\b|\d+00\b)(?P<code>\d{4,6})(?![a-zA-Z\d])"
    r")"
)
# Every secret has one of these. They are much quicker to search for.
_SIGN = re.compile(r"[\d@]|://|www\.|\.[a-z]{2,3}\b|ssw|SSW|ssph|seña|e pas|роль")
_MAX_SECRET_CHARS = 200
_ALPHANUMERIC = re.compile(r"(?<=\.)(?:com|org|net|edu|gov)\b|([^\W_]+)")

# Above this share of a text's characters, a kind of string is the text's own subject.
_MAX_SHARES = {"phone": 0.25, "key": 0.1, "mixed": 0.05, "code": 0.05}
_MAX_CONTACT_SHARE = 0.5
# A text with this share of these symbols is code or a notation. Its names and numbers have digits.
_SYMBOLS, _MIN_SYMBOL_SHARE = "=(){}[]_|\\", 0.02
_ORDINARY_IN_NOTATION = "mixed", "code", "keyword"

_KEY_CHARS = 6
_MAX_SECRETS_WITH_VARIANTS, _MAX_CHARS_WITH_VARIANTS = 20_000, 24


class Secrets(NamedTuple):
    spans: Ints  # [N, 2]: the start and the end of each run of their letters and digits, in order
    values: set[str]  # as `normalise` gives them

    @classmethod
    def of(cls, chunks: Iterable[str]) -> Self:
        spans: dict[str, array[int]] = defaultdict(lambda: array("q"))
        values, counts = defaultdict[str, set[str]](set), defaultdict[str, int](int)
        size = symbols = 0
        for text in _whole_lines(chunks):
            for kind, start, end in find(text):
                values[kind].add(normalise(text[start:end]))
                counts[kind] += 1
                for run in _ALPHANUMERIC.finditer(text, start, end):
                    spans[kind].extend((size + run.start(), size + run.end()) if run[1] else ())
            size, symbols = size + len(text), symbols + sum(map(text.count, _SYMBOLS))

        def is_ordinary(kind: str) -> bool:
            if kind in _ORDINARY_IN_NOTATION and symbols > _MIN_SYMBOL_SHARE * size:
                return True
            chars = sum(spans[kind][1::2]) - sum(spans[kind][::2])
            is_varied = 2 * len(values[kind]) > counts[kind] > 10
            return is_varied and chars > _MAX_SHARES.get(kind, _MAX_CONTACT_SHARE) * size

        kinds = [kind for kind in values if not is_ordinary(kind)]
        joined = np.concatenate([np.empty(0, np.int64), *(spans[kind] for kind in kinds)])
        return cls(np.sort(joined).reshape(-1, 2), set().union(*(values[kind] for kind in kinds)))


def find(text: str) -> Iterator[tuple[str, int, int]]:
    """Yield the kind, the start and the end of everything that looks like a secret."""
    position = 0
    while sign := _SIGN.search(text, position):
        start = max(sign.start() - _MAX_SECRET_CHARS, position)
        start = text.rfind("\n", start, sign.start()) + 1 or start
        position = text.find("\n", sign.end()) + 1 or len(text)
        for match in _SECRET.finditer(text, start, position):
            if kind := match.lastgroup:
                # At the start of a line, a handle may be BibTeX's @article or a decorator.
                is_first = not text[start : match.start()].strip() if kind == "handle" else False
                yield "keyword" if is_first else kind, *match.span(kind)


def normalise(secret: str) -> str:
    """Letter case and punctuation are ignored, so that any way of writing a number counts."""
    return "".join(filter(str.isalnum, secret.casefold()))


class SecretIndex:
    """Recognises secrets, also from their start alone or with one character changed."""

    def __init__(self, values: Iterable[str]) -> None:
        self.values = set(values)
        self._has_variants = len(self.values) <= _MAX_SECRETS_WITH_VARIANTS
        self._keys = {key for value in self.values for key in self._keys_of(value)}

    def copied(self, text: str, typed: str = "") -> np.ndarray:
        """Return a mask of the characters that are in a secret, unless the user has `typed` it."""
        mask = np.zeros(len(text), bool)
        for _, start, end in find(text) if self.values else ():
            value = normalise(text[start:end])
            if not self._keys.isdisjoint(self._keys_of(value)) and value not in normalise(typed):
                mask[start:end] = True
        return mask

    def _keys_of(self, value: str) -> Iterator[str]:
        yield value
        starts = range(len(value) - _KEY_CHARS + 1) if value.isdecimal() else [0]
        yield from (value[start : start + _KEY_CHARS] for start in starts)
        if self._has_variants and 3 < len(value) <= _MAX_CHARS_WITH_VARIANTS:
            # Two strings that differ in one character are equal once each has lost it.
            yield from (value[:index] + value[index + 1 :] for index in range(len(value)))


def _whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    pending = ""
    for chunk in chunks:
        text = pending + chunk
        cut = max(text.rfind("\n"), text.rfind("\ud800")) + 1 or text.rfind(" ") + 1 or len(text)
        yield text[:cut].replace("\ud800", "\n")
        pending = text[cut:]
    yield pending
