"""What is said in SubRip (srt) or WebVTT subtitles."""

import html
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from charrnn.options import DataOptions
from charrnn.sources.decoding import lines_of
from charrnn.sources.source import Source

_TIMES = re.compile(r"\s*(\d+:[\d:,.]+) *--> *(\d+:[\d:,.]+)")
_TAGS = "b|i|u|s|c|v|font|span|lang|ruby|rt"  # Anything else, such as <sighs>, is text.
_MARKUP = re.compile(rf"(?i)</?({_TAGS})([ .][^<>]*)?>|<\d[\d:.]*>|\{{\\[^{{}}]*\}}")
_V2_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>|<\d[\d:.]*>|\{\\[^{}]*\}")


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def read(source: Source, options: DataOptions) -> Iterator[str]:
    source.note("counters, times and tags are left out; --format text keeps them.")
    markup, cues = _V2_MARKUP if options.data_version < 3 else _MARKUP, []
    for cue in _cues(lines_of(source, options)):
        spoken = (html.unescape(markup.sub("", line)).strip() for line in cue.lines)
        cues.append(cue._replace(lines=list(filter(None, spoken))))
    if not cues:
        raise ValueError("it has no line of times, such as 00:01:02,000 --> 00:01:04,000")
    repeats = [0, *itertools.starmap(_scrolled, itertools.pairwise(cues))]
    # Roll-up captions repeat a line in most cues. In other subtitles, the line was said twice.
    rolls_up = 2 * sum(map(bool, repeats)) > len(cues) or options.data_version < 3
    for cue, repeated in zip(cues, repeats, strict=True):
        yield "".join(line + "\n" for line in cue.lines[repeated if rolls_up else 0 :])


def _cues(lines: Iterable[str]) -> Iterator[_Cue]:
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
            has_ended = is_vtt and not line  # names, notes and styles may follow
    if cue:
        yield cue


def _seconds(time: str) -> float:
    parts = reversed(time.replace(",", ".").split(":"))
    return sum(float(part) * 60**place for place, part in enumerate(parts))


def _scrolled(before: _Cue, cue: _Cue) -> int:
    """How many lines are only shown again, as in automatic captions. A cue that lasts long enough
    to be read brings a new line, so a line that is said twice stays."""
    if abs(cue.start - before.end) > 0.02:
        return 0
    most = min(len(cue.lines) - (cue.end - cue.start > 0.05), 3)
    return next((n for n in range(most, 0, -1) if cue.lines[:n] == before.lines[-n:]), 0)
