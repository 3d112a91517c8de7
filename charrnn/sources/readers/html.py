"""What a browser would show of a page."""

import re
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser

from charrnn.options import DataOptions
from charrnn.sources.decoding import decode
from charrnn.sources.readers.gutenberg import without_licence
from charrnn.sources.source import Source

_UNSEEN = set("title script style template noscript iframe svg select rt".split())  # noqa: SIM905
_PARAGRAPHS = "p h1 h2 h3 h4 h5 h6 blockquote pre hr table ul ol dl figure section article"
_LINES = "div li tr dt dd caption figcaption header footer nav aside main address center summary"
# The line breaks that stand before and after each.
_BREAKS = dict.fromkeys(_PARAGRAPHS.split(), 2) | dict.fromkeys(_LINES.split(), 1)
# These are always closed, so we can tell how much a `hidden` on one of them hides.
_CLOSED = {"div", "span", "section", "nav", "aside", "form", "ul", "table", "a", "button"}
_SPACES = re.compile(r"[ \t\r\n\f]+")


def read(source: Source, options: DataOptions) -> Iterator[str]:
    source.note("tags, scripts and styles are left out; --format text keeps them.")
    return without_licence(
        visible_text(decode(source, options)), source, options, "--format text keeps them"
    )


def visible_text(chunks: Iterable[str], page: "Page | None" = None) -> Iterator[str]:
    page = page or Page()
    for chunk in chunks:
        page.feed(chunk)
        yield page.take()
    page.close()
    yield page.take() + "\n" * page.has_text


class Page(HTMLParser):
    """Python's parser, unlike a browser's, also takes XHTML's `<title/>`, as in e-books."""

    def __init__(self) -> None:
        super().__init__()
        self.has_text = False
        self._pieces: list[str] = []
        self._breaks, self._space = 0, ""  # what is owed before the next text
        self._unseen: list[str] = []  # the tag that hides, once for each time that it is open
        self._keeps_spaces = False

    def take(self) -> str:
        text, self._pieces = "".join(self._pieces), []
        return text.replace("\xa0", " ").replace("\xad", "")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._unseen:
            self._unseen += [tag] * (tag == self._unseen[0] != "rt")
        elif tag in _UNSEEN or (tag in _CLOSED and _is_hidden(dict(attrs))):
            self._unseen.append(tag)
        elif tag == "br":
            self._breaks += 1
        else:
            self._pass_edge(tag)
            self._keeps_spaces |= tag == "pre"

    def handle_endtag(self, tag: str) -> None:
        if not self._unseen:
            self._pass_edge(tag)
            self._keeps_spaces &= tag != "pre"
        elif self._unseen[0] in (tag, "rt" * (tag == "ruby")):
            self._unseen.pop()

    def handle_data(self, data: str) -> None:
        if self._unseen:
            return
        edge = "\n" if self._keeps_spaces else " "
        text = data if self._keeps_spaces else _SPACES.sub(" ", data)
        before, after = (len(text) - len(strip(edge)) for strip in (text.lstrip, text.rstrip))
        self._owe(edge * before)
        if text := text.strip(edge):
            self._pieces += [("\n" * min(self._breaks, 2) or self._space) * self.has_text, text]
            self.has_text, self._breaks, self._space = True, 0, ""
            self._owe(edge * after)

    def _owe(self, gap: str) -> None:
        self._breaks += gap.count("\n")
        self._space = self._space or gap[:1]

    def _pass_edge(self, tag: str) -> None:
        self._breaks = max(self._breaks, _BREAKS.get(tag, 0))
        self._owe(" " * (tag in ("td", "th")))


def _is_hidden(attributes: dict[str, str | None]) -> bool:
    style = (attributes.get("style") or "").replace(" ", "")
    return "hidden" in attributes or "display:none" in style
