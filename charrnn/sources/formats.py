"""The formats that we read. A new one is a row here, its name in options/data.py, and a module in
readers/ with one function: `read(source, options)`."""

import importlib
import sys
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.sources.source import Source


class Format(NamedTuple):
    reader: str
    gives: Literal["text", "rows", "messages"]  # pieces of text, or else `Record`s
    extensions: str = ""
    starts: str = ""  # a pattern that tells it in a file with no extension
    binary: bool = False  # so that there is no raw text in it
    confined: bool = False  # it is read whole, and so in a process of its own, under caps


FORMATS = {
    "text": Format("text", "text"),
    "html": Format("html", "text", ".html .htm .xhtml", r"(?i)\s*<(!doctype )?html", confined=True),
    "rtf": Format("rtf", "text", ".rtf", r"\{\\rtf", confined=True),
    "srt": Format("subtitles", "text", ".srt", r"\s*1\s+[\d:,.]+ --> ", confined=True),
    "vtt": Format("subtitles", "text", ".vtt", r"WEBVTT\s", confined=True),
    "docx": Format("docx", "text", ".docx", binary=True, confined=True),
    "epub": Format("epub", "text", ".epub", binary=True, confined=True),
    "pdf": Format("pdf", "text", ".pdf", r"%PDF-\d", binary=True, confined=True),
    "csv": Format("csv", "rows", ".csv"),
    "tsv": Format("csv", "rows", ".tsv"),
    "json": Format("json", "rows", ".json", r"\s*window\.YTD\."),
    "jsonl": Format("json_lines", "rows", ".jsonl .ndjson"),
    "xlsx": Format("workbook", "rows", ".xlsx .xlsm .xlsb .xls", binary=True, confined=True),
    "ods": Format("workbook", "rows", ".ods", binary=True, confined=True),
    "parquet": Format("parquet", "rows", ".parquet .pq", r"PAR1\x15", binary=True, confined=True),
    "mbox": Format("mbox", "messages", ".mbox .mbx", r"From \S+ .*\d{4}\s+[\w-]+:", confined=True),
    "whatsapp": Format("whatsapp", "messages"),
}
BY_EXTENSION = {each: name for name, form in FORMATS.items() for each in form.extensions.split()}

_PACKAGES = {"docx": "python-docx", "python_calamine": "python-calamine"}


def read(source: Source, name: str, options: DataOptions) -> Iterator[Any]:
    """What the format `gives`."""
    try:
        reader = importlib.import_module(f"charrnn.sources.readers.{FORMATS[name].reader}")
        yield from reader.read(source, options)
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        package = _PACKAGES.get(module, module)
        raise CharRNNError(
            f"Reading {source.name} needs {package}. Install it with:\n"
            f"{sys.executable} -m pip install {package}"
        ) from error
