"""Removing the earlier messages that a mail quotes or forwards."""

import re

from charrnn.sources.readers.html import Page

_ORIGINAL_MESSAGE = "-----Original Message-----"
_FROM = r"From|Von|De|Da|Van"
_SENT = r"Sent|Date|Gesendet|Datum|Envoyé|Enviad[oa]( el| em)?|Fecha|Inviato|Data|Verzonden"
_SUBJECT = r"Subject|Betreff|Objet|Asunto|Assunto|Oggetto|Onderwerp"
# Outlook, and most programs when they forward, append a message with no mark on its lines.
_APPENDED_MESSAGE = re.compile(
    r"^[ \t]*(-{2,} ?(Original Message|Forwarded Message|Ursprüngliche Nachricht|Message d.origine"
    r"|Mensaje original) ?-{2,}|Begin forwarded message:"
    rf"|([_-]{{10,}}\s*)?\*?({_FROM})\s?:"
    rf"(?=(.*\n){{1,6}}[ *]*({_SENT})\s?:)(?=(.*\n){{1,8}}[ *]*({_SUBJECT})\s?:))",
    re.IGNORECASE | re.MULTILINE,
)

_ON = r"(On|Am|Le|El|Em|Il|Op|Den) "
_WROTE = r"(wrote|writes|schrieb|a écrit|escribió|escreveu|ha scritto|schreef|skrev)\b"
# "On 1 May 2024, at 10:15, Ann wrote:", which may be wrapped.
_DATED_ATTRIBUTION = (
    rf"{_ON}(?=.*\d)((?=.*{_WROTE})|.*(\d{{4}}|\d:\d\d).*\n(?![>\s]|{_ON})(?=.*{_WROTE})).*:"
)
# Just before a quotation, a name with the verb, or an address in any language, is enough.
_ATTRIBUTION = re.compile(
    rf"^[ \t]*({_DATED_ATTRIBUTION}|{_ON}.*{_WROTE} ?:|([A-Z]\S* ){{1,4}}{_WROTE} ?:"
    r"|.*<\S+@\S+>.{0,30}[:\uff1a])\s*\Z",
    re.MULTILINE,
)
_ATTRIBUTION_OF_THE_REST = re.compile(
    rf"^[ \t]*(?=.*\d:\d\d){_DATED_ATTRIBUTION}[ \t\r]*$", re.MULTILINE
)
_MARKED_LINES = re.compile(r"((?:^>.*\n?)+)(?:\s*\n)?", re.MULTILINE)
_MAX_ATTRIBUTION_CHARS = 500


def without_quotes(text: str, *, is_reply: bool) -> str:
    """Keep what the sender wrote above, between and below the quotations."""
    if appended := _APPENDED_MESSAGE.search(text):
        text = text[: appended.start()]
    kept, position = [], 0
    for lines in _MARKED_LINES.finditer(text):
        before = text[position : lines.start()]
        attribution = _attribution_at_end(before)
        # In a mail that is no reply, a line such as ">>> 1 + 1" is the sender's own.
        if is_reply or attribution or re.search(r"^>(\s|$)", lines[1], re.MULTILINE):
            kept.append(before[: attribution.start()] if attribution else before)
            position = lines.end()
    text = "".join(kept) + text[position:]
    unmarked = _ATTRIBUTION_OF_THE_REST.search(text) if is_reply else None
    return text[: unmarked.start()] if unmarked else text


def _attribution_at_end(text: str) -> re.Match[str] | None:
    return _ATTRIBUTION.search(text, max(len(text) - _MAX_ATTRIBUTION_CHARS, 0))


class MailPage(Page):
    """Replaces each quotation in an HTML mail by the mark that it has in plain text."""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._unseen or not (mark := self._mark_for(tag, dict(attrs))):
            super().handle_starttag(tag, attrs)
            return
        self._pass_edge("div")
        self.handle_data(mark)
        self._pass_edge("div")
        self._unseen.append(tag)

    def _mark_for(self, tag: str, attributes: dict[str, str | None]) -> str | None:
        names = f"{attributes.get('class')} {attributes.get('id')}"
        if tag == "div" and "divRplyFwdMsg" in names:
            return _ORIGINAL_MESSAGE
        if tag == "div" and re.search("(yahoo|protonmail)_quote", names):
            return ">"
        if tag != "blockquote":
            return None
        # A blockquote with no such sign is text that the sender indented.
        is_cited = attributes.get("type") == "cite" or "gmail_quote" in names
        return ">" if is_cited or _attribution_at_end("".join(self._pieces[-50:])) else None
