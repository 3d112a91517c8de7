"""Mails, as rows with the fields text, subject, from, to and date."""

import email.policy
import mailbox
import re
from collections.abc import Iterator
from contextlib import closing
from email.message import EmailMessage

from charrnn.options import DataOptions
from charrnn.sources.decoding import mend_halves
from charrnn.sources.readers.html import visible_text
from charrnn.sources.records import Record
from charrnn.sources.source import Source
from charrnn.sources.tables import nested

_HEADERS = "subject", "from", "to", "date"
_ESCAPED_FROM = re.compile(r"^>(>*From )", re.MULTILINE)


def read(source: Source, options: DataOptions) -> Iterator[Record]:
    source.note("headers and attachments are left out; see --field, or --format text for all.")
    return nested.records(enumerate(_mails(source, options), start=1), source, options)


def _mails(source: Source, options: DataOptions) -> Iterator[dict[str, str]]:
    with source.on_disk() as path, closing(mailbox.mbox(path, create=False)) as box:
        if not len(box):
            raise ValueError('no line of it starts with "From "')
        for key in box.iterkeys():
            mail = email.message_from_bytes(box.get_bytes(key), policy=email.policy.default)
            headers = {name: _header(mail, name) for name in _HEADERS}
            yield {"text": _body(mail, options.encoding), **headers}


def _header(mail: EmailMessage, name: str) -> str:
    """As plain text, since parsing an address is slow, and fails on some in any real mailbox."""
    raw = next((value for key, value in mail.raw_items() if key.lower() == name), "")
    return mend_halves(str(email.policy.default.header_fetch_parse("subject", raw)))


def _body(mail: EmailMessage, default_encoding: str) -> str:
    if not (part := mail.get_body(("plain", "html"))):
        return ""
    content = part.get_payload(decode=True)
    assert isinstance(content, bytes)
    try:
        text = content.decode(part.get_content_charset(default_encoding), "replace")
    except LookupError:  # one mail's made-up name must not cost the rest
        text = content.decode(default_encoding, "replace")
    if part.get_content_subtype() == "html":
        return "".join(visible_text([text]))
    return mend_halves(_ESCAPED_FROM.sub(r"\1", text))
