"""Mails, as rows with the fields text, subject, from, to and date."""

import codecs
import csv
import email.policy
import mailbox
import re
from collections.abc import Iterator
from contextlib import closing
from email.message import EmailMessage

from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.sources.decoding import mend_halves
from charrnn.sources.readers.html import visible_text
from charrnn.sources.readers.replies import MailPage, without_quotes
from charrnn.sources.records import Record
from charrnn.sources.source import Source
from charrnn.sources.tables import nested
from charrnn.sources.tables.fields import folded

_FIELDS = "text", "subject", "from", "to", "date"
_ESCAPED_FROM = re.compile(r"^>(>*From )", re.MULTILINE)
# The names of folders and of Gmail's labels, which follow the account's language.
_SPAM_OR_TRASH = re.compile(
    r"spam|junk( e-?mail)?|trash|bin|deleted (items|messages)|papierkorb|corbeille|papelera"
    r"|lixeira|cestino|prullenbak|kosz|koš|papperskorg(en)?|спам|корзина|迷惑メール|ゴミ箱|垃圾邮件"
    r"|已删除邮件|스팸함|휴지통",
    re.IGNORECASE,
)
_DELETED_BITS = {"x-mozilla-status": 0x8, "x-mozilla-status2": 0x200000}  # Thunderbird sets these.
# Mail programs use these names for larger character sets than Python's codecs of the same name.
_CODECS = {
    "iso-8859-1": "cp1252",
    "iso-8859-8-i": "iso-8859-8",
    "windows-874": "cp874",
    "shift_jis": "cp932",
    **dict.fromkeys(("gb2312", "gbk"), "gb18030"),
    **dict.fromkeys(("euc-kr", "ks_c_5601-1987"), "cp949"),
}


def read(source: Source, options: DataOptions) -> Iterator[Record]:
    skipped = "" if options.data_version < 3 else "spam, trash, quoted replies, "
    source.note(
        f"{skipped}headers and attachments are left out; see --field, or --format text for all."
    )
    return nested.records(_rows(source, options), source, options)


def _rows(source: Source, options: DataOptions) -> Iterator[tuple[int, dict[str, str]]]:
    is_v2 = options.data_version < 3
    if not is_v2 and source.peers and _is_spam_or_trash_folder(source):
        return
    # Bytes that can't be decoded are an error only in a field that is read.
    names = [*(options.fields or ["text"]), *filter(None, [options.label_field])]
    wanted = set(map(folded, names))
    reads_all = not wanted <= set(_FIELDS)
    for number, mail in enumerate(_mails(source), start=1):
        if not is_v2 and _is_spam_or_trash(mail):
            continue
        row = {}
        for name in _FIELDS:
            errors = "strict" if not is_v2 and (reads_all or name in wanted) else "replace"
            try:
                row[name] = _field(mail, name, options, errors)
            except UnicodeError as error:
                raise CharRNNError(
                    f"{source.name}, mail {number} ({_header(mail, 'date') or 'no date'}): its "
                    f"{name!r} field has bytes that don't fit its charset. If it declares none, "
                    "give one, such as --encoding cp1252. Otherwise correct or delete that mail."
                ) from error
        yield number, row


def _mails(source: Source) -> Iterator[EmailMessage]:
    with source.on_disk() as path, closing(mailbox.mbox(path, create=False)) as box:
        if not len(box):
            raise ValueError('no line of it starts with "From "')
        for key in box.iterkeys():
            yield email.message_from_bytes(box.get_bytes(key), policy=email.policy.default)


def _is_spam_or_trash_folder(source: Source) -> bool:
    """Apple Mail exports a folder as Junk.mbox/mbox, and other programs as Junk.mbox or Junk."""
    path = source.plain_name
    return bool(_SPAM_OR_TRASH.fullmatch(path.parent.stem if path.name == "mbox" else path.stem))


def _is_spam_or_trash(mail: EmailMessage) -> bool:
    if "D" in _header(mail, "x-status"):
        return True
    for name, deleted in _DELETED_BITS.items():
        status = _header(mail, name).strip()
        if re.fullmatch("[0-9a-fA-F]+", status) and int(status, 16) & deleted:
            return True
    # Where the user or the mailbox has filed the mail, that overrules a spam filter's header.
    if labels := _header(mail, "x-gmail-labels"):
        names = next(csv.reader([labels], skipinitialspace=True))
        return any(_SPAM_OR_TRASH.fullmatch(name.strip()) for name in names)
    keywords = f"{_header(mail, 'x-keywords')} {_header(mail, 'x-mozilla-keys')}".lower()
    if junk := re.search(r"\b(no[nt])?junk\b", keywords):
        return not junk[1]
    verdicts = (_header(mail, name).lower() for name in ("x-spam-flag", "x-spam-status"))
    return any(verdict.startswith("yes") for verdict in verdicts)


def _field(mail: EmailMessage, name: str, options: DataOptions, errors: str) -> str:
    if name == "text":
        return _body(mail, options, errors)
    value = _header(mail, name, options.encoding if errors == "strict" else None)
    if errors == "strict" and "\ufffd" in value:  # The parser has no strict mode.
        raise UnicodeError(name)
    return value


def _header(mail: EmailMessage, name: str, encoding: str | None = None) -> str:
    """As plain text, since parsing an address is slow, and fails on some in any real mailbox."""
    raw = next((value for key, value in mail.raw_items() if key.lower() == name), "")
    if encoding:
        raw = raw.encode("ascii", "surrogateescape").decode(encoding)
    return raw and mend_halves(str(email.policy.default.header_fetch_parse("subject", raw)))


def _body(mail: EmailMessage, options: DataOptions, errors: str) -> str:
    if not (part := mail.get_body(("plain", "html"))):
        return ""
    content = part.get_payload(decode=True)
    assert isinstance(content, bytes)
    text = content.decode(_codec(part.get_content_charset(""), options), errors)
    is_v2 = options.data_version < 3
    if part.get_content_subtype() == "html":
        text = "".join(visible_text([text], None if is_v2 else MailPage()))
    else:
        text = mend_halves(_ESCAPED_FROM.sub(r"\1", text))
    if is_v2:
        return text
    is_reply = "in-reply-to" in mail or _header(mail, "subject").lower().startswith(("re:", "aw:"))
    return without_quotes(text, is_reply=is_reply)


def _codec(charset: str, options: DataOptions) -> str:
    """--encoding applies where the charset is missing, unknown, or the default of US-ASCII."""
    if options.data_version >= 3:
        charset = "" if charset == "us-ascii" else _CODECS.get(charset, charset)
    try:
        return codecs.lookup(charset).name
    except LookupError:
        return options.encoding
