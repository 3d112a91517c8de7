"""The cache directory, which holds prepared corpora and downloads."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from charrnn.errors import CharRNNError
from charrnn.files import WriteError
from charrnn.urls import download_key


def corpus_folder(key: str) -> Path:
    return _root() / "corpora" / hashlib.sha256(os.fsencode(key)).hexdigest()[:16]


def download_folder(url: str) -> Path:
    return _root() / "downloads" / download_key(url)


@contextmanager
def writing_cache(folder: Path) -> Iterator[None]:
    """Create the folder. If a write fails, the error says how to move the cache."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        yield
    except (OSError, WriteError) as error:
        reason = getattr(error.__cause__ or error, "strerror", None) or error
        flag = "" if folder.is_relative_to(_root()) else "name the text with --data and "
        is_in_use = getattr(error.__cause__ or error, "winerror", None) in (5, 32, 1224)
        advice = "Close the program that uses it" if is_in_use else "Free some space there"
        raise CharRNNError(
            f"Can't write the cache in {folder}: {reason}.\n"
            f"{advice}, or {flag}set CHARRNN_CACHE_DIR to a folder on another disk."
        ) from error


def _root() -> Path:
    chosen = os.environ.get("CHARRNN_CACHE_DIR")
    return Path(chosen or platformdirs.user_cache_dir("charrnn", appauthor=False))
