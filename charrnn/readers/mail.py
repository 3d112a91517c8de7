"""Mailboxes (mbox) and single mails (eml).

Each mail is a row with the fields text, subject, from, to and date.
"""

import codecs
import csv
import email.policy
import mailbox
import re
from collections.abc import Iterator
from contextlib import closing
from email.message import EmailMessage, MIMEPart
from email.parser import BytesParser

from charrnn.errors import CharRNNError
from charrnn.readers.archives import Source
from charrnn.readers.decoding import codec_for
from charrnn.readers.fields import NumberedRows, fold, other_fields, records_from_rows
from charrnn.readers.html import HTMLTextParser
from charrnn.readers.records import Record
from charrnn.readers.spec import Spec
from charrnn.strings import fix_surrogates

_FIELDS = "text", "subject", "from", "to", "date"
_ESCAPED_FROM = re.compile(r"^>(>*From )", re.MULTILINE)
# The names of folders and of Gmail's labels depend on the language of the account.
_SPAM_OR_TRASH = re.compile(
    r"spam|junk( e-?mail)?|trash|bin|deleted (items|messages)|papierkorb|corbeille|papelera"
    r"|lixeira|cestino|prullenbak|kosz|koš|papperskorg(en)?|спам|корзина|迷惑メール|ゴミ箱|垃圾邮件"
    r"|已删除邮件|스팸함|휴지통",
    re.IGNORECASE,
)
_DELETED_BITS = {"x-mozilla-status": 0x8, "x-mozilla-status2": 0x200000}  # Thunderbird sets these.
# In format=flowed, a line that ends with a space continues on the next one.
_SOFT_BREAK = re.compile(r"^(?!>|-- \r?$)(.* )\r?\n(?![>\r\n]|-- \r?$)", re.MULTILINE)


def read_mbox(source: Source, spec: Spec) -> Iterator[Record]:
    skipped = "spam, trash, quoted replies, headers and attachments"
    source.note(f"{skipped} are left out; see --field, or --format text for all.")
    return records_from_rows(_rows(source, spec), source, spec)


def _rows(source: Source, spec: Spec) -> NumberedRows:
    if source.all_members and _is_spam_or_trash_folder(source):
        return
    # Bytes that can't be decoded are an error only in a field that is read.
    names = [*(spec.fields or ["text"]), *other_fields(spec)]
    wanted = set(map(fold, names))
    strict_fields = wanted if wanted <= set(_FIELDS) else _FIELDS
    for number, mail in _mails(source):
        if _is_spam_or_trash(mail):
            continue
        row = {}
        for name in _FIELDS:
            try:
                row[name] = _field(mail, name, spec.encoding, strict=name in strict_fields)
            except UnicodeError as error:
                raise CharRNNError(
                    f"{source.name}, mail {number} ({_header(mail, 'date') or 'no date'}): its "
                    f"{name!r} field has bytes that don't fit its charset. If it declares none, "
                    "give one, such as --encoding cp1252. Otherwise correct or delete that mail."
                ) from error
        yield number, row


def _mails(source: Source) -> Iterator[tuple[int, EmailMessage]]:
    parse = BytesParser(EmailMessage, policy=email.policy.default).parsebytes
    with source.on_disk() as path, closing(mailbox.mbox(path, create=False)) as box:
        from_line = box.get_bytes(0, from_=True).partition(b"\n")[0] if len(box) else b""  # type: ignore[arg-type]
        is_single = source.plain_name.suffix == ".eml" or not re.search(rb"\d{4}", from_line)
        if is_single and re.match(rb"\W*[\w-]+:", source.head()):  # It starts with a header.
            lines = path.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip().splitlines()
            # Spaces after a soft line break of quoted-printable are only padding (RFC 2045).
            yield 1, parse(re.sub(rb"(?m)=[ \t]+$", b"=", b"\n".join(lines)))
            return
        if not len(box):
            raise ValueError('none of its lines starts with "From "')
        for number, key in enumerate(box.iterkeys(), start=1):
            yield number, parse(box.get_bytes(key, from_=True))


