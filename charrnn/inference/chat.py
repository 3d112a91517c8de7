"""Chats and plays, whose turns start with a speaker's name: "Ann: Hello", or "Ann.  Hello"."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from charrnn.errors import CharRNNError, describe
from charrnn.strings import label_key

# Each layout has the gap between turns, and a pattern for the name and the mark after it.
_LAYOUTS = (
    ("\n", re.compile(r"([^\s:][^:\n]{0,79})(: )\S")),
    ("\n\n", re.compile(r"([^\s:.][^:.\n]{0,39})([:.](?: +|\n))\S")),
)
_MAX_CONTEXT_TURNS, _MAX_CONTEXT_CHARS = 50, 1000  # More would only delay the reply.
_SCENE_TURNS, _MIN_TURNS = 10, 3


class Turn(NamedTuple):
    speaker: str
    text: str


class Script(NamedTuple):
    """How a text writes its turns, and who takes them."""

    order: Sequence[str] = ()  # the speaker of each turn
    mark: str = ": "  # It follows the name.
    gap: str = "\n"

    @property
    def speakers(self) -> tuple[str, ...]:
        """The most frequent comes first."""
        return tuple(name for name, _ in Counter(self.order).most_common())

    @property
    def openings(self) -> str:
        """The ways in which a turn starts. A scene requires them, so they are no copies."""
        return "".join(self.gap + name + self.mark for name in self.speakers)

    def transcript(self, turns: Sequence[Turn], next_speaker: str) -> str:
        """Return the last turns, followed by the start of the next one."""
        recent = turns[-_MAX_CONTEXT_TURNS:]
        lines = [f"{name}{self.mark}{' '.join(text.split())}{self.gap}" for name, text in recent]
        return "".join(lines)[-_MAX_CONTEXT_CHARS:] + next_speaker + self.mark

    def scene(self, cast: Sequence[str], rng: np.random.Generator, prompt: str = "") -> str:
        """Return a regular expression for turns whose speakers come in the order of some passage
        of the text. The members of a `cast` take the parts of that passage's speakers."""
        start = int(rng.integers(max(len(self.order) - _SCENE_TURNS, 1)))
        order = list(self.order[start : start + _SCENE_TURNS])
        if cast:
            parts = dict(zip(dict.fromkeys(order), itertools.cycle(cast)))
            order = [name for name, _ in itertools.groupby(map(parts.__getitem__, order))]
            order[2:2] = [name for name in cast if name not in order]
        if len(order) > 1 and order[0] == order[-1]:  # The order repeats.
            order.pop()
        more_lines = r"(?:\n[^\n]+)*" if self.gap != "\n" else ""
        speech = rf"[^\s][^\n]*{more_lines}{self.gap}"
        turns = "".join(re.escape(name + self.mark) + speech for name in order)
        is_open = prompt and not prompt.endswith(self.gap)
        return (rf"[^\n]*{more_lines}{self.gap}" if is_open else "") + f"(?:{turns})*"


def find_script(text: str) -> Script | None:
    """There is none unless most lines or paragraphs are turns."""
    for gap, pattern in _LAYOUTS:
        parts = [part.strip("\n") for part in text.split(gap) if part.strip()]
        matches = list(filter(None, map(pattern.match, parts)))
        if 2 * len(matches) <= len(parts):
            continue
        ((mark, _),) = Counter(match[2] for match in matches).most_common(1)
        order = [match[1] for match in matches if match[2] == mark]
        if gap != "\n":  # A paragraph that starts with a short sentence is no turn.
            counts = Counter(order)
            order = [name for name in order if counts[name] >= _MIN_TURNS]
        if 2 * len(order) > len(parts):
            return Script(order, mark, gap)
    return None


def match_speaker(name: str, speakers: Sequence[str], is_complete: bool) -> str:
    """Return the speaker's name as the chat spells it. A first name is enough, if it is unique."""
    key = label_key(name)
    same = [speaker for speaker in speakers if label_key(speaker) == key]
    longer = [speaker for speaker in speakers if label_key(speaker).startswith(f"{key} ")]
    if same or len(longer) == 1:
        return (same or longer)[0]
    if is_complete or not key:
        known = describe(speakers, 30)
        raise CharRNNError(f"This text has no speaker {name!r}. Its speakers are: {known}")
    return name
