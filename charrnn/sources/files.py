"""From what the user named to the files to read, in a stable order."""

import bz2
import glob
import gzip
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from io import BufferedIOBase
from pathlib import Path, PurePath, PurePosixPath
from typing import IO

from charrnn.errors import CharRNNError, describe
from charrnn.options.data import is_url
from charrnn.sources.download import download
from charrnn.sources.limits import FREE_EXPANSION_BYTES, MAX_EXPANSION
from charrnn.sources.own_files import is_own_file
from charrnn.sources.progress import Progress, quietly

BLOCK_BYTES = 1 << 20

_DECOMPRESSORS: dict[str, Callable[..., BufferedIOBase]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
# zipfile raises RuntimeError for a password or a compression method that it lacks.
_UNREADABLE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@dataclass
class Source:
    """One file, perhaps compressed, perhaps inside a zip."""

    name: str
    open_stored: Callable[[], IO[bytes]]
    stored_bytes: int
    on_progress: Callable[[float], None]  # gets the share that has been read
    known_text: bool = False

    @property
    def plain_name(self) -> PurePath:
        """The name in lower case, less the compression's extension."""
        name = PurePath(self.name.lower())
        return name.with_suffix("") if name.suffix in _DECOMPRESSORS else name

    @property
    def stem(self) -> str:
        """The file's own name, less its extensions."""
        return PurePath(self.name).name[: len(self.plain_name.stem)]

    @property
    def folder(self) -> str:
        return Path(os.path.abspath(self.name)).parent.name.removesuffix(".zip")  # noqa: PTH100

    def blocks(self) -> Iterator[bytes]:
        decompress = _DECOMPRESSORS.get(PurePath(self.name).suffix.lower())
        try:
            with ExitStack() as stack:
                stored = stack.enter_context(self.open_stored())
                file = stack.enter_context(decompress(stored)) if decompress else stored
                expanded = 0
                while block := file.read(BLOCK_BYTES):
                    expanded += len(block)
                    _check_expansion(self.name, expanded, self.stored_bytes)
                    self.on_progress(min(stored.tell() / max(self.stored_bytes, 1), 1))
                    yield block
        except _UNREADABLE as error:
            raise _unreadable(self.name, error) from error


def find_files(names: Iterable[str], progress: Progress = quietly) -> list[Path]:
    """Files in the order given; those of a folder or a glob by name."""
    files: dict[Path, Path] = {}
    for name in names:
        found = [download(name, progress)] if is_url(name) else _expand(name)
        for path in found:
            files.setdefault(path.resolve(), path)  # a file named twice is read once
    texts = [path for real, path in files.items() if not is_own_file(real)]
    if files and not texts:
        raise CharRNNError(
            f"There is no text in {describe(list(map(str, files.values())), 3)}: a run or its "
            "cache wrote that. Name your own text; or, to read such a file, a copy of it."
        )
    return texts


def open_sources(files: list[Path], progress: Progress = quietly) -> Iterator[Source]:
    """A source for each file, and for each file in a zip. Read one before asking for the next."""
    total, done = sum(path.stat().st_size for path in files), 0

    def reporter(start: int, size: int) -> Callable[[float], None]:
        return lambda share: progress("Preparing", start + int(share * size), total)

    for path in files:
        size = path.stat().st_size
        if path.suffix.lower() != ".zip":
            yield Source(str(path), partial(_open_binary, path), size, reporter(done, size))
            done += size
            continue
        try:
            archive = zipfile.ZipFile(path)
        except _UNREADABLE as error:
            raise _unreadable(str(path), error) from error
        with archive:
            _check_expansion(str(path), sum(each.file_size for each in archive.infolist()), size)
            for member in sorted(archive.infolist(), key=lambda each: each.filename.split("/")):
                parts, packed = PurePosixPath(member.filename).parts, member.compress_size
                if not member.is_dir() and not any(map(_is_hidden, parts)):
                    name, opener = f"{path}/{member.filename}", partial(archive.open, member)
                    yield Source(name, opener, packed, reporter(done, packed))
                done += packed


def _open_binary(path: Path) -> IO[bytes]:
    return path.open("rb")


def _expand(name: str) -> list[Path]:
    path = Path(name)
    if path.exists():
        matches = [path]
    else:
        globbed = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (may be absolute)
        matches = sorted((each for each in globbed if "__MACOSX" not in each.parts), key=_by_name)
    if not matches:
        raise CharRNNError(f"There is no file or folder {name}. Check the path given to --data.")
    files = [file for match in matches for file in (_walk(match) if match.is_dir() else [match])]
    if not files:
        raise CharRNNError(f"The folder {name} holds no files, or only hidden ones.")
    for file in files:
        if not file.is_file():
            raise CharRNNError(f"{file} is not a regular file. Save the text to one, and name it.")
    return files


def _walk(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise _unreadable(error.filename, error)

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not _is_hidden(name)]
        files += [Path(parent, name) for name in names if not _is_hidden(name)]
    return sorted(filter(Path.is_file, files), key=_by_name)


def _by_name(path: Path) -> tuple[str, ...]:
    return path.parts  # paths themselves compare without case on Windows


def _is_hidden(name: str) -> bool:
    return name != ".." and name.startswith((".", "__MACOSX", "__pycache__"))


def _check_expansion(name: str, expanded: int, stored: int) -> None:
    if expanded > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * stored):
        raise CharRNNError(
            f"{name} expands to more than {MAX_EXPANSION} times its size, which is the limit. "
            "If it really is text, unpack it and name the unpacked file."
        )


def _unreadable(name: str, error: Exception) -> CharRNNError:
    return CharRNNError(f"Can't read {name}: {getattr(error, 'strerror', None) or error}.")
