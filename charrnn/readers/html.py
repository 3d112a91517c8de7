"""The text that a browser shows for HTML: in a page, in an EPUB book, or in a field."""

import html
import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from html.parser import HTMLParser
from urllib.parse import unquote
from xml.etree import ElementTree

from charrnn.errors import CharRNNError
from charrnn.readers.archives import Source
from charrnn.readers.decoding import decode
from charrnn.readers.spec import Spec
from charrnn.readers.text import strip_gutenberg

_HIDDEN_TAGS = {"title", "script", "style", "template", "noscript", "iframe", "svg", "select"}
_READINGS = {"rt", "rp"}  # They hold the reading above a kanji, and their end tags are optional.
_PARAGRAPHS = "p h1 h2 h3 h4 h5 h6 blockquote pre hr table ul ol dl figure section article"
_LINES = "div li tr dt dd caption figcaption header footer nav aside main address center summary"
# This is the number of line breaks before and after each element.
_BREAKS = dict.fromkeys(_PARAGRAPHS.split(), 2) | dict.fromkeys(_LINES.split(), 1)
# These elements always have an end tag, so it is clear where a hidden one ends.
_CLOSED_TAGS = {"div", "span", "section", "nav", "aside", "form", "ul", "table", "a", "button"}
_CDATA = re.compile(r"<!\[CDATA\[(.*?)\]\]>", re.DOTALL)
_TAG = re.compile(r"(?s)(</?[a-zA-Z][\w:-]*(?:\s[^<>]*)?/?>|<!--(?:(?!<!--).)*?-->)")
_ENDS_LINE = re.compile(r"(?i)</?(br|div|[uo]l|li|table|t[rdh])\b")
_WHITESPACE = re.compile(r"[ \t\r\n\f]+")


def read_html(source: Source, spec: Spec) -> Iterator[str]:
    source.note("tags, scripts and styles are left out; --format text keeps them.")
    chunks = HTMLTextParser().extract(decode(source, spec))
    return strip_gutenberg(chunks, source)


def strip_html(field: str) -> str:
    """Blogs and chats store HTML without paragraph tags, in which the line breaks count."""
    parts, has_paragraphs = ["", *_TAG.split(field), ""], re.search(r"(?i)<p[\s>]", field)
    for index in range(1, len(parts), 2):
        text = parts[index].replace("<", "&lt;")  # It starts no tag, as in `a<b`.
        if _ENDS_LINE.match(parts[index - 1]):
            text = text.removeprefix("\n")
        if _ENDS_LINE.match(parts[index + 1]):
            text = text.removesuffix("\n")
        if not has_paragraphs or text.strip():
            text = re.sub(r"\n(?=\n)|(?<=\n)\n" if has_paragraphs else "\n", "<br>", text)
        parts[index] = text
    return "".join(HTMLTextParser().extract(["".join(parts)])).removesuffix("\n")


