"""The table of input formats.

A format is a function `read_x(source, spec)`, a row of `FORMATS`, and a choice of --format. The
function imports its library itself, so that no other format needs it.
"""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from charrnn.errors import CharRNNError, install_command
from charrnn.readers.archives import Source
from charrnn.readers.spec import Spec


@dataclass(frozen=True)
class Format:
    reader: str  # This is "module.function" in this package.
    kind: Literal["text", "rows", "messages"]  # Text yields strings, and the others `Record`s.
    extensions: str = ""
    signature: str = ""  # This pattern matches the start of a file that has no extension.
    binary: bool = False  # A binary file can't be read as raw text.
    sandboxed: bool = False  # The reader loads the whole file, so it runs in a limited process.


def _document(reader: str, extensions: str, signature: str = "", *, binary: bool = False) -> Format:
    return Format(reader, "text", extensions, signature, binary, sandboxed=True)


def _binary_table(reader: str, extensions: str, signature: str = "") -> Format:
    return Format(f"tables.{reader}", "rows", extensions, signature, binary=True, sandboxed=True)


FORMATS = {
    "text": Format("text.read_text", "text"),
    "html": _document("html.read_html", ".html .htm .xhtml", r"(?i)\s*<(!doctype )?html"),
    "html elements": Format("xml.read_html_elements", "rows", sandboxed=True),
    "fb2": Format("xml.read_fb2", "text", ".fb2"),
    "rtf": _document("documents.read_rtf", ".rtf", r"\{\\rtf"),
    "srt": _document("subtitles.read_subtitles", ".srt", r"\s*1\s+[\d:,.]+ --> "),
    "vtt": _document("subtitles.read_subtitles", ".vtt", r"WEBVTT\s"),
    "docx": _document("documents.read_docx", ".docx", binary=True),
    "odt": _document("documents.read_odt", ".odt", binary=True),
    "epub": _document("html.read_epub", ".epub", binary=True),
    "pdf": _document("documents.read_pdf", ".pdf", r"%PDF-\d", binary=True),
    "csv": Format("csv.read_csv", "rows", ".csv"),
    "tsv": Format("csv.read_csv", "rows", ".tsv"),
    "json": Format("json.read_json", "rows", ".json", r"\s*window\.YTD\."),
    "jsonl": Format("json.read_json_lines", "rows", ".jsonl .ndjson"),
    "xml": Format("xml.read_xml", "rows", ".xml .rss .atom .wxr", r"\s*<\?xml"),
    "xlsx": _binary_table("read_workbook", ".xlsx .xlsm .xlsb .xls"),
    "ods": _binary_table("read_workbook", ".ods"),
    "parquet": _binary_table("read_parquet", ".parquet .pq", r"PAR1\x15"),
    "mbox": Format(
        "mail.read_mbox",
        "messages",
        ".mbox .mbx .eml",
        r"From \S+ .*\d{4}\s+[\w-]+:",
        sandboxed=True,
    ),
    "whatsapp": Format("chats.read_whatsapp", "messages"),
}
BY_EXTENSION = {suffix: name for name in FORMATS for suffix in FORMATS[name].extensions.split()}
WITH_FIELD = {"html": "html elements", "fb2": "xml"}  # With --field, these documents are tables.


def read(source: Source, format_name: str, spec: Spec) -> Iterator[Any]:
    """Yield chunks of text or `Record`s, depending on the kind of the format."""
    module, function = FORMATS[format_name].reader.split(".")
    reader = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    try:
        yield from reader(source, spec)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0].replace("_", "-")
        raise CharRNNError(
            f"Reading {source.name} needs {package}. Install it with:\n{install_command(package)}"
        ) from error
