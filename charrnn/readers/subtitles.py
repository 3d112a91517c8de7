"""SubRip (srt) and WebVTT subtitles."""

import html
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from charrnn.readers.archives import Source
from charrnn.readers.decoding import read_lines
from charrnn.readers.spec import Spec

_TIMES = re.compile(r"\s*(\d+:[\d:,.]+)\s*-->\s*(\d+:[\d:,.]+)")
_TAGS = "b|i|u|s|c|v|font|span|lang|ruby|rt"  # Anything else, such as <sighs>, is text.
_MARKUP = re.compile(rf"(?i)</?({_TAGS})([ .][^<>]*)?>|<\d[\d:.]*>|\{{\\[^{{}}]*\}}")


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def read_subtitles(source: Source, spec: Spec) -> Iterator[str]:
    source.note("counters, times and tags are left out; --format text keeps them.")
    cues = []
    for cue in _parse_cues(read_lines(source, spec)):
        spoken = (html.unescape(_MARKUP.sub("", line)).strip() for line in cue.lines)
        cues.append(cue._replace(lines=list(filter(None, spoken))))
    if not cues:
        raise ValueError("it has no line with timestamps, such as 00:01:02,000 --> 00:01:04,000")
    repeats = [0, *itertools.starmap(_count_repeated_lines, itertools.pairwise(cues))]
    # Roll-up captions repeat a line in most cues. In other subtitles, the line was said twice.
    drops_repeats = 2 * sum(map(bool, repeats)) > len(cues)
    for cue, repeated in zip(cues, repeats, strict=True):
        lines = cue.lines[repeated:] if drops_repeats else cue.lines
        yield "".join(line + "\n" for line in lines)


def _parse_cues(lines: Iterable[str]) -> Iterator[_Cue]:
    cue, is_vtt, has_ended = None, False, False
    for line in lines:
        if times := _TIMES.match(line):
            if cue:
                has_counter = not is_vtt and cue.lines and cue.lines[-1].strip().isdecimal()
                yield cue._replace(lines=cue.lines[:-1]) if has_counter else cue
            cue, has_ended = _Cue(_seconds(times[1]), _seconds(times[2]), []), False
        elif not cue:
            is_vtt = is_vtt or "WEBVTT" in line
        elif not has_ended:
            cue.lines.append(line)
            has_ended = is_vtt and not line  # Cue names, notes and styles may follow.
    if cue:
        yield cue


def _seconds(time: str) -> float:
    parts = reversed(time.replace(",", ".").split(":"))
    return sum(float(part) * 60**power for power, part in enumerate(parts))


def _count_repeated_lines(previous: _Cue, cue: _Cue) -> int:
    """Count the lines that scroll up from the previous cue, as they do in automatic captions."""
    if abs(cue.start - previous.end) > 0.02:
        return 0
    # A cue that lasts long enough to be read has a new line, so a line that is said twice stays.
    min_new_lines = 1 if cue.end - cue.start > 0.05 else 0
    for count in range(min(len(cue.lines) - min_new_lines, 3), 0, -1):
        if cue.lines[:count] == previous.lines[-count:]:
            return count
    return 0
