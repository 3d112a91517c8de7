"""Downloading a URL, and keeping the cached copy up to date.

A URL's user, password and query are secrets. Messages show only the redacted URL, and never the
text of an exception from `requests`, which quotes the URL.
"""

import gzip
import itertools
import json
import logging
import re
import zlib
from collections.abc import Iterator
from email.message import Message
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from charrnn.cache_dir import download_folder, writing_cache
from charrnn.errors import CharRNNError
from charrnn.events import Callback, Reading, ignore
from charrnn.files import replacing
from charrnn.readers.archives import (
    CHARSET_FILE,
    Source,
    check_expansion,
    compression_of,
    is_archive,
)
from charrnn.readers.formats import BY_EXTENSION
from charrnn.readers.spec import Spec
from charrnn.urls import is_redacted, redact

if TYPE_CHECKING:
    from requests import Response

log = logging.getLogger(__name__)

# The key is the last word of the Content-Type, as in text/csv or application/x-ndjson.
_EXTENSIONS = {
    **{name: f".{name}" for name in ("csv", "json", "jsonl", "ndjson", "parquet", "pdf", "rtf")},
    **{name: f".{name}" for name in ("vtt", "mbox", "zip", "tar", "xz")},
    "tab-separated-values": ".tsv",
    "subrip": ".srt",
    "epub+zip": ".epub",
    "document": ".docx",
    "sheet": ".xlsx",
    "spreadsheet": ".ods",
    **dict.fromkeys(("xml", "rss+xml", "atom+xml"), ".xml"),
    "gzip": ".gz",
    "zstd": ".zst",
}
# Some servers refuse the User-Agent of an HTTP library.
_HEADERS = {"User-Agent": "charrnn", "Accept-Encoding": "gzip"}
TIMEOUT = 60
_VALIDATORS = ".validators.json"  # This holds the headers of the next conditional request.


def downloaded(url: str) -> list[Path]:
    """List the cached copy, if there is one. This makes no request."""
    return sorted(download_folder(url).glob("[!.]*"))[:1]


def download(url: str, spec: Spec, on_event: Callback = ignore) -> Path:
    """Return an up-to-date copy of the URL's file, with a name that shows its format."""
    copy = next(iter(downloaded(url)), None)
    if copy and is_redacted(url):
        return copy
    if is_redacted(url):
        raise CharRNNError(
            f"The download of {url} is no longer in the cache, and a run doesn't store a URL's "
            "password or query. Give the whole URL with --data."
        )
    import requests  # This import takes longer than loading a model.

    conditions = _read_validators(url) if copy else {}
    try:
        with requests.get(
            url, headers=_HEADERS | conditions, stream=True, timeout=TIMEOUT
        ) as response:
            if copy and conditions and response.status_code == 304:
                return copy
            if response.status_code != 200:
                raise _error(url, f"the server answered with HTTP status {response.status_code}")
            return _save(url, response, spec, on_event)
    except requests.exceptions.SSLError as error:
        raise _error(url, _reason(error)) from None
    except (requests.ConnectionError, requests.Timeout) as error:
        if not copy:
            raise _error(url, _reason(error)) from None
        log.warning("Can't reach %s (%s), so the cached copy is used.", redact(url), _reason(error))
        return copy
    except ValueError:  # The secrets in a malformed URL can't be located, so none of it is shown.
        raise CharRNNError(
            "Can't download a URL, because it or its redirect is malformed. Check the address, and "
            "percent-encode any special characters in its password."
        ) from None
    except requests.RequestException as error:
        raise _error(url, _reason(error)) from None


def _save(url: str, response: "Response", spec: Spec, on_event: Callback) -> Path:
    """The previous copy is replaced only once the new one is complete."""
    blocks = _blocks(url, response, on_event)
    start = next(blocks, b"")
    if not start:
        raise _error(url, "the server sent an empty file")
    name = _choose_name(url, response, start, spec)
    folder = download_folder(url)
    path = folder / (re.sub(r"[^\w.-]", "_", name)[-100:].strip(".") or "download")
    with writing_cache(folder):
        with replacing(path, private=True) as file:
            file.writelines(itertools.chain([start], blocks))
            if compression_of(path.name) and not _detects_truncation(response):
                file.flush()
                saved = Source(redact(url), Path(file.name), file.tell(), compression_of(name))
                for _ in saved.blocks():  # This raises an error if the file is truncated.
                    pass
            (folder / _VALIDATORS).unlink(missing_ok=True)
        for outdated in list(folder.glob("[!.]*")):
            if not outdated.samefile(path):
                outdated.unlink()
        with replacing(folder / CHARSET_FILE, private=True) as file:
            file.write(_headers(response).get_content_charset("").encode())
        with replacing(folder / _VALIDATORS, private=True) as file:
            file.write(json.dumps(_validators_of(response)).encode())
    return path


