"""Finding the files for the paths, globs and URLs in --data, or else an example text."""

import glob
import logging
import os
import re
from pathlib import Path
from typing import TypeVar

from charrnn.data.archives import is_hidden, is_legacy
from charrnn.data.download import download
from charrnn.errors import CharRNNError, describe
from charrnn.events import Callback, ignore
from charrnn.options import DataOptions
from charrnn.ownership import is_cache_file, is_run_file
from charrnn.urls import is_url

log = logging.getLogger(__name__)

Options = TypeVar("Options", bound=DataOptions)

SHAKESPEARE = Path("data", "tinyshakespeare")
WHERE_TO_GET_SHAKESPEARE = (
    "Tiny Shakespeare is data/tinyshakespeare/input.txt in karpathy/char-rnn on GitHub."
)
FABLES = Path(__file__).with_name("fables.txt")  # A language model wrote them for this project.
_LEGACY_FABLES = FABLES.parents[1] / "sources" / FABLES.name  # Older runs have stored this path.


class NotAPathError(CharRNNError):
    """There is no such file, and the name may be the text itself."""


def with_example(options: Options) -> Options:
    """If the options name no data, fill in an example text and tell the user."""
    if options.sources:
        return options
    advice = "To use your own text, add --data FILE."
    if (SHAKESPEARE / "input.txt").exists():
        log.info("No data was named, so this is %s. %s", SHAKESPEARE / "input.txt", advice)
        return options.replace(data_dir=str(SHAKESPEARE))
    log.info("No data was named, so this is the built-in example: model-written fables. %s", advice)
    return options.replace(data=str(FABLES))


def find_files(options: DataOptions, on_event: Callback = ignore) -> list[Path]:
    """List the files in the order given. The files of a folder or a glob are sorted by name."""
    files: dict[Path, Path] = {}
    for name in dict.fromkeys(options.data):
        found = [download(name, options, on_event)] if is_url(name) else _expand(name, options)
        for path in found:
            files.setdefault(path.resolve(), path)  # A file that is named twice is read once.
    texts = [path for real, path in files.items() if not (is_run_file(real) or is_cache_file(real))]
    if files and not texts:
        raise CharRNNError(
            f"There is no text in {describe(list(map(str, files.values())), 3)}: a run or its "
            "cache wrote that. Name your own text, or make a copy of such a file to read it."
        )
    return texts


def _expand(name: str, options: DataOptions) -> list[Path]:
    files = []
    for path in _match(name):
        files += _walk(path, follow_links=not is_legacy(options)) if path.is_dir() else [path]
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
    if path == _LEGACY_FABLES:
        return [FABLES]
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


def _walk(folder: Path, *, follow_links: bool) -> list[Path]:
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
            if follow_links:  # A link to a parent folder is skipped, because it is a cycle.
                roots += [link for link in links if not real.is_relative_to(link.resolve())]
    for file in files:
        if follow_links and file.is_symlink() and not file.exists():
            raise CharRNNError(f"{file} is a broken link. Restore its target, or remove the link.")
    return sorted(filter(Path.is_file, files), key=_sort_key)


def _sort_key(path: Path) -> tuple[str, ...]:
    return path.parts  # On Windows, comparing the paths themselves would ignore letter case.
