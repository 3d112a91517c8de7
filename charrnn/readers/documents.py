"""The text that a word processor or a PDF viewer shows: docx, odt, RTF and PDF."""

import re
import unicodedata
import zipfile
from collections.abc import Iterator
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, fromstring

from charrnn.errors import CharRNNError
from charrnn.readers.archives import Source
from charrnn.readers.decoding import decode
from charrnn.readers.spec import Spec
from charrnn.strings import fix_surrogates

if TYPE_CHECKING:
    from pypdfium2 import PdfTextPage

# Word and LibreOffice. Each paragraph becomes one line, also in tables and text boxes.

_SKIPPED_NOTE = "any headers, notes and comments are left out; to keep them, save it as text."
_DOCX_CHARACTERS = {
    "p": "\n",
    "br": "\n",
    "cr": "\n",
    "tab": "\t",
    "ptab": "\t",
    "noBreakHyphen": "-",
}
# These hold tab stops, deleted or moved text, copies of text boxes, and readings above kanji.
_DOCX_HIDDEN_TAGS = {"pPr", "del", "moveFrom", "Fallback", "rt"}
_ODT_CHARACTERS = {"p": "\n", "h": "\n", "line-break": "\n", "tab": "\t"}
_ODT_HIDDEN_TAGS = {"annotation", "note", "tracked-changes", "ruby-text", "title", "desc", "forms"}


def read_docx(source: Source, spec: Spec) -> Iterator[str]:
    """Namespaces are ignored, because "Strict" files have other ones."""
    with source.on_disk() as path, zipfile.ZipFile(path) as parts:
        links = fromstring(parts.read("_rels/.rels"))
        main = [link for link in links if link.attrib["Type"].endswith("/officeDocument")]
        body = fromstring(parts.read(main[0].attrib["Target"].lstrip("/"))).findall("{*}body")[0]
        if re.search(r"/(header|footer|footnotes|endnotes|comments)", " ".join(parts.namelist())):
            source.note(_SKIPPED_NOTE)
    return map(_docx_text, body)


def _docx_text(element: Element) -> str:
    tag = _local(element.tag)
    if tag == "t":
        return element.text or ""
    if tag in _DOCX_HIDDEN_TAGS or (tag == "r" and _is_hidden_run(element)):
        return ""
    text = "".join(map(_docx_text, element))
    if tag == "AlternateContent" and not text:  # This is how an emoji is stored.
        return "".join(map(_docx_text, element.iterfind("{*}Fallback/*")))
    return text + _DOCX_CHARACTERS.get(tag, "")


def _is_hidden_run(run: Element) -> bool:
    marks = run.iterfind("{*}rPr/{*}vanish")
    return any({"0", "false", "off"}.isdisjoint(mark.attrib.values()) for mark in marks)


def read_odt(source: Source, spec: Spec) -> Iterator[str]:
    with source.on_disk() as path, zipfile.ZipFile(path) as parts:
        body = fromstring(parts.read("content.xml")).findall("{*}body/{*}text")[0]
    if any(_local(element.tag) in ("annotation", "note") for element in body.iter()):
        source.note(_SKIPPED_NOTE)
    return ("".join(_odt_text(block, in_paragraph=False)) for block in body)


def _odt_text(element: Element, in_paragraph: bool) -> Iterator[str]:
    """Only a paragraph holds text, and there a run of white space stands for one space."""
    tag, values = _local(element.tag), {_local(key): value for key, value in element.items()}
    if tag in _ODT_HIDDEN_TAGS or tag == "hidden-text" or values.get("display") == "none":
        return
    yield "\n" if tag == "text-box" else ""
    in_paragraph = tag in ("p", "h") or (in_paragraph and tag != "frame")
    for child, text in [(None, element.text), *((child, child.tail) for child in element)]:
        if child is not None:
            yield from _odt_text(child, in_paragraph)
        if in_paragraph and text:
            yield re.sub(r"[ \t\r\n]+", " ", text)
    yield " " * int(values.get("c", 1)) if tag == "s" else _ODT_CHARACTERS.get(tag, "")


def _local(name: str) -> str:
    return name.rpartition("}")[2]


# RTF

_RTF_TOKEN = re.compile(r"\\([a-z]+)(-?\d+)? ?|\\'..|\\.|[{}]|[^\\{}]+", re.DOTALL)
# In Shift JIS, an escaped byte may be followed by the rest of its character as a plain letter.
_RTF_TRAIL_BYTE = re.compile(r"(\\'[89a-fA-F].)\n*(?:\\([\\{}])|([@-\[\]-z|~])|(?=\\'))")


