"""An exported WhatsApp chat, as rows with the fields text, sender and date."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator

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
# A name may hold a nickname in quotes. A colon inside quotes belongs to a group's new title.
_SENDER = re.compile(r'((?:[^:"“”]|["“][^:"“”]*["”]){1,80}): ?')
_V2_SENDER = re.compile(r'([^:"“”]{1,80}): ?')
# An export starts with a notice about encryption, in the phone's language.
_ENCRYPTION_NOTICE = re.compile(
    r"end-to-end.(encrypt|versleuteld)|crittografat. end-to-end|Ende-zu-Ende-verschl"
    r"|(chiffr|cifra|criptografia).* de (bout en bout|extremo a extremo|ponta a ponta)"
    r"|сквозным шифрованием|uçtan uca şifre",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(
    r": (\u200e|(<\w+( \w+)+>|.* \(file attached\)|This message was deleted)$)", re.MULTILINE
)
_GROUP_EVENT = re.compile(
    r'.* (created group ".*"|added you|joined using this group.s invite link'
    r"|changed (the subject|the group|this group.s|their phone number).*)"
)
# An iPhone marks WhatsApp's own words with U+200E. Android doesn't.
_NOT_SAID = re.compile(
    r"\u200e.*|\A(<[^<>]+>|null|This message was deleted|You deleted this message)\Z"
    r"|\A\S+\.\w{3,4} \([^()]+\)$|<This message was edited>\Z",
    re.MULTILINE,
)


def is_chat(source: Source, start: str, options: DataOptions) -> bool:
    """A diary or a log can have the same dates, so the dates alone don't make a chat."""
    lines = start.strip().splitlines()[:50]
    if not lines or not _OPENING.match(lines[0]):
        return False
    name, senders = source.plain_name.name, _senders(lines, options)
    # A log mostly has the year first, or levels such as INFO in place of senders.
    is_log = re.match(r"\W*\d{4}", lines[0]) or all(map(str.isupper, senders))
    if options.data_version < 3:
        return bool(re.search("chat|whatsapp", name)) or not is_log
    if _has_marks_of_export(name, lines):
        return True
    texts = [text for *_, text in _entries(lines)]
    if not all(_SENDER.match(text) or _is_group_event(text, senders) for text in texts):
        return False
    is_conversation = 1 < len(set(senders)) < len(senders) and not is_log
    return is_conversation or bool(re.search(r"(?<![a-z])chats?(?![a-z])", name))


def _senders(lines: list[str], options: DataOptions) -> list[str]:
    rows = (_row(date, text, options) for _, date, text in _entries(lines))
    return [row["sender"] for row in rows if row["sender"]]


def _has_marks_of_export(name: str, lines: list[str]) -> bool:
    """Whether WhatsApp's notice, its placeholders or its file name show that it wrote the file."""
    texts = [text for *_, text in _entries(lines)]
    messages = sum(bool(_SENDER.match(text)) for text in texts)
    if messages and _ENCRYPTION_NOTICE.search(texts[0]):
        return True
    is_marked = "whatsapp" in name or name == "_chat.txt" or any(map(_PLACEHOLDER.search, texts))
    return is_marked and 2 * messages >= len(texts)


def _is_group_event(text: str, senders: Collection[str]) -> bool:
    event = re.fullmatch(r"(.+?) (left|(added|removed) [A-Z+].*)", text.strip())
    return bool(_GROUP_EVENT.fullmatch(text.strip()) or (event and event[1] in senders))


def read(source: Source, options: DataOptions) -> Iterator[Record]:
    source.note("dates, names and WhatsApp's own lines are left out; --format text keeps them.")
    return nested.records(_messages(source, options), source, options)


def _messages(source: Source, options: DataOptions) -> Iterator[tuple[int, dict[str, str]]]:
    """An entry with no sender is WhatsApp's own only in a file that is known to be an export."""
    lines = lines_of(source, options)
    if options.data_version >= 3:
        lines = (line.removeprefix("\ufeff") for line in lines)
    start = list(itertools.islice(lines, 50))
    is_export = options.format == "whatsapp" or options.data_version < 3
    is_export = is_export or _has_marks_of_export(source.plain_name.name, start)
    senders = set() if is_export else set(_senders(start, options))
    line = 0
    for line, date, text in _entries(itertools.chain(start, lines)):
        row = _row(date, text, options)
        senders.add(row["sender"])
        if not (is_export or _SENDER.match(text) or _is_group_event(text, senders)):
            row |= {"text": text, "date": date}
        yield line, row
    if not line:
        raise CharRNNError(
            f"{source.name} is no WhatsApp chat: no line starts with a date and a time."
        )


def _entries(lines: Iterable[str]) -> Iterator[tuple[int, str, str]]:
    """Yield the line number, the date and the remaining text of each dated entry."""
    first, date, said = 0, "", list[str]()
    for number, line in enumerate(lines, start=1):
        if opening := _OPENING.match(line):
            if first:
                yield first, date, "\n".join(said)
            first, date, said = number, opening[1] or opening[2], [line[opening.end() :]]
        else:
            said.append(line)
    if first:
        yield first, date, "\n".join(said)


def _row(date: str, entry: str, options: DataOptions) -> dict[str, str]:
    sender = (_V2_SENDER if options.data_version < 3 else _SENDER).match(entry)
    text = _NOT_SAID.sub("", entry[sender.end() :].rstrip()) if sender else ""
    if not text.strip():
        return dict.fromkeys(("text", "sender", "date"), "")
    return {"text": text, "sender": sender[1] if sender else "", "date": date}
