"""Extracting the text of HTML pages, e-books, Word, RTF and PDF documents, and subtitles."""

import html
import itertools
import posixpath
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from charrnn.data.archives import Source, is_legacy
from charrnn.data.formats.text import decode, fix_surrogates, read_lines, strip_gutenberg
from charrnn.errors import CharRNNError
from charrnn.options import DataOptions

# HTML

_HIDDEN_TAGS = {"title", "script", "style", "template", "noscript", "iframe", "svg", "select", "rt"}
_PARAGRAPHS = "p h1 h2 h3 h4 h5 h6 blockquote pre hr table ul ol dl figure section article"
_LINES = "div li tr dt dd caption figcaption header footer nav aside main address center summary"
# This is the number of line breaks before and after each element.
_BREAKS = dict.fromkeys(_PARAGRAPHS.split(), 2) | dict.fromkeys(_LINES.split(), 1)
# These elements always have an end tag, so it is clear where a hidden one ends.
_CLOSED_TAGS = {"div", "span", "section", "nav", "aside", "form", "ul", "table", "a", "button"}
_WHITESPACE = re.compile(r"[ \t\r\n\f]+")


def read_html(source: Source, options: DataOptions) -> Iterator[str]:
    source.note("tags, scripts and styles are left out; --format text keeps them.")
    return strip_gutenberg(HTMLTextParser().extract(decode(source, options)), source, options)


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
            if tag == self._hidden[0] and tag != "rt":  # The end tag of <rt> is optional.
                self._hidden.append(tag)
        elif tag in _HIDDEN_TAGS or (tag in _CLOSED_TAGS and _is_hidden(dict(attrs))):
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
        elif tag == self._hidden[0] or (tag == "ruby" and self._hidden[0] == "rt"):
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


def _is_hidden(attributes: dict[str, str | None]) -> bool:
    style = (attributes.get("style") or "").replace(" ", "")
    return "hidden" in attributes or "display:none" in style


# EPUB


def read_epub(source: Source, options: DataOptions) -> Iterator[str]:
    advice = "to keep them, save it as plain text"
    return strip_gutenberg(_chapters(source), source, options, advice)


def _chapters(source: Source) -> Iterator[str]:
    with source.on_disk() as path, zipfile.ZipFile(path) as book:
        encrypted, gap = _encrypted_names(book), ""
        for name in _chapter_names(book, source):
            if name in encrypted:
                raise CharRNNError(f"{source.name} is encrypted (DRM). Use a copy without DRM.")
            content = book.read(name)
            # EPUB allows only these two encodings, and UTF-16 must have a byte-order mark.
            encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
            if text := "".join(HTMLTextParser().extract([content.decode(encoding)])):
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


# Word, RTF and PDF

_DOCX_CHARACTERS = {"p": "\n", "br": "\n", "cr": "\n", "tab": "\t", "noBreakHyphen": "-"}
# These hold tab stops, deleted or moved text, copies of text boxes, and readings above kanji.
_DOCX_HIDDEN_TAGS = {"pPr", "del", "moveFrom", "Fallback", "rt"}
_DOCX_SKIPPED_PARTS = "/header", "/footer", "/footnotes", "/endnotes", "/comments"
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}


def read_docx(source: Source, options: DataOptions) -> Iterator[str]:
    """Yield the body, with its tables and text boxes. Each paragraph is one line."""
    import docx

    with source.on_disk() as path, path.open("rb") as file:
        document = docx.Document(file)
    if any(link.reltype.endswith(_DOCX_SKIPPED_PARTS) for link in document.part.rels.values()):
        source.note("any headers, notes and comments are left out; to keep them, save it as text.")
    return ("".join(_docx_text(block)) for block in document.element.body)


def _docx_text(element: ElementTree.Element) -> Iterator[str]:
    """The `text` property of python-docx misses insertions, content controls and text boxes."""
    tag = str(element.tag).rpartition("}")[2]
    if tag == "t":
        yield element.text or ""
    elif tag not in _DOCX_HIDDEN_TAGS:
        for child in element:
            yield from _docx_text(child)
        yield _DOCX_CHARACTERS.get(tag, "")


