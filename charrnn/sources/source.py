"""One file to be read: perhaps compressed, perhaps inside an archive."""

import bz2
import gzip
import lzma
import os
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path, PurePath
from typing import IO, Self

from charrnn.errors import CharRNNError
from charrnn.files import writing
from charrnn.sources.limits import FREE_EXPANSION_BYTES, MAX_EXPANSION

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 1 << 20
HEAD_BYTES = 8000


def _open_zstd(stored: IO[bytes]) -> BufferedIOBase:
    # Reddit's dumps declare a window of 2 GiB, which is refused by default.
    return zstd.ZstdFile(stored, options={zstd.DecompressionParameter.window_log_max: 31})


DECOMPRESSORS: dict[str, Callable[..., BufferedIOBase]] = {
    **dict.fromkeys((".gz", ".tgz"), gzip.open),
    **dict.fromkeys((".bz2", ".tbz2"), bz2.open),
    **dict.fromkeys((".xz", ".txz"), lzma.open),
    **dict.fromkeys((".zst", ".zstd", ".tzst"), _open_zstd),
}
# zipfile raises RuntimeError for a password or a compression method that it lacks.
_UNREADABLE = (
    *(OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zstd.ZstdError),
    *(zipfile.BadZipFile, tarfile.TarError),
)


@dataclass
class Source:
    name: str
    stored: Path | Callable[[], AbstractContextManager[IO[bytes]]]
    stored_bytes: int
    compression: str = ""  # its extension
    member: str | None = None  # its path inside a folder or an archive that was named
    archive: str | None = None
    peers: Sequence[str] = ()  # where several members are read, all of them
    on_progress: Callable[[float], None] = lambda share: None
    notes: list[str] = field(default_factory=list)  # what its reader dropped or took for granted

    @classmethod
    def of(cls, path: Path) -> Self:
        return cls(str(path), path, path.stat().st_size, compression_of(path.name))

    @property
    def plain_name(self) -> PurePath:
        """The name in lower case, less the compression's extension."""
        return PurePath(self.name.lower().removesuffix(self.compression))

    @property
    def stem(self) -> str:
        """The file's own name, less its extensions."""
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
                self.on_progress(min(stored.tell() / max(self.stored_bytes, 1), 1))
                yield block

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """As a plain file, for a reader that moves about in it."""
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
        unpack = DECOMPRESSORS.get(self.compression)
        with (
            reading(self.name),
            self.stored.open("rb") if isinstance(self.stored, Path) else self.stored() as stored,
            closing(unpack(stored)) if unpack else nullcontext(stored) as file,
        ):
            yield file, stored


def compression_of(name: str) -> str:
    suffix = PurePath(name).suffix.lower()
    return suffix if suffix in DECOMPRESSORS else ""


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def is_tar(name: str) -> bool:
    compression = compression_of(name)
    return compression.startswith(".t") or name.lower().removesuffix(compression).endswith(".tar")


def check_expansion(name: str, expanded: int, stored: int) -> None:
    if expanded > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * stored):
        raise CharRNNError(
            f"{name} expands to more than {MAX_EXPANSION} times its size, which is the limit. "
            "If it really is text, unpack it or save it as plain text."
        )


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        reason = getattr(error, "strerror", None) or error
        raise CharRNNError(f"Can't read {name}: {reason}.") from error
