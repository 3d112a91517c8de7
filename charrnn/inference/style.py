"""What the default search takes from the training text: its words, its form and its sections."""

import re
from collections import Counter
from functools import cached_property
from statistics import median
from typing import NamedTuple

import numpy as np

from charrnn.data.tokenizer import END, LABEL, Tokenizer
from charrnn.inference.chat import Script, find_script
from charrnn.inference.form import HIDDEN, heading_regex, record_regex, verse_regex
from charrnn.inference.phrases import MatchLengths, PhraseIndex
from charrnn.inference.voice import NEW, SPACES, Lexicon, is_spaced_letter

_MIN_SECTIONS, _SECTION_CHARS, _MAX_FIRST_LINE_CHARS = 8, (100, 2500), 50
_CONTEXT_CHARS = 200
_MAX_SAMPLE_CHARS = 700  # A longer section ends with a line, so that a sample stays quick.


class Sections(NamedTuple):
    """The poems, fables or recipes of which a continuous text consists."""

    separator: str  # line breaks
    shortest: int
    longest: int
    headings: list[str]  # with the line breaks after them


class Style:
    """`text` has END after each record, and HIDDEN in place of its secrets. It has
    `matches` if it is the training text itself, whose phrases are worth using."""

    def __init__(
        self, text: str, tokenizer: Tokenizer, matches: MatchLengths | None = None
    ) -> None:
        self._text, self._tokenizer = text.replace(LABEL, ""), tokenizer
        self._matches = None if tokenizer.has_words else matches
        self._phrases: dict[tuple[str, ...], PhraseIndex] = {}
        self._lexicons: dict[tuple[str, ...], Lexicon] = {}

    @cached_property
    def counts(self) -> Counter[str]:
        """Count the words and marks. New words are as common as those that occur only once."""
        text = self._text.lower().replace(HIDDEN, "")
        letters = re.escape("".join(filter(is_spaced_letter, set(text))) or "a")
        counts = Counter(re.findall(f"[{letters}]+|[^ ]", text))
        for space in SPACES:
            counts[2 * space] = len(re.findall(f"(?<={space}){space}", self._text))
        counts["\n"] -= counts["\n\n"]
        counts[NEW] = sum(count == 1 for count in counts.values())
        return +counts

    def lexicon(self, tokenizer: Tokenizer) -> Lexicon:
        """A request may have added tokens to the model's."""
        if tokenizer.tokens not in self._lexicons:
            self._lexicons = {tokenizer.tokens: Lexicon(self.counts, tokenizer)}
        return self._lexicons[tokenizer.tokens]

    def phrases(self, tokenizer: Tokenizer) -> PhraseIndex | None:
        if self._matches and tokenizer.tokens not in self._phrases:
            self._phrases = {tokenizer.tokens: PhraseIndex(self._text, tokenizer, self._matches)}
        return self._phrases.get(tokenizer.tokens)

    @property
    def has_phrases(self) -> bool:
        return bool(self._matches)

    @property
    def repetitiveness(self) -> float:
        """This is 1 for sentences, whose words recur, and falls to 0 for a list of names."""
        words = self.counts.total() - self.counts[NEW] - self.counts[END]
        recurring = 1 - self.counts[NEW] / max(words, 1)
        return min(max((recurring - 0.25) / 0.25, 0.0), 1.0)

    @cached_property
    def shortest_record(self) -> int:
        """Rejecting copies would otherwise leave only stumps of a model's long records."""
        return min(map(len, self._text.split(END)[1:-1]), default=0) // 2

    @cached_property
    def _record_regex(self) -> str | None:
        return record_regex(self._text.split(END)[1:-1], self._tokenizer.chars)

    def context(self, rng: np.random.Generator, skips_heading: bool) -> str:
        """Return a random passage that comes before a section, a turn or a paragraph."""
        text, start = self._text, self.script.gap if self.script else "\n\n"
        if sections := self.sections:
            text = self._with_headings_joined(len(sections.separator))
            start = sections.separator + ("\n*.+\n" if skips_heading and sections.headings else "")
        ends = [match.end() for match in re.finditer(f"(?<!\n){start}\n*(?=.)", text)]
        end = ends[rng.integers(len(ends))] if len(ends) >= _MIN_SECTIONS else 0
        return text[max(end - _CONTEXT_CHARS, 0) : end].replace(HIDDEN, "")

    def form_regex(self, is_at_start: bool) -> str | None:
        """The form of a record, or of verse, which may start with the heading of a section."""
        if self._tokenizer.has_records:
            return self._record_regex
        headings = self.sections.headings if self.sections and is_at_start else []
        heading = heading_regex(headings, self._tokenizer.chars)
        verse = None if self.script else verse_regex(self._text, self._tokenizer.chars)
        return heading + (verse or r"(?:[^\n]*\n)*") if heading else verse

    @cached_property
    def script(self) -> Script | None:
        return None if self._tokenizer.has_records else find_script(self._text)

    @cached_property
    def sections(self) -> Sections | None:
        """A section has several lines, and starts with a short one, unlike a paragraph of prose."""
        if self._tokenizer.has_records or self.script:
            return None
        for breaks in 4, 3, 2:
            parts = re.split(f"\n{{{breaks},}}", self._with_headings_joined(breaks))
            lengths = sorted(map(len, parts))
            firsts = [
                part[: len(part) - len(part.partition("\n")[2].lstrip("\n"))] for part in parts
            ]
            if (
                len(parts) >= _MIN_SECTIONS
                and _SECTION_CHARS[0] <= median(lengths) <= _SECTION_CHARS[1]
                and median(map(len, firsts)) <= _MAX_FIRST_LINE_CHARS
                and median(part.count("\n") for part in parts) >= 3
            ):
                firsts = [re.sub('^ +|["\u201c\u201d?]', "", first) for first in firsts]
                headings = [first for first in firsts if first.rstrip()[-1:].isalnum()]
                return Sections(
                    "\n" * breaks,
                    shortest=min(lengths[len(parts) // 2] // 2, _MAX_SAMPLE_CHARS // 3),
                    longest=min(lengths[len(parts) * 9 // 10], _MAX_SAMPLE_CHARS),
                    headings=headings if len(headings) > 0.8 * len(parts) else [],
                )
        return None

    def _with_headings_joined(self, breaks: int) -> str:
        """A heading, which may have a subtitle in brackets, can have a wide gap after it too."""
        heading = f"((?:^|(?<!\n)\n{{{breaks},}}).+)(?:\n\\(.*)?"
        return re.sub(heading + "\n{3,}", "\\1\n\n", self._text.strip("\n"))
