"""An e-book's chapters, in the order of its spine."""

import posixpath
import zipfile
from collections.abc import Iterator
from urllib.parse import unquote
from xml.etree import ElementTree

from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.sources.readers.gutenberg import without_licence
from charrnn.sources.readers.html import visible_text
from charrnn.sources.source import Source


def read(source: Source, options: DataOptions) -> Iterator[str]:
    return without_licence(
        _chapters(source), source, options, "to keep them, save it as plain text"
    )


def _chapters(source: Source) -> Iterator[str]:
    with source.on_disk() as path, zipfile.ZipFile(path) as book:
        locked, gap = _encrypted(book), ""
        for name in _spine(book, source):
            if name in locked:
                raise CharRNNError(f"{source.name} is encrypted (DRM). Use a copy without that.")
            content = book.read(name)
            # The format allows just these two, and UTF-16 must have its byte-order mark.
            encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
            if text := "".join(visible_text([content.decode(encoding)])):
                yield gap + text
                gap = "\n"


def _spine(book: zipfile.ZipFile, source: Source) -> Iterator[str]:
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


def _encrypted(book: zipfile.ZipFile) -> set[str]:
    """A book without DRM may list its fonts here."""
    if "META-INF/encryption.xml" not in book.namelist():
        return set()
    listed = ElementTree.fromstring(book.read("META-INF/encryption.xml"))
    return {unquote(each.get("URI", "")) for each in listed.iterfind(".//{*}CipherReference")}
