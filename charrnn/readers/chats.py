"""Exports of chat services: WhatsApp's text files, and the JSON of Facebook and Instagram."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator

from charrnn.errors import CharRNNError
from charrnn.readers.archives import Source
from charrnn.readers.decoding import read_lines
from charrnn.readers.fields import NumberedRows, objects_in, records_from_rows
from charrnn.readers.records import Record
from charrnn.readers.spec import Spec

# WhatsApp

# The date format and the words for AM and PM depend on the language of the phone.
_DATE = r"\d{1,4}[./-] ?\d\d?[./-] ?\d{1,4}\.?"
_WHEN = _DATE + r",? [^\d:\]]{0,8}\d\d?[:.]\d\d(?:[:.]\d\d)?[^\d:\]-]{0,12}?"
# An iPhone puts the timestamp in brackets, and Android puts a dash after it.
_TIMESTAMP = re.compile(rf"\u200e?(?:\[({_WHEN})\]|({_WHEN}) -) ")
# A name may hold a nickname in quotes. A colon inside quotes belongs to a group's new title.
_SENDER = re.compile(r'((?:[^:"“”]|["“][^:"“”]*["”]){1,80}): ?')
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
# An iPhone marks WhatsApp's system text with U+200E. Android doesn't.
_SYSTEM_TEXT = re.compile(
    r"\u200e.*|\A(<[^<>]+>|null|This message was deleted|You deleted this message)\Z"
    r"|\A\S+\.\w{3,4} \([^()]+\)$|<This message was edited>\Z",
    re.MULTILINE,
)
_SAMPLE_LINES = 50


def is_whatsapp_chat(source: Source, start: str) -> bool:
    """A diary or a log can have the same timestamps, so those alone don't prove a chat."""
    lines = start.strip().splitlines()[:_SAMPLE_LINES]
    if not lines or not _TIMESTAMP.match(lines[0]):
        return False
    name = source.plain_name.name
    if _has_signs_of_export(name, lines):
        return True
    senders, texts = _senders(lines), [text for *_, text in _entries(lines)]
    if not all(_SENDER.match(text) or _is_group_event(text, senders) for text in texts):
        return False
    is_conversation = 1 < len(set(senders)) < len(senders) and not _is_log(lines)
    return is_conversation or bool(re.search(r"(?<![a-z])chats?(?![a-z])", name))


def _is_log(lines: list[str]) -> bool:
    """A log usually has the year first, or levels such as INFO in place of senders."""
    return bool(re.match(r"\W*\d{4}", lines[0])) or all(map(str.isupper, _senders(lines)))


def _senders(lines: list[str]) -> list[str]:
    rows = (_row(date, text) for _, date, text in _entries(lines))
    return [row["sender"] for row in rows if row["sender"]]


def _has_signs_of_export(name: str, lines: list[str]) -> bool:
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


def read_whatsapp(source: Source, spec: Spec) -> Iterator[Record]:
    """Each message is a row with the fields text, sender and date."""
    skipped = "dates and system messages" if spec.chat else "dates, names and system messages"
    source.note(f"{skipped} are left out; --format text keeps them.")
    rows = _rows(source, spec)
    first = next(rows, None)
    if not first:
        raise CharRNNError(
            f"{source.name} is not a WhatsApp chat: no line starts with a date and a time."
        )
    return records_from_rows(itertools.chain([first], rows), source, spec)


def _rows(source: Source, spec: Spec) -> NumberedRows:
    """An entry without a sender is a system message only if the file is known to be an export."""
    lines = (line.removeprefix("\ufeff") for line in read_lines(source, spec))
    start = list(itertools.islice(lines, _SAMPLE_LINES))
    is_export = spec.format == "whatsapp" or _has_signs_of_export(source.plain_name.name, start)
    senders = set(_senders(start))
    for line, date, text in _entries(itertools.chain(start, lines)):
        row = _row(date, text)
        senders.add(row["sender"])
        if not (is_export or _SENDER.match(text) or _is_group_event(text, senders)):
            row |= {"text": text, "date": date}
        yield line, row


def _entries(lines: Iterable[str]) -> Iterator[tuple[int, str, str]]:
    """Yield the line number, the date and the remaining text of each dated entry."""
    first_line, date, parts = 0, "", list[str]()
    for number, line in enumerate(lines, start=1):
        if stamp := _TIMESTAMP.match(line):
            if first_line:
                yield first_line, date, "\n".join(parts)
            first_line, date, parts = number, stamp[1] or stamp[2], [line[stamp.end() :]]
        else:
            parts.append(line)
    if first_line:
        yield first_line, date, "\n".join(parts)


def _row(date: str, entry: str) -> dict[str, str]:
    if match := _SENDER.match(entry):
        text = _SYSTEM_TEXT.sub("", entry[match.end() :].rstrip())
        if text.strip():
            return {"text": text, "sender": match[1], "date": date}
    return {"text": "", "sender": "", "date": ""}


# Facebook, Messenger and Instagram


def is_facebook_export(sample: object) -> bool:
    """Recognise a chat, or a list of posts or comments, by its keys."""
    if not isinstance(sample, dict):
        return any(map(_is_post_or_comment, objects_in([sample])))
    messages = objects_in([sample.get("messages")])
    is_chat = any({"sender_name", "timestamp_ms"} <= message.keys() for message in messages)
    return is_chat or any(map(_is_post_or_comment, objects_in(sample.values())))


def _is_post_or_comment(row: dict[str, object]) -> bool:
    if "timestamp" in row and isinstance(row.get("data"), list):  # Facebook
        return any("post" in item or "comment" in item for item in objects_in([row["data"]]))
    media = objects_in([row, row.get("media")])  # Instagram
    has_media = any({"uri", "creation_timestamp"} <= item.keys() for item in media)
    return has_media or "string_map_data" in row or "string_list_data" in row


def fix_facebook_encoding(records: Iterable[Record], source: Source) -> Iterator[Record]:
    """These exports write each byte of a text's UTF-8 encoding as a separate character."""

    def fix(text: str) -> str:
        return text.encode("latin-1").decode()

    for text, line, label, values in records:
        try:
            yield Record(fix(text), line, label and fix(label), tuple(map(fix, values)))
        except UnicodeError as error:
            raise CharRNNError(
                f"{source.name} has the structure of a Facebook or Instagram export, but row "
                f"{line} isn't encoded like one. Give --verbatim to read the file as it is written."
            ) from error
