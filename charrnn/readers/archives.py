"""Opening input files, which may be compressed or stored in a zip or tar archive."""

import bz2
import fnmatch
import functools
import glob
import gzip
import lzma
import os
import re
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Self

from charrnn.errors import CharRNNError, describe
from charrnn.events import Callback, Reading, ignore
from charrnn.files import writing
from charrnn.readers.spec import Spec

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# These are the limits on input data. docs/data.md lists them.
MAX_RECORD_CHARS = 10_000_000
MAX_EXPANSION = 200  # Text compresses about 4 to 1, and logs about 50 to 1.
FREE_EXPANSION_BYTES = 64_000_000  # Below this size, any compression ratio is allowed.

BLOCK_BYTES = 1 << 20
HEAD_BYTES = 8000
CHARSET_FILE = ".charrnn-charset"  # Beside a download, this holds the charset that its server gave.

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


def _open_zstd(stored: IO[bytes]) -> BufferedIOBase:
    # Reddit's dumps declare a window of 2 GiB, which zstd refuses by default.
    return zstd.ZstdFile(stored, options={zstd.DecompressionParameter.window_log_max: 31})


_DECOMPRESSORS: dict[str, Callable[..., BufferedIOBase]] = {
    **dict.fromkeys((".gz", ".tgz"), gzip.open),
    **dict.fromkeys((".bz2", ".tbz2"), bz2.open),
    **dict.fromkeys((".xz", ".txz"), lzma.open),
    **dict.fromkeys((".zst", ".zstd", ".tzst"), _open_zstd),
}
_DECOMPRESSION_ERRORS = EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError
# zipfile raises RuntimeError for a password and for an unsupported compression method.
_ARCHIVE_ERRORS = RuntimeError, zipfile.BadZipFile, tarfile.TarError


@dataclass
class Source:
    """One input file."""

    name: str
    stored: Path | Opener
    stored_bytes: int
    compression: str = ""  # This is an extension such as ".gz".
    member: str | None = None  # This is its path inside the folder or archive given to --data.
    archive: str | None = None
    all_members: Sequence[str] = ()  # If several members are read, this lists all of them.
    encoding: str | None = None  # If it is set, the file or its server has declared it.
    on_progress: Callable[[float], None] | None = None
    notes: list[str] = field(default_factory=list)  # They say what was skipped or assumed.

    @classmethod
    def of(cls, path: Path) -> Self:
        return cls(str(path), path, path.stat().st_size, compression_of(path.name))

    @property
    def plain_name(self) -> PurePath:
        """The name in lower case, without the extension of the compression."""
        return PurePath(self.name.lower().removesuffix(self.compression))

    @property
    def stem(self) -> str:
        """The file name without its folder and its extensions."""
        return PurePath(self.name).name[: len(self.plain_name.stem)]

    @property
    def folder(self) -> str:
        parent = Path(os.path.abspath(self.name)).parent  # noqa: PTH100
        is_archive = self.archive and parent.name == PurePath(self.archive).name
        return parent.stem.removesuffix(".tar") if is_archive else parent.name

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def head(self) -> bytes:
        with self._open() as (file, _):
            return file.read(HEAD_BYTES)

    def blocks(self) -> Iterator[bytes]:
        with self._open() as (file, stored):
            expanded = 0
            while block := file.read(BLOCK_BYTES):
                expanded += len(block)
                check_expansion(self.name, expanded, self.stored_bytes)
                if self.on_progress:
                    self.on_progress(min(stored.tell() / max(self.stored_bytes, 1), 1))
                yield block

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """Provide the content as an uncompressed file, for a reader that needs to seek."""
        if isinstance(self.stored, Path) and not self.compression:
            yield self.stored
            return
        with tempfile.TemporaryDirectory(prefix="charrnn-") as folder:
            path = Path(folder, "unpacked")
            with writing(path), path.open("wb") as file:
                file.writelines(self.blocks())
            yield path

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes] | BufferedIOBase, IO[bytes]]]:
        decompress = _DECOMPRESSORS.get(self.compression)
        with (
            _reading(self.name),
            self.stored.open("rb") if isinstance(self.stored, Path) else self.stored() as stored,
            closing(decompress(stored)) if decompress else nullcontext(stored) as file,
        ):
            yield file, stored


def compression_of(name: str) -> str:
    suffix = PurePath(name).suffix.lower()
    return suffix if suffix in _DECOMPRESSORS else ""


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def is_tar(name: str) -> bool:
    compression = compression_of(name)
    return compression.startswith(".t") or name.lower().removesuffix(compression).endswith(".tar")


def is_archive(name: str) -> bool:
    return is_zip(name) or is_tar(name)


def is_hidden(name: str) -> bool:
    return name != ".." and name.startswith((".", "__MACOSX", "__pycache__"))


def _is_junk(source: Source) -> bool:
    """Whether Windows or Word left this file in the folder."""
    return bool(re.fullmatch(r"desktop\.ini|(eh)?thumbs\.db|~\$.*", source.plain_name.name))


def check_expansion(name: str, expanded: int, stored: int) -> None:
    if expanded > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * stored):
        raise CharRNNError(
            f"{name} expands to more than {MAX_EXPANSION} times its size, which is the limit. "
            "If it really is text, unpack it or save it as plain text."
        )


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, *_DECOMPRESSION_ERRORS, *_ARCHIVE_ERRORS) as error:
        reason = getattr(error, "strerror", None) or error
        raise CharRNNError(f"Can't read {name}: {reason}.") from error


