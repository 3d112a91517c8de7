"""Fetching a URL once."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote, urlsplit

from charrnn.errors import CharRNNError
from charrnn.files import replacing
from charrnn.sources.places import user_cache_folder, writing_cache
from charrnn.sources.progress import Progress

log = logging.getLogger(__name__)


def download_path(url: str) -> Path:
    """It keeps the URL's extension, which tells how to read it."""
    name = re.sub(r"[^\w.-]", "_", PurePosixPath(unquote(urlsplit(url).path)).name)
    return user_cache_folder("downloads", url) / (name[-100:].strip(".") or "download")


def download(url: str, progress: Progress) -> Path:
    try:
        path = download_path(url)
    except ValueError as error:
        raise CharRNNError(f"{url} is not a valid URL: {error}.") from error
    if not path.exists():
        with writing_cache(path.parent), replacing(path) as file:
            file.writelines(_fetch(url, progress))
    return path


def _fetch(url: str, progress: Progress) -> Iterator[bytes]:
    # These take longer to import than a model takes to load.
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(quote(url, safe="%/:=&?~#+!$,;'@()*[]"), timeout=60) as response:
            if response.headers.get_content_type() == "text/html":
                log.warning("%s is a web page. If you meant a file on it, use its raw link.", url)
            total, done = response.length, 0
            while block := response.read(1 << 16):
                done += len(block)
                progress("Downloading", done, total)
                yield block
            if total is not None and done < total:
                raise OSError(f"the connection closed after {done:,} of {total:,} bytes")
    except (OSError, HTTPException, ValueError) as error:
        message = f"Can't download {url}: {error}. Check the address, and try again."
        raise CharRNNError(message) from error
