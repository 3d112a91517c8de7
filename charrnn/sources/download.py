"""Fetching a URL once."""

import itertools
import logging
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from charrnn.errors import CharRNNError
from charrnn.files import replacing
from charrnn.sources.formats import BY_EXTENSION
from charrnn.sources.places import download_folder, writing_cache
from charrnn.sources.progress import Progress
from charrnn.sources.source import check_expansion, compression_of, is_tar, is_zip

if TYPE_CHECKING:
    from requests import Response

log = logging.getLogger(__name__)

# By the last word of the type, as in text/csv or application/x-ndjson.
_EXTENSIONS = {
    **{name: f".{name}" for name in ("csv", "json", "jsonl", "ndjson", "parquet", "pdf", "rtf")},
    **{name: f".{name}" for name in ("vtt", "mbox", "zip", "tar", "xz")},
    "tab-separated-values": ".tsv",
    "subrip": ".srt",
    "epub+zip": ".epub",
    "document": ".docx",
    "sheet": ".xlsx",
    "spreadsheet": ".ods",
    "gzip": ".gz",
    "zstd": ".zst",
}


def downloaded(url: str) -> list[Path]:
    """The file, if it has been fetched."""
    return sorted(download_folder(url).glob("[!.]*"))[:1]


def download(url: str, progress: Progress, keeps_url_name: bool = False) -> Path:
    """The file's name tells how to read it."""
    if found := downloaded(url):
        return found[0]
    import requests  # slower to import than a model is to load

    headers = {"User-Agent": "charrnn"}  # some servers refuse the libraries' own
    try:
        with requests.get(url, headers=headers, stream=True, timeout=60) as response:
            response.raise_for_status()
            blocks = _blocks(url, response, progress)
            start = next(blocks, b"")
            name = _name_in(url) if keeps_url_name else _name_for(url, response, start)
            folder = download_folder(url)
            path = folder / (re.sub(r"[^\w.-]", "_", name)[-100:].strip(".") or "download")
            with writing_cache(folder), replacing(path) as file:
                file.writelines(itertools.chain([start], blocks))
    except (requests.RequestException, ValueError) as error:
        raise _failed(url, error) from error
    return path


def _blocks(url: str, response: "Response", progress: Progress) -> Iterator[bytes]:
    length, done = response.headers.get("Content-Length", ""), 0
    try:
        for block in response.iter_content(1 << 16):
            done += len(block)
            if "Content-Encoding" in response.headers:  # chunks go uncounted, so allow for 5 MB
                check_expansion(url, done, response.raw.tell() or 5_000_000)
            progress("Downloading", response.raw.tell() or done, int(length) if length else None)
            yield block
    except OSError as error:  # which must not pass for a failure to write
        raise _failed(url, f"the connection closed after {done:,} bytes") from error


def _name_for(url: str, response: "Response", start: bytes) -> str:
    from email.message import Message

    headers = Message()
    for header in "Content-Type", "Content-Disposition":
        headers[header] = response.headers.get(header, "")
    names = [headers.get_filename() or "", _name_in(url), _name_in(response.url)]
    name = next(filter(_tells_its_kind, names), names[0] or names[1] or "download")
    if name.endswith(".gz") and not start.startswith(b"\x1f\x8b"):  # Content-Encoding undid it
        return name.removesuffix(".gz")
    if headers.get_content_type() == "text/html" and re.match(rb"\W*<", start):
        log.warning("%s is a web page. If you meant a file on it, use its raw link.", url)
        return f"{name}.html"
    kind = headers.get_content_subtype().rpartition(".")[2].removeprefix("x-")
    return name if _tells_its_kind(name) else name + _EXTENSIONS.get(kind, "")


def _name_in(url: str) -> str:
    return PurePosixPath(unquote(urlsplit(url).path)).name


def _tells_its_kind(name: str) -> bool:
    is_packed = compression_of(name) or is_zip(name) or is_tar(name)
    return bool(is_packed) or Path(name).suffix.lower() in BY_EXTENSION


def _failed(url: str, reason: object) -> CharRNNError:
    while isinstance(reason, BaseException) and reason.__context__:  # the first says it plainest
        reason = reason.__context__
    return CharRNNError(f"Can't download {url}: {reason}. Check the address, and try again.")