def open_sources(
    files: list[Path], spec: Spec, stack: ExitStack, on_event: Callback = ignore
) -> list[Source]:
    """List the files and the members of archives. They can be read until `stack` is closed."""
    open_zip = functools.lru_cache(1)(zipfile.ZipFile)  # A folder may hold thousands of archives.
    stack.callback(open_zip.cache_clear)
    folders = [Path(name) for name in spec.names if Path(name).is_dir()]
    sources = []
    for path in files:
        file = Source.of(path)
        if (charset := path.with_name(CHARSET_FILE)).exists():
            file.encoding = charset.read_text("latin-1")
        if folder := next(filter(path.is_relative_to, folders), None):
            file.member = path.relative_to(folder).as_posix()
        with _reading(file.name):
            if is_zip(path.name):
                sources += _sort_visible(_zip_members(file, open_zip))
            elif is_tar(path.name):
                unpacked = stack.enter_context(file.on_disk())
                sources += _sort_visible(_tar_members(file, unpacked))
            else:
                sources.append(file)

    sources = [source for source in sources if not _is_junk(source)]
    if spec.members:
        sources = _select_members(sources, spec.members)
    _report_progress(sources, on_event)
    return sources


def _zip_members(archive: Source, open_zip: Callable[[str], zipfile.ZipFile]) -> Iterator[Source]:
    def open_member(entry: zipfile.ZipInfo) -> IO[bytes]:
        if entry.flag_bits & 1:
            raise RuntimeError("it is encrypted. Unpack the archive with its password")
        return open_zip(archive.name).open(entry)

    entries = open_zip(archive.name).infolist()
    # In a truncated archive, zipfile may find the index of a zip file that is stored inside it.
    misses_start = all(entry.header_offset for entry in entries)
    if misses_start and archive.head().startswith(b"PK\3\4"):
        raise _truncated_error(archive)
    entries = [entry for entry in entries if not entry.is_dir()]
    check_expansion(archive.name, sum(entry.file_size for entry in entries), archive.stored_bytes)
    for entry in entries:
        name = entry.filename
        if not entry.flag_bits & 0x800:
            with suppress(UnicodeError):  # macOS writes UTF-8 names without the flag for them.
                name = name.encode("cp437").decode()
        yield _member(archive, name, functools.partial(open_member, entry), entry.compress_size)


def _tar_members(archive: Source, unpacked: Path) -> Iterator[Source]:
    @contextmanager
    def open_member(entry: tarfile.TarInfo) -> Iterator[IO[bytes]]:
        with tarfile.TarFile(unpacked) as tar:
            yield tarfile.ExFileObject(tar, entry)

    with tarfile.TarFile(unpacked) as tar:
        # If two entries have the same name, the later one is the newer version.
        entries = {entry.name: entry for entry in tar if entry.isfile()}.values()
        if not _is_end_marker(unpacked, tar.offset):
            raise _truncated_error(archive)
    check_expansion(archive.name, sum(entry.size for entry in entries), archive.stored_bytes)
    for entry in entries:
        yield _member(archive, entry.name, functools.partial(open_member, entry), entry.size)


def _is_end_marker(tar: Path, offset: int) -> bool:
    """A tar archive ends with blocks of zeros. tarfile also stops, without an error, at a header
    that is missing, truncated or damaged."""
    with tar.open("rb") as file:
        file.seek(offset)
        blocks = iter(functools.partial(file.read, tarfile.BLOCKSIZE), b"")
        return next(blocks, b"") == bytes(tarfile.BLOCKSIZE) and not any(map(any, blocks))


def _truncated_error(archive: Source) -> CharRNNError:
    return CharRNNError(
        f"Can't read {archive.name}: it is truncated or damaged, so files would be missing. "
        "Download it or pack it again."
    )


def _member(archive: Source, name: str, opener: Opener, stored_bytes: int) -> Source:
    inside = PurePosixPath(name.lstrip("/"))
    source = Source(f"{archive.name}/{inside}", opener, stored_bytes, compression_of(name))
    source.archive, source.member = archive.name, str(PurePosixPath(archive.member or "", inside))
    return source


def _sort_visible(members: Iterator[Source]) -> list[Source]:
    def parts(source: Source) -> list[str]:
        return (source.member or "").split("/")

    return sorted(
        (source for source in members if not any(map(is_hidden, parts(source)))), key=parts
    )


def _select_members(sources: list[Source], patterns: tuple[str, ...]) -> list[Source]:
    members = [source.member for source in sources if source.member]
    if not members:
        raise CharRNNError("--members picks from an archive or a folder, and --data names neither.")
    selected: set[str] = set()
    for pattern in patterns:
        matches = set(filter(_compile_glob(pattern).match, members))
        if not matches:
            raise CharRNNError(f"--members {pattern!r} matches none of {describe(members)}.")
        selected |= matches
    return [source for source in sources if source.member is None or source.member in selected]


def _compile_glob(pattern: str) -> re.Pattern[str]:
    """The glob matches the end of a path or a folder on that path, in any letter case."""
    pattern = pattern.replace("\\", "/").removeprefix("./").strip("/")
    globs = []
    for form in {glob.escape(pattern), pattern.replace("**/", ""), pattern.replace("**/", "*/")}:
        globs += [form, f"*/{form}", f"{form}/*", f"*/{form}/*"]
    return re.compile("|".join(map(fnmatch.translate, globs)), re.IGNORECASE)


def _report_progress(sources: list[Source], on_event: Callback) -> None:
    def report(start: int, size: int, fraction: float) -> None:
        on_event(Reading("Preparing", start + int(fraction * size), total))

    total, start = sum(source.stored_bytes for source in sources), 0
    for source in sources:
        source.on_progress = functools.partial(report, start, source.stored_bytes)
        start += source.stored_bytes