def _field(mail: EmailMessage, name: str, encoding: str, *, strict: bool) -> str:
    if name == "text":
        text = _body(mail, encoding, "strict" if strict else "replace")
        has_prefix = _header(mail, "subject").lower().startswith(("re:", "aw:"))
        return _strip_quotations(text, is_reply=has_prefix or "in-reply-to" in mail)
    value = _header(mail, name, encoding if strict else None)
    if strict and "\ufffd" in value:  # The header parser has no strict mode.
        raise UnicodeError(name)
    return value


def _header(mail: EmailMessage, name: str, encoding: str | None = None) -> str:
    """Every header is parsed like a subject, because parsing addresses is slow and often fails."""
    raw = next((value for key, value in mail.raw_items() if key.lower() == name), "")
    if encoding:
        raw = raw.encode("ascii", "surrogateescape").decode(encoding)
    return raw and fix_surrogates(str(email.policy.default.header_fetch_parse("subject", raw)))


def _body(mail: EmailMessage, encoding: str, errors: str) -> str:
    """`encoding` applies if the charset of the mail is missing or unknown."""
    part = mail.get_body(("plain", "html"))
    if not part:
        return ""
    # Apple Mail splits the text around each picture.
    parts = list(mail.iter_parts()) if mail.get_content_type() == "multipart/mixed" else []
    parts = [
        own for own in parts if own.get_content_type() == "text/plain" and not own.get_filename()
    ]
    parts = parts if part in parts else [part]
    return "\n".join(_part_text(mail, own, encoding, errors) for own in parts)


def _part_text(mail: EmailMessage, part: MIMEPart, encoding: str, errors: str) -> str:
    charset, content = part.get_content_charset(""), part.get_payload(decode=True)
    assert isinstance(content, bytes)
    if charset != "us-ascii":  # That is only the default, so --encoding applies.
        encoding = codec_for(charset) or encoding
    text = content.decode(encoding, errors)
    if part.get_content_subtype() == "html":
        return "".join(_MailParser().extract([text]))
    if mail.get_unixfrom():
        text = _ESCAPED_FROM.sub(r"\1", text)
    if str(part.get_param("format")).lower() == "flowed":
        end = -1 if str(part.get_param("delsp")).lower() == "yes" else None
        text = _SOFT_BREAK.sub(lambda line: line[1][:end], re.sub(r"(?m)^ (?!>)", "", text))
    return fix_surrogates(text)


def _is_spam_or_trash_folder(source: Source) -> bool:
    """Apple Mail exports a folder as Junk.mbox/mbox, and other programs as Junk.mbox or Junk."""
    path = source.plain_name
    is_in_folder = path.name == "mbox" or path.suffix == ".eml"
    return bool(_SPAM_OR_TRASH.fullmatch(path.parent.stem if is_in_folder else path.stem))


def _is_spam_or_trash(mail: EmailMessage) -> bool:
    if "D" in _header(mail, "x-status"):
        return True
    for name, deleted in _DELETED_BITS.items():
        status = _header(mail, name).strip()
        if re.fullmatch("[0-9a-fA-F]+", status) and int(status, 16) & deleted:
            return True
    # A label or keyword from the user or the mail service overrides the spam filter's header.
    if labels := _header(mail, "x-gmail-labels"):
        names = next(csv.reader([labels], skipinitialspace=True))
        return any(_SPAM_OR_TRASH.fullmatch(name.strip()) for name in names)
    keywords = f"{_header(mail, 'x-keywords')} {_header(mail, 'x-mozilla-keys')}".lower()
    if junk := re.search(r"\b(no[nt])?junk\b", keywords):
        return not junk[1]
    verdicts = (_header(mail, name).lower() for name in ("x-spam-flag", "x-spam-status"))
    return any(verdict.startswith("yes") for verdict in verdicts)


# Quoted and forwarded messages

