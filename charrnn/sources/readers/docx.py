"""The body of a Word document, a paragraph on each line, with its tables and text boxes."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

import docx

from charrnn.options import DataOptions
from charrnn.sources.source import Source

_STANDS_FOR = {"p": "\n", "br": "\n", "cr": "\n", "tab": "\t", "noBreakHyphen": "-"}
# Tab stops, tracked changes, a text box's copy for old programs, and readings above kanji.
_UNSEEN = {"pPr", "del", "moveFrom", "Fallback", "rt"}
_ASIDES = "/header", "/footer", "/footnotes", "/endnotes", "/comments"


def read(source: Source, options: DataOptions) -> Iterator[str]:
    with source.on_disk() as path, path.open("rb") as file:
        document = docx.Document(file)
    if any(link.reltype.endswith(_ASIDES) for link in document.part.rels.values()):
        source.note("any headers, notes and comments are left out; to keep them, save it as text.")
    return ("".join(_text_in(block)) for block in document.element.body)


def _text_in(element: Element) -> Iterator[str]:
    """The library's own `text` misses insertions, content controls and text boxes."""
    tag = str(element.tag).rpartition("}")[2]
    if tag == "t":
        yield element.text or ""
    elif tag not in _UNSEEN:
        for child in element:
            yield from _text_in(child)
        yield _STANDS_FOR.get(tag, "")
