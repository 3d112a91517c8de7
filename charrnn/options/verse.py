"""The form of a poem, as the flags of verse describe it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from charrnn.errors import CharRNNError

# Each foot has a 1 for its stressed syllable.
METRES = {"iambic": "01", "trochaic": "10", "anapaestic": "001", "dactylic": "100"}
MAX_LINES, MAX_SYLLABLES = 100, 30
_DEFAULT_LINES, _DEFAULT_SYLLABLES = 4, 8


class Line(NamedTuple):
    syllables: int
    rhyme: str  # Lines with the same letter rhyme. It is empty for a line without a partner.
    ending: str  # This is a line break, two of them after a stanza, or nothing at the end.


def poem_lines(rhyme: Sequence[str], syllables: Sequence[int], count: int | None) -> list[Line]:
    """`count` is the value of --lines. The counts of syllables repeat until the poem is full."""
    stanzas = " ".join(rhyme).upper().split()
    if not all(map(str.isalpha, stanzas)) or (rhyme and not stanzas):
        raise CharRNNError("--rhyme takes a letter for each line, as in ABAB or ABAB CDCD EE.")
    letters = "".join(stanzas)
    if letters and count not in (None, len(letters)):
        raise CharRNNError(f"--rhyme describes {len(letters)} lines. Remove --lines.")
    count = len(letters) or count or (len(syllables) if len(syllables) > 1 else _DEFAULT_LINES)
    if count > MAX_LINES:
        raise CharRNNError(f"Verse can have at most {MAX_LINES} lines.")
    if len(syllables) > count:
        raise CharRNNError(f"--syllables has {len(syllables)} counts for only {count} lines.")

    stanza_ends = set(itertools.accumulate(map(len, stanzas)))
    lines = []
    for index, length in zip(range(count), itertools.cycle(syllables or [_DEFAULT_SYLLABLES])):
        letter = letters[index] if letters and letters.count(letters[index]) > 1 else ""
        ending = "\n\n" if index + 1 in stanza_ends else "\n"
        lines.append(Line(length, letter, ending if index + 1 < count else ""))
    return lines