def read_rtf(source: Source, spec: Spec) -> Iterator[str]:
    from striprtf.striprtf import remove_pict_groups, rtf_to_text

    rtf = "".join(decode(source, spec)).strip("\ufeff\0 \r\n")  # WordPad adds a null byte.
    if not rtf.startswith("{\\rtf") or not rtf.endswith("}"):
        raise ValueError("it doesn't start with {\\rtf and end with }")
    source.note("its formatting is left out; --format text keeps it.")
    rtf = "".join(_without_hidden_text(remove_pict_groups(rtf)))
    rtf = _RTF_TRAIL_BYTE.sub(_escape_trail_byte, rtf)
    rtf = rtf.replace("\\fldinst{", "\\fldinst {")  # Otherwise striprtf adds a link's address.
    yield fix_surrogates(rtf_to_text(rtf))


def _without_hidden_text(rtf: str) -> Iterator[str]:
    """The words \\v and \\deleted hide the rest of their group, until they are switched off."""
    groups: list[frozenset[str]] = [frozenset()]
    for token in _RTF_TOKEN.finditer(rtf):
        word = token[1]
        if token[0] == "{":
            groups.append(groups[-1])
        elif token[0] == "}":
            groups = groups[:-1] or groups
        elif word in ("v", "deleted"):
            groups[-1] = groups[-1] - {word} if token[2] == "0" else groups[-1] | {word}
        elif word == "plain":
            groups[-1] = frozenset()
        elif groups[-1] and word not in ("f", "uc"):
            continue
        yield token[0]


def _escape_trail_byte(match: re.Match[str]) -> str:
    char = match[2] or match[3]
    return match[1] + (f"\\'{ord(char):02x}" if char else "")


# PDF

_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
_ACCENTS = {
    **{
        char: unicodedata.normalize("NFKD", char)[1]
        for char in "\xb4\xa8\xaf\xb8\u02d8\u02d9\u02da\u02db\u02dc\u02dd"
    },
    "`": "\u0300",
    "\u02c6": "\u0302",
    "\u02c7": "\u030c",
}
_ACCENT = re.compile(f"[{''.join(_ACCENTS)}]")
# A font may map its space to several characters. On a Mac they are tab, CR, space and U+00A0.
_PDF_SPACE = re.compile(r"(?:[\t \xa0]|\r(?!\n))+")


def read_pdf(source: Source, spec: Spec) -> Iterator[str]:
    pages = blank = 0
    for page in _pdf_pages(source):
        text = fix_surrogates(page).translate(_LIGATURES).strip()
        pages, blank = pages + 1, blank + (not text)
        yield text + "\n" if text else ""  # Even a blank page shows the sandbox progress.
    advice = "Pictures of text, such as scans, need text recognition (OCR) first."
    if blank == pages:
        raise CharRNNError(f"{source.name} has no text. {advice}")
    if blank:
        source.note(f"there is no text on {blank:,} of its {pages:,} pages. {advice}")


def _pdf_pages(source: Source) -> Iterator[str]:
    import pypdfium2

    with source.on_disk() as path:
        try:
            document = pypdfium2.PdfDocument(path)
        except pypdfium2.PdfiumError as error:
            if "password" not in str(error):
                raise
            raise CharRNNError(f"{source.name} has a password. Save a copy without it.") from error
        try:
            for page in document:
                text = _with_accents(page.get_textpage())
                page.close()
                # PDFium writes U+FFFE for a hyphen at the end of a line.
                yield _PDF_SPACE.sub(" ", text).replace("\r\n", "\n").replace("\ufffe", "-\n")
        finally:
            document.close()


def _with_accents(page: "PdfTextPage") -> str:
    """TeX draws an accent over its letter, just before or after it."""
    from pypdfium2.raw import FPDFText_GetUnicode

    text = page.get_text_range()
    if not _ACCENT.search(text):
        return text
    chars = [chr(FPDFText_GetUnicode(page, index)) for index in range(page.count_chars())]
    for accent in _ACCENT.finditer("".join(chars)):
        index = accent.start()
        left, _, right, _ = page.get_charbox(index, loose=True)
        for other in {max(index - 1, 0), min(index + 1, len(chars) - 1)} - {index}:
            start, _, end, _ = page.get_charbox(other, loose=True)
            if chars[index] and chars[other][:1].isalpha() and start < (left + right) / 2 < end:
                letter = chars[other].replace("\u0131", "i")  # An accent sits on a dotless i.
                chars[index], chars[other] = "", letter + _ACCENTS[accent[0]]
    return "".join(chars).replace("\x02", "\ufffe")  # This is the same mark as U+FFFE.