_ORIGINAL_MESSAGE = "-----Original Message-----"
_FROM = r"From|Von|De|Da|Van"
_SENT = r"Sent|Date|Gesendet|Datum|Envoyé|Enviad[oa]( el| em)?|Fecha|Inviato|Data|Verzonden"
_SUBJECT = r"Subject|Betreff|Objet|Asunto|Assunto|Oggetto|Onderwerp"
# Outlook appends the earlier message without ">" marks. Most programs do that when forwarding.
_APPENDED_MESSAGE = re.compile(
    r"^[ \t]*(-{2,} ?(Original Message|Forwarded Message|Ursprüngliche Nachricht|Message d.origine"
    r"|Mensaje original) ?-{2,}|Begin forwarded message:"
    rf"|([_-]{{10,}}\s*)?\*?({_FROM})\s?:"
    rf"(?=(.*\n){{1,6}}[ *]*({_SENT})\s?:)(?=(.*\n){{1,8}}[ *]*({_SUBJECT})\s?:))",
    re.IGNORECASE | re.MULTILINE,
)

_ON = r"(On|Am|Le|El|Em|Il|Op|Den) "
_WROTE = r"(wrote|writes|schrieb|a écrit|escribió|escreveu|ha scritto|schreef|skrev)\b"
# An attribution is a line such as "On 1 May 2024, at 10:15, Ann wrote:". It may be wrapped.
_DATED_ATTRIBUTION = (
    rf"{_ON}(?=.*\d)((?=.*{_WROTE})|.*(\d{{4}}|\d:\d\d).*\n(?![>\s]|{_ON})(?=.*{_WROTE})).*:"
)
# Directly above a quotation, a name with the verb is enough, and so is an address in any language.
_ATTRIBUTION = re.compile(
    rf"^[ \t]*({_DATED_ATTRIBUTION}|{_ON}.*{_WROTE} ?:|([A-Z]\S* ){{1,4}}{_WROTE} ?:"
    r"|.*<\S+@\S+>.{0,30}[:\uff1a])\s*\Z",
    re.MULTILINE,
)
_UNMARKED_ATTRIBUTION = re.compile(
    rf"^[ \t]*(?=.*\d:\d\d){_DATED_ATTRIBUTION}[ \t\r]*$", re.MULTILINE
)
_MARKED_LINES = re.compile(r"((?:^>.*\n?)+)(?:\s*\n)?", re.MULTILINE)
_MAX_ATTRIBUTION_CHARS = 500


def _strip_quotations(text: str, *, is_reply: bool) -> str:
    """Keep what the sender wrote above, between and below the quotations."""
    if appended := _APPENDED_MESSAGE.search(text):
        text = text[: appended.start()]
    kept, position = [], 0
    for lines in _MARKED_LINES.finditer(text):
        before = text[position : lines.start()]
        attribution = _attribution_at_end(before)
        # In a mail that is not a reply, a line such as ">>> 1 + 1" is the sender's own.
        if is_reply or attribution or re.search(r"^>(\s|$)", lines[1], re.MULTILINE):
            kept.append(before[: attribution.start()] if attribution else before)
            position = lines.end()
    text = "".join(kept) + text[position:]
    unmarked = _UNMARKED_ATTRIBUTION.search(text) if is_reply else None
    return text[: unmarked.start()] if unmarked else text


def _attribution_at_end(text: str) -> re.Match[str] | None:
    return _ATTRIBUTION.search(text, max(len(text) - _MAX_ATTRIBUTION_CHARS, 0))


class _MailParser(HTMLTextParser):
    """Replaces each quotation in an HTML mail by the mark that it has in plain text."""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        mark = None if self._hidden else self._mark_for(tag, dict(attrs))
        if not mark:
            super().handle_starttag(tag, attrs)
            return
        self._add_boundary("div")
        self.handle_data(mark)
        self._add_boundary("div")
        self._hidden.append(tag)

    def _mark_for(self, tag: str, attributes: dict[str, str | None]) -> str | None:
        names = f"{attributes.get('class')} {attributes.get('id')}"
        if tag == "div" and "divRplyFwdMsg" in names:
            return _ORIGINAL_MESSAGE
        if tag == "div" and re.search("(yahoo|protonmail)_quote", names):
            return ">"
        if tag != "blockquote":
            return None
        # A blockquote without one of these signs is text that the sender indented.
        is_cited = attributes.get("type") == "cite" or "gmail_quote" in names
        return ">" if is_cited or _attribution_at_end("".join(self._pieces[-50:])) else None