class HTMLTextParser(HTMLParser):
    """Extracts the text that a browser would show. Unlike a browser, Python's parser also accepts
    XHTML's self-closing tags such as `<title/>`, which e-books use."""

    def __init__(self) -> None:
        super().__init__()
        self._pieces: list[str] = []
        self._has_text = self._in_pre = False
        self._pending_breaks, self._pending_space = 0, ""  # They are written before the next text.
        self._hidden: list[str] = []  # This holds the hiding tag, once for each level of nesting.

    def extract(self, chunks: Iterable[str]) -> Iterator[str]:
        for chunk in chunks:
            self.feed(chunk)
            yield self._flush()
        self.close()
        yield self._flush() + ("\n" if self._has_text else "")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._hidden:
            if tag in _READINGS and self._hidden[0] in _READINGS:
                self._hidden[0] = tag
            elif tag == self._hidden[0]:
                self._hidden.append(tag)
        elif tag in _READINGS or is_hidden(tag, dict(attrs)):
            self._hidden.append(tag)
        elif tag == "br":
            self._pending_breaks += 1
        else:
            self._add_boundary(tag)
            self._in_pre |= tag == "pre"

    def handle_endtag(self, tag: str) -> None:
        if not self._hidden:
            self._add_boundary(tag)
            self._in_pre &= tag != "pre"
        elif tag == self._hidden[0] or (tag == "ruby" and self._hidden[0] in _READINGS):
            self._hidden.pop()

    def handle_data(self, data: str) -> None:
        if self._hidden:
            return
        blank = "\n" if self._in_pre else " "
        text = data if self._in_pre else _WHITESPACE.sub(" ", data)
        self._add_gap(text[: len(text) - len(text.lstrip(blank))])
        if stripped := text.strip(blank):
            gap = "\n" * min(self._pending_breaks, 2) or self._pending_space
            self._pieces += [gap if self._has_text else "", stripped]
            self._has_text, self._pending_breaks, self._pending_space = True, 0, ""
            self._add_gap(text[len(text.rstrip(blank)) :])

    def _add_gap(self, gap: str) -> None:
        self._pending_breaks += gap.count("\n")
        self._pending_space = self._pending_space or gap[:1]

    def _add_boundary(self, tag: str) -> None:
        self._pending_breaks = max(self._pending_breaks, _BREAKS.get(tag, 0))
        if tag in ("td", "th"):
            self._add_gap(" ")

    def _flush(self) -> str:
        text, self._pieces = "".join(self._pieces), []
        return text.replace("\xa0", " ").replace("\xad", "")  # U+00AD is a soft hyphen.


def is_hidden(tag: str, attributes: Mapping[str, str | None]) -> bool:
    style = (attributes.get("style") or "").replace(" ", "")
    is_marked = "hidden" in attributes or "display:none" in style
    return tag in _HIDDEN_TAGS or (tag in _CLOSED_TAGS and is_marked)


# EPUB


def read_epub(source: Source, spec: Spec) -> Iterator[str]:
    advice = "to keep them, save it as plain text"
    return strip_gutenberg(_chapters(source), source, advice)


def _chapters(source: Source) -> Iterator[str]:
    with source.on_disk() as path, zipfile.ZipFile(path, metadata_encoding="utf-8") as book:
        encrypted, gap = _encrypted_names(book), ""
        for name in _chapter_names(book, source):
            if name in encrypted:
                raise CharRNNError(f"{source.name} is encrypted (DRM). Use a copy without DRM.")
            content = book.read(name)
            # EPUB allows only these two encodings, and UTF-16 must have a byte-order mark.
            encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
            # In XHTML, unlike HTML, a CDATA section is text.
            page = _CDATA.sub(lambda section: html.escape(section[1]), content.decode(encoding))
            if text := "".join(HTMLTextParser().extract([page])):
                yield gap + text
                gap = "\n"


def _chapter_names(book: zipfile.ZipFile, source: Source) -> Iterator[str]:
    """The book's "spine" lists the chapters in reading order."""
    container = ElementTree.fromstring(book.read("META-INF/container.xml"))
    package_name = container.findall(".//{*}rootfile")[0].attrib["full-path"]
    package = ElementTree.fromstring(book.read(package_name))
    items = {item.get("id"): item for item in package.iterfind("{*}manifest/{*}item")}
    for reference in package.iterfind("{*}spine/{*}itemref"):
        item = items[reference.get("idref")]
        if "nav" in item.get("properties", "").split():
            source.note("its table of contents is left out; to keep it, save it as plain text.")
        elif "html" in item.get("media-type", "html"):
            name = posixpath.join(posixpath.dirname(package_name), unquote(item.attrib["href"]))
            yield posixpath.normpath(name)


def _encrypted_names(book: zipfile.ZipFile) -> set[str]:
    """Even a book without DRM may have encrypted fonts."""
    if "META-INF/encryption.xml" not in book.namelist():
        return set()
    listed = ElementTree.fromstring(book.read("META-INF/encryption.xml"))
    return {unquote(item.get("URI", "")) for item in listed.iterfind(".//{*}CipherReference")}
