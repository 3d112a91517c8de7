"""From what the user named to the files to read, in a stable order."""

import glob
import os
import re
from pathlib import Path

from charrnn.errors import CharRNNError, describe
from charrnn.options import DataOptions
from charrnn.ownership import is_cache_file, is_run_file
from charrnn.sources.download import download
from charrnn.sources.progress import Progress, quietly
from charrnn.sources.source import reading
from charrnn.urls import is_url


class NotAPathError(CharRNNError):
    """There is no such file, and the name may be the text itself."""


def find_files(options: DataOptions, progress: Progress = quietly) -> list[Path]:
    """Files in the order given; those of a folder or a glob by name."""
    files: dict[Path, Path] = {}
    for name in dict.fromkeys(options.data):
        found = [download(name, options, progress)] if is_url(name) else _expand(name, options)
        for path in found:
            files.setdefault(path.resolve(), path)  # a file named twice is read once
    texts = [path for real, path in files.items() if not (is_run_file(real) or is_cache_file(real))]
    if files and not texts:
        raise CharRNNError(
            f"There is no text in {describe(list(map(str, files.values())), 3)}: a run or its "
            "cache wrote that. Name your own text; or, to read such a file, a copy of it."
        )
    return texts


def is_hidden(name: str) -> bool:
    return name != ".." and name.startswith((".", "__MACOSX", "__pycache__"))


def _expand(name: str, options: DataOptions) -> list[Path]:
    path = Path(name)
    if os.path.exists(name):  # noqa: PTH110 (which takes a name that is too long)
        matches = [path]
    elif "\n" in name or "\0" in name or len(name) > 1000:
        matches = []
    elif scheme := re.match(r"\s*\w{2,}://", name):  # The rest may hold a password.
        raise CharRNNError(
            f"Can't download a URL that starts with {scheme[0]!r}. Give one that starts with "
            "'https://' or 'http://', or download the file and name it."
        )
    else:
        globbed = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (may be absolute)
        matches = sorted((each for each in globbed if "__MACOSX" not in each.parts), key=_by_name)
    if not matches:
        shown = name if name.isprintable() and len(name) < 200 else f"{name[:40]!r}..."
        kind = CharRNNError if shown == name and path.suffix[1:].isalnum() else NotAPathError
        raise kind(f"There is no file or folder {shown}. Check the path.")
    files = []
    for match in matches:
        files += (
            _walk(match, follows_links=options.data_version >= 3) if match.is_dir() else [match]
        )
    if not files:
        raise CharRNNError(f"The folder {name} holds no files, or only hidden ones.")
    for file in files:
        if not file.is_file():
            raise CharRNNError(f"{file} is not a regular file. Save the text to one, and name it.")
    return files


def _walk(folder: Path, *, follows_links: bool) -> list[Path]:
    """Linked folders are visited last, so that a file with two paths keeps its real one."""

    def refuse(error: OSError) -> None:
        with reading(error.filename):
            raise error

    files, roots, visited = [], [folder], set(folder.resolve().parents)
    for root in roots:
        for parent, folders, names in os.walk(root, onerror=refuse):
            if (real := Path(parent).resolve()) in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not is_hidden(name))
            files += [Path(parent, name) for name in names if not is_hidden(name)]
            links = filter(Path.is_symlink, (Path(parent, name) for name in folders))
            if follows_links:  # A link to a folder above it is a cycle.
                roots += [link for link in links if not real.is_relative_to(link.resolve())]
    for file in files:
        if follows_links and file.is_symlink() and not file.exists():
            raise CharRNNError(f"{file} is a broken link. Restore its target, or remove the link.")
    return sorted(filter(Path.is_file, files), key=_by_name)


def _by_name(path: Path) -> tuple[str, ...]:
    return path.parts  # paths themselves compare without case on Windows
