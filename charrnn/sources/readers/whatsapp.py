"""An exported WhatsApp chat, as rows with the fields text, sender and date."""

import re
from collections.abc import Iterable, Iterator

from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.sources.decoding import lines_of
from charrnn.sources.records import Record
from charrnn.sources.source import Source
from charrnn.sources.tables import nested

# The order and the marks follow the phone's language; so do the words for morning and evening.
_DATE = r"\d{1,4}[./-] ?\d\d?[./-] ?\d{1,4}\.?"
_WHEN = _DATE + r",? [^\d:\]]{0,8}\d\d?[:.]\d\d(?:[:.]\d\d)?[^\d:\]-]{0,12}?"
_OPENING = re.compile(rf"\u200e?(?:\[({_WHEN})\]|({_WHEN}) -) ")  # an iPhone's, or Android's
_SENDER = re.compile(r'([^:"“”]{1,80}): ?')
# An iPhone marks WhatsApp's own words with U+200E. Android doesn't.
_NOT_SAID = re.compile(
    r"\u200e.*|\A(<[^<>]+>|null|This message was deleted|You deleted this message)\Z"
    r"|\A\S+\.\w{3,4} \([^()]+\)$|<This message was edited>\Z",
    re.MULTILINE,
)


def is_chat(source: Source, start: str) -> bool:
    """A program's log can look the same, but mostly has the year first, or levels for senders."""
    lines = start.strip().splitlines()[:50]
    if not lines or not _OPENING.match(lines[0]):
        return False
    if re.search("chat|whatsapp", source.plain_name.name):
        return True
    senders = {row["sender"] for _, row in _messages(lines) if row["sender"]}
    return not re.match(r"\W*\d{4}", lines[0]) and not all(map(str.isupper, senders))


def read(source: Source, options: DataOptions) -> Iterator[Record]:
    source.note("dates, names and WhatsApp's own lines are left out; --format text keeps them.")
    lines = lines_of(source, options)
    yield from nested.records(_messages(lines, source.name), source, options)


def _messages(lines: Iterable[str], name: str = "") -> Iterator[tuple[int, dict[str, str]]]:
    first, date, said = 0, "", list[str]()
    for number, line in enumerate(lines, start=1):
        if opening := _OPENING.match(line):
            if first:
                yield first, _row(date, "\n".join(said))
            first, date, said = number, opening[1] or opening[2], [line[opening.end() :]]
        else:
            said.append(line)
    if not first:
        raise CharRNNError(f"{name} is no WhatsApp chat: no line starts with a date and a time.")
    yield first, _row(date, "\n".join(said))


def _row(date: str, line: str) -> dict[str, str]:
    sender = _SENDER.match(line)
    text = _NOT_SAID.sub("", line[sender.end() :].rstrip()) if sender else ""
    if not text.strip():
        return dict.fromkeys(("text", "sender", "date"), "")
    return {"text": text, "sender": sender[1] if sender else "", "date": date}