def _blocks(url: str, response: "Response", on_event: Callback) -> Iterator[bytes]:
    """The gzip module decodes the body, because urllib3 accepts a truncated gzip stream."""
    from urllib3.exceptions import HTTPError, ReadTimeoutError

    encoding = response.headers.get("Content-Encoding", "").lower()
    if re.search(r"\b(deflate|br|zstd|compress)\b", encoding):
        raise _error(url, "the server used a Content-Encoding other than gzip")
    body = gzip.GzipFile(fileobj=response.raw) if "gzip" in encoding else response.raw
    length, done = response.headers.get("Content-Length", ""), 0
    total = int(length) if length.isdecimal() else None
    try:
        while block := body.read(1 << 16):
            done += len(block)
            check_expansion(redact(url), done, response.raw.tell())
            on_event(Reading("Downloading", response.raw.tell(), total))
            yield block
    except (gzip.BadGzipFile, zlib.error):
        raise _error(url, "the server sent damaged gzip data") from None
    except ReadTimeoutError:
        raise _error(url, f"it timed out, after {TIMEOUT} seconds without data") from None
    except (OSError, EOFError, HTTPError):
        raise _error(url, f"the connection closed after {response.raw.tell():,} bytes") from None


def _detects_truncation(response: "Response") -> bool:
    """Without one of these headers, a dropped connection looks like the end of the file."""
    headers = "Content-Length", "Transfer-Encoding", "Content-Encoding"
    return any(header in response.headers for header in headers)


def _validators_of(response: "Response") -> dict[str, str]:
    if not _detects_truncation(response):
        return {}
    validators = {"If-None-Match": response.headers.get("ETag")}
    modified = response.headers.get("Last-Modified")
    # A date can't show a second change within the same second, or a redirect to a new target.
    if modified != response.headers.get("Date") and not response.history:
        validators["If-Modified-Since"] = modified
    return {name: value for name, value in validators.items() if value}


def _read_validators(url: str) -> dict[str, str]:
    try:
        return json.loads((download_folder(url) / _VALIDATORS).read_bytes())
    except (OSError, ValueError):
        return {}


def _headers(response: "Response") -> Message:
    headers = Message()
    for header in "Content-Type", "Content-Disposition":
        headers[header] = response.headers.get(header, "")
    return headers


def _choose_name(url: str, response: "Response", start: bytes, spec: Spec) -> str:
    """Choose the name of the cached copy, whose extension decides the format."""
    headers = _headers(response)
    names = [headers.get_filename() or "", _name_in_url(url), _name_in_url(response.url)]
    name = next(filter(_has_known_extension, names), names[0] or names[1] or "download")
    if headers.get_content_type() == "text/html" and re.match(rb"\W*<", start):
        if _expects_a_file(url, spec):
            raise CharRNNError(
                f"{redact(url)} gave a web page, such as a sign-in page, instead of the file. Use "
                "the file's raw link, or give --format html to read the page."
            )
        log.warning("%s is a web page. If you meant a file on it, use its raw link.", redact(url))
        return f"{name}.html"
    if compression_of(name) in (".gz", ".tgz") and not start.startswith(b"\x1f\x8b"):
        # It was decompressed because of its Content-Encoding.
        return name.rpartition(".")[0] + (".tar" if compression_of(name) == ".tgz" else "")
    subtype = headers.get_content_subtype().rpartition(".")[2].removeprefix("x-")
    return name if _has_known_extension(name) else name + _EXTENSIONS.get(subtype, "")


def _expects_a_file(url: str, spec: Spec) -> bool:
    """Whether --format, the URL's extension or the cached copy shows that a web page is wrong."""
    if spec.format:
        return spec.format not in ("html", "text")
    name = _name_in_url(url).lower()
    if BY_EXTENSION.get(Path(name).suffix) == "html":
        return False
    was_a_file = any(copy.suffix != ".html" for copy in downloaded(url))
    return was_a_file or name.endswith(".txt") or _has_known_extension(name)


def _name_in_url(url: str) -> str:
    return PurePosixPath(unquote(urlsplit(url).path)).name


def _has_known_extension(name: str) -> bool:
    return (
        bool(compression_of(name)) or is_archive(name) or Path(name).suffix.lower() in BY_EXTENSION
    )


def _reason(error: BaseException) -> str:
    """Return the operating system's description of the root cause, or else its type."""
    while error.__context__:
        error = error.__context__
    return getattr(error, "strerror", None) or type(error).__name__


def _error(url: str, reason: str) -> CharRNNError:
    return CharRNNError(
        f"Can't download {redact(url)}: {reason}. Check the address, and try again."
    )
