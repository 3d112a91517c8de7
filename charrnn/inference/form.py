"""The form of a sample: what nearly all records or lines share, or the order of a scene's speakers.

Each is written as a regular expression. Unlike --pattern, a form only masks the next token, and
that costs a particle nothing, so the form doesn't favour short or long texts.
"""

import copy
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Self

import numpy as np

from charrnn.arrays import Floats
from charrnn.data.tokenizer import Tokenizer
from charrnn.errors import CharRNNError
from charrnn.inference.constraints.base import NEVER
from charrnn.inference.constraints.pattern import Pattern
from charrnn.inference.network import log_softmax
from charrnn.inference.potentials import Potential

HIDDEN = "\ufffe"  # It takes the place of each character of a secret.
_NEARLY_ALL = 0.95
_MIN_RECORDS, _MAX_RECORDS, _MAX_ALIGNED_PAIRS = 20, 200, 3_000_000
_MAX_LINE_CHARS = 100
_MAX_CHOICES, _MIN_USES = 12, 5  # A gap with few values, all of them common, takes only those.
_PIECE = re.compile(r"(?s) ?(?:[^\W_]+|.)")


class Form(Potential[int]):
    """The state is that of the expression's DFA."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern, self.start = pattern, pattern.start
        self._masks = lru_cache(256)(self._mask)

    @classmethod
    def of(cls, regex: str | None, tokenizer: Tokenizer, prompt: str) -> Self | None:
        """Return None if the expression is too large, or the prompt breaks it."""
        if regex is None or tokenizer.has_words:
            return None
        try:
            return cls(Pattern("The form", regex, tokenizer, prompt))
        except CharRNNError:
            return None

    def revise(self, states: Sequence[int], log_probs: Floats) -> Floats:
        return log_softmax(log_probs + np.array([*map(self._masks, states)]))

    def advance(self, state: int, token: int, text: str) -> tuple[int, float]:
        return self.pattern.advance(state, token), 0.0

    def after(self, tokens: Iterable[int]) -> Self:
        rest = copy.copy(self)
        for token in tokens:
            rest.start = self.pattern.advance(rest.start, token)
        return rest

    def _mask(self, state: int) -> Floats:
        return np.where(self.pattern.min_tokens_to_accept(state) == NEVER, -np.inf, 0.0)


def record_regex(records: Sequence[str], chars: Sequence[str]) -> str | None:
    """Describe what nearly all records share: fixed pieces, and the kinds of text between them."""
    chosen = records[:: max(len(records) // _MAX_RECORDS, 1)][:_MAX_RECORDS]
    rows = [_PIECE.findall(record) for record in chosen]
    # Aligning two records takes time in proportion to the product of their lengths.
    rows = rows[:: sum(len(row) ** 2 for row in rows) // _MAX_ALIGNED_PAIRS + 1]
    if len(rows) < _MIN_RECORDS:
        return None
    reference = sorted(rows, key=len)[len(rows) // 10]  # A short one has few optional parts.
    matcher, places = SequenceMatcher(None, b=reference, autojunk=False), []
    for row in rows:
        matcher.set_seq1(row)
        blocks = matcher.get_matching_blocks()
        places.append({b + i: a + i for a, b, size in blocks for i in range(size)})
    found = Counter(index for place in places for index in place)
    anchors = [
        index
        for index, piece in enumerate(reference)
        if found[index] >= _NEARLY_ALL * len(rows) and HIDDEN not in piece
    ]

    gaps = []  # [records, anchors + 1]
    for row, place in zip(rows, places, strict=True):
        if all(index in place for index in anchors):
            cuts = [-1, *(place[index] for index in anchors), len(row)]
            gaps.append(["".join(row[a + 1 : b]) for a, b in itertools.pairwise(cuts)])
    if len(gaps) < _NEARLY_ALL**3 * len(rows):
        return None
    fixed = [*(re.escape(reference[index]) for index in anchors), ""]
    columns = zip(zip(*gaps, strict=True), fixed, strict=True)
    return "".join(_gap_regex(texts, chars, bool(anchors)) + piece for texts, piece in columns)


def heading_regex(headings: Sequence[str], chars: Sequence[str]) -> str:
    """Match a heading of the usual length and letter case, with the line breaks after it. The
    result is empty if the headings have too little in common."""
    if not headings or sum(one[:1].isupper() for one in headings) < 0.9 * len(headings):
        return ""
    words, capital = [one.split() for one in headings], _capital(chars)
    ((breaks, _),) = Counter(one.count("\n") for one in headings).most_common(1)
    ((first, uses),) = Counter(own[0] for own in words).most_common(1)
    start = re.escape(f"{first} ") if uses >= 0.9 * len(headings) and words[0][1:] else ""
    is_shouted = sum(map(str.isupper, headings)) >= 0.8 * len(headings)
    rest = capital[:-1] + r"\d']" if is_shouted else r"[\w']"
    word = middle = last = rf"{capital[:-1]}\d]{rest}*"
    if sum(own[-1][0].isupper() for own in words) < 0.8 * len(headings):
        middle = last = f"{rest}+"
    elif not is_shouted:  # In title case, only words such as "of" have no capital.
        small = Counter(one for own in words for one in own if one.islower() and len(one) < 5)
        middle = f"(?:{'|'.join([word, *(re.escape(w) for w in small if small[w] > 1)])})"
    most = sorted(map(len, words))[len(words) * 3 // 4] - bool(start)
    start += last if start else word  # as in "Sonnet 12"
    regex = f"{start}(?:(?: {middle}){{0,{max(most - 2, 0)}}} {last})?"
    fitting = sum(bool(re.fullmatch(regex, one.strip())) for one in headings)
    return regex + "\n" * breaks if 3 * fitting >= len(headings) else ""


def verse_regex(text: str, chars: Sequence[str]) -> str | None:
    """Unlike wrapped prose, verse starts nearly every line with a capital. Holding the model to
    that, and to the longest lines, keeps it from drifting into prose."""
    lines = [line for line in text.split("\n") if line.strip()]
    firsts = [letter[0] for line in lines if (letter := re.search(r"[^\W\d_]", line))]
    if len(firsts) < _MIN_RECORDS or sum(map(str.isupper, firsts)) < 0.9 * len(firsts):
        return None
    longest = sorted(map(len, lines))[int(_NEARLY_ALL * len(lines))]
    rest = rf"{{0,{longest}}}\S*" if longest <= _MAX_LINE_CHARS else "*"  # A word may run over.
    return rf"(?:(?:[^\w\n]|[\d_])*(?:{_capital(chars)}[^\n]{rest})?\n)*"


def _capital(chars: Sequence[str]) -> str:
    return f"[{re.escape(''.join(filter(str.isupper, chars)))}]"


def _gap_regex(texts: Sequence[str], chars: Sequence[str], may_choose: bool) -> str:
    uses, (length, same) = Counter(texts), Counter(map(len, texts)).most_common(1)[0]
    common = [text for text, count in uses.items() if count >= _MIN_USES and HIDDEN not in text]
    covered = sum(uses[text] for text in common)
    if may_choose and len(common) <= _MAX_CHOICES and covered >= 0.99 * len(texts):
        return f"(?:{'|'.join(map(re.escape, common))})" * any(common)
    if all(text.startswith(" ") for text in texts):  # The space alone would be no value.
        return " " + _gap_regex([text[1:] for text in texts], chars, may_choose)
    rest = _class_of("".join(texts), chars)
    if uses[""] > (1 - _NEARLY_ALL) * len(texts):
        return f"{rest}*"
    firsts = "".join(text[:1] for text in texts)
    capitals = "".join(filter(str.isupper, firsts))
    first = _class_of(capitals if len(capitals) >= _NEARLY_ALL * len(firsts) else firsts, chars)
    return first + rest + (f"{{{length - 1}}}" if same >= _NEARLY_ALL * len(texts) else "*")


def _class_of(seen: str, chars: Sequence[str]) -> str:
    """Match the characters that were seen. A letter or a digit stands for all of its kind."""
    kinds = {unicodedata.category(char) for char in set(seen) if char.isalnum()}
    # A long gap, such as a sentence, may hold marks that the aligned records happen to lack.
    is_free = HIDDEN in seen or (seen.count(" ") > _MAX_RECORDS and len(set(seen)) > 25)
    allowed = (
        char
        for char in chars
        if char in seen or unicodedata.category(char) in kinds or (is_free and char != "\n")
    )
    return f"[{re.escape(''.join(allowed))}]"
