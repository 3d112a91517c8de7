"""Finding the files for the paths, globs and URLs in --data."""

import glob
import os
import re
from pathlib import Path

from charrnn.errors import CharRNNError, NotAPathError
from charrnn.events import Callback, ignore
from charrnn.readers.archives import is_hidden
from charrnn.readers.download import download, downloaded
from charrnn.readers.spec import Spec
from charrnn.urls import is_url


def find(spec: Spec, on_event: Callback = ignore, *, offline: bool = False) -> list[Path]:
    """List the files in the order given. The files of a folder or a glob are sorted by name.

    A URL is downloaded. With `offline`, it gives only the copy that was downloaded earlier.
    """
    files: dict[Path, Path] = {}
    for name in dict.fromkeys(spec.names):
        if is_url(name):
            found = downloaded(name) if offline else [download(name, spec, on_event)]
        else:
            found = _expand(name)
        for path in found:
            files.setdefault(path.resolve(), path)  # A file that is named twice is read once.
    return list(files.values())


def _expand(name: str) -> list[Path]:
    files = []
    for path in _match(name):
        files += _walk(path) if path.is_dir() else [path]
    if not files:
        raise CharRNNError(f"The folder {name} holds no files, or only hidden ones.")
    for file in files:
        if not file.is_file():
            raise CharRNNError(f"{file} is not a regular file. Save the text to one, and name it.")
    return files


def _match(name: str) -> list[Path]:
    """Return the existing files and folders that a path or a glob names."""
    path = Path(name)
    if os.path.exists(name):  # noqa: PTH110 (Path.exists raises an error for a very long name.)
        return [path]
    if "\n" not in name and "\0" not in name and len(name) <= 1000:
        if scheme := re.match(r"\s*\w{2,}://", name):  # The rest may hold a password.
            raise CharRNNError(
                f"Can't download a URL that starts with {scheme[0]!r}. Give one that starts with "
                "'https://' or 'http://', or download the file and name it."
            )
        found = glob.glob(str(path), recursive=True)  # noqa: PTH207 (It may be absolute.)
        if matches := [match for match in map(Path, found) if "__MACOSX" not in match.parts]:
            return sorted(matches, key=_sort_key)
    shown = name if name.isprintable() and len(name) < 200 else f"{name[:40]!r}..."
    error_type = CharRNNError if shown == name and path.suffix[1:].isalnum() else NotAPathError
    raise error_type(f"There is no file or folder {shown}. Check the path.")


def _walk(folder: Path) -> list[Path]:
    """Linked folders are visited last, so that a file with two paths keeps its real one."""

    def fail(error: OSError) -> None:
        raise CharRNNError(f"Can't read {error.filename}: {error.strerror or error}.") from error

    files, roots, visited = [], [folder], set(folder.resolve().parents)
    for root in roots:
        for parent, folders, names in os.walk(root, onerror=fail):
            real = Path(parent).resolve()
            if real in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not is_hidden(name))
            files += [Path(parent, name) for name in names if not is_hidden(name)]
            links = filter(Path.is_symlink, (Path(parent, name) for name in folders))
            # A link to a parent folder is skipped, because it is a cycle.
            roots += [link for link in links if not real.is_relative_to(link.resolve())]
    for file in files:
        if file.is_symlink() and not file.exists():
            raise CharRNNError(f"{file} is a broken link. Restore its target, or remove the link.")
    return sorted(filter(Path.is_file, files), key=_sort_key)


def _sort_key(path: Path) -> tuple[str, ...]:
    return path.parts  # On Windows, comparing the paths themselves would ignore letter case.