def read_rtf(source: Source, options: DataOptions) -> Iterator[str]:
    from striprtf.striprtf import rtf_to_text

    rtf = "".join(decode(source, options)).strip("\ufeff\0 \r\n")  # WordPad adds a null byte.
    if not rtf.startswith("{\\rtf") or not rtf.endswith("}"):
        raise ValueError("it doesn't start with {\\rtf and end with }")
    source.note("its formatting is left out; --format text keeps it.")
    yield fix_surrogates(rtf_to_text(rtf))


def read_pdf(source: Source, options: DataOptions) -> Iterator[str]:
    import pypdf

    with source.on_disk() as path, path.open("rb") as file:
        try:
            pages, blank = pypdf.PdfReader(file).pages, 0
            for page in pages:
                text = fix_surrogates(page.extract_text()).translate(_LIGATURES).strip()
                blank += not text
                yield text + "\n" if text else ""  # Even a blank page shows the sandbox progress.
        except pypdf.errors.FileNotDecryptedError as error:
            raise CharRNNError(f"{source.name} has a password. Save a copy without it.") from error
        except pypdf.errors.DependencyError as error:
            if "cryptography" not in str(error):
                raise
            raise ModuleNotFoundError(name="cryptography") from error
        advice = "Pictures of text, such as scans, need text recognition (OCR) first."
        if blank == len(pages):
            raise CharRNNError(f"{source.name} has no text. {advice}")
        if blank:
            source.note(f"there is no text on {blank:,} of its {len(pages):,} pages. {advice}")


# SubRip (srt) and WebVTT subtitles

_TIMES = re.compile(r"\s*(\d+:[\d:,.]+) *--> *(\d+:[\d:,.]+)")
_TAGS = "b|i|u|s|c|v|font|span|lang|ruby|rt"  # Anything else, such as <sighs>, is text.
_MARKUP = re.compile(rf"(?i)</?({_TAGS})([ .][^<>]*)?>|<\d[\d:.]*>|\{{\\[^{{}}]*\}}")
_LEGACY_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>|<\d[\d:.]*>|\{\\[^{}]*\}")


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def read_subtitles(source: Source, options: DataOptions) -> Iterator[str]:
    source.note("counters, times and tags are left out; --format text keeps them.")
    markup = _LEGACY_MARKUP if is_legacy(options) else _MARKUP
    cues = []
    for cue in _parse_cues(read_lines(source, options)):
        spoken = (html.unescape(markup.sub("", line)).strip() for line in cue.lines)
        cues.append(cue._replace(lines=list(filter(None, spoken))))
    if not cues:
        raise ValueError("it has no line with timestamps, such as 00:01:02,000 --> 00:01:04,000")
    repeats = [0, *itertools.starmap(_count_repeated_lines, itertools.pairwise(cues))]
    # Roll-up captions repeat a line in most cues. In other subtitles, the line was said twice.
    drops_repeats = 2 * sum(map(bool, repeats)) > len(cues) or is_legacy(options)
    for cue, repeated in zip(cues, repeats, strict=True):
        lines = cue.lines[repeated:] if drops_repeats else cue.lines
        yield "".join(line + "\n" for line in lines)


def _parse_cues(lines: Iterable[str]) -> Iterator[_Cue]:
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
            has_ended = is_vtt and not line  # Cue names, notes and styles may follow.
    if cue:
        yield cue


def _seconds(time: str) -> float:
    parts = reversed(time.replace(",", ".").split(":"))
    return sum(float(part) * 60**power for power, part in enumerate(parts))


def _count_repeated_lines(previous: _Cue, cue: _Cue) -> int:
    """Count the lines that scroll up from the previous cue, as they do in automatic captions."""
    if abs(cue.start - previous.end) > 0.02:
        return 0
    # A cue that lasts long enough to be read has a new line, so a line that is said twice stays.
    min_new_lines = 1 if cue.end - cue.start > 0.05 else 0
    for count in range(min(len(cue.lines) - min_new_lines, 3), 0, -1):
        if cue.lines[:count] == previous.lines[-count:]:
            return count
    return 0
