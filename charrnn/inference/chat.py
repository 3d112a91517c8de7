"""A conversation with a model of a chat, whose text has one turn on each line: "Ann: Hello"."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from charrnn.errors import CharRNNError, describe
from charrnn.strings import label_key

_SPEAKER = re.compile(r"^([^\s:][^:\n]{0,79}): \S", re.MULTILINE)
_MAX_CONTEXT_TURNS, _MAX_CONTEXT_CHARS = 50, 1000  # More would only delay the reply.


class Turn(NamedTuple):
    speaker: str
    text: str


def find_speakers(chunks: Iterable[str]) -> tuple[str, ...]:
    """Return the speakers, the most frequent first. There are none unless most lines are turns."""
    counts, num_lines, unfinished = Counter[str](), 0, ""
    for chunk in chunks:
        text, _, unfinished = (unfinished[:100] + chunk).rpartition("\n")
        counts.update(_SPEAKER.findall(text))
        num_lines += len(re.findall(r"(?m)^\S", text))
    return tuple(name for name, _ in counts.most_common()) if 2 * counts.total() > num_lines else ()


def match_speaker(name: str, speakers: Sequence[str], is_complete: bool) -> str:
    """Return the speaker's name as the chat spells it. A first name is enough, if it is unique."""
    key = label_key(name)
    same = [speaker for speaker in speakers if label_key(speaker) == key]
    longer = [speaker for speaker in speakers if label_key(speaker).startswith(f"{key} ")]
    if same or len(longer) == 1:
        return (same or longer)[0]
    if is_complete or not key:
        known = describe(speakers, 30)
        raise CharRNNError(f"This chat has no speaker {name!r}. Its speakers are: {known}")
    return name


def transcript(turns: Sequence[Turn], next_speaker: str) -> str:
    """Return the last turns, followed by the start of the next one."""
    lines = [f"{name}: {' '.join(text.split())}\n" for name, text in turns[-_MAX_CONTEXT_TURNS:]]
    return "".join(lines)[-_MAX_CONTEXT_CHARS:] + f"{next_speaker}: "
