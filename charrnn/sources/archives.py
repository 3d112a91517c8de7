"""Files as sources: archives are opened, and --members picks from them and from folders."""

import fnmatch
import functools
import glob
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from charrnn.errors import CharRNNError, describe
from charrnn.options import DataOptions
from charrnn.sources.files import is_hidden
from charrnn.sources.progress import Progress, quietly
from charrnn.sources.source import Source, check_expansion, compression_of, is_tar, is_zip, reading

_V1_COMPRESSIONS = ".gz", ".bz2", ".xz"


def open_sources(
    files: list[Path], options: DataOptions, stack: ExitStack, progress: Progress = quietly
) -> list[Source]:
    """They can be read until `stack` is closed."""
    open_zip = functools.lru_cache(1)(zipfile.ZipFile)  # a folder may hold thousands
    stack.callback(open_zip.cache_clear)
    folders = [Path(name) for name in options.data if Path(name).is_dir()]
    sources = []
    for path in files:
        inside = (path.relative_to(each) for each in folders if path.is_relative_to(each))
        file = Source.of(path)
        file.member = next((each.as_posix() for each in inside), None)
        with reading(file.name):
            if is_zip(path.name):
                sources += _in_order(_zip_members(file, open_zip, options))
            elif is_tar(path.name) and not options.reads_as_v1:
                unpacked = stack.enter_context(file.on_disk())
                sources += _in_order(_tar_members(file, unpacked, options))
            else:
                sources.append(file)

    if options.reads_as_v1:
        for source in sources:
            source.compression *= source.compression in _V1_COMPRESSIONS
    else:
        sources = [each for each in sources if not is_litter(each)]
    sources = _picked(sources, options.members) if options.members else sources
    _report_to(progress, sources)
    return sources


def is_litter(source: Source) -> bool:
    """What Windows and Word leave in a folder."""
    return bool(re.fullmatch(r"desktop\.ini|(eh)?thumbs\.db|~\$.*", source.plain_name.name))


def _zip_members(
    file: Source, open_zip: Callable[[str], zipfile.ZipFile], options: DataOptions
) -> Iterator[Source]:
    def open_member(member: zipfile.ZipInfo) -> IO[bytes]:
        if member.flag_bits & 1:
            raise RuntimeError("it is encrypted. Unpack the archive with its password")
        return open_zip(file.name).open(member)

    entries = open_zip(file.name).infolist()
    # In a truncated archive, zipfile may find the index of a zip file that is stored inside it.
    misses_start = all(entry.header_offset for entry in entries)
    if misses_start and file.head().startswith(b"PK\3\4") and options.data_version >= 3:
        raise _incomplete(file)
    members = [entry for entry in entries if not entry.is_dir()]
    check_expansion(file.name, sum(each.file_size for each in members), file.stored_bytes)
    for each in members:
        opener = functools.partial(open_member, each)
        yield _member(file, each.filename, Source("", opener, each.compress_size))


def _tar_members(file: Source, unpacked: Path, options: DataOptions) -> Iterator[Source]:
    @contextmanager
    def open_member(member: tarfile.TarInfo) -> Iterator[IO[bytes]]:
        with tarfile.TarFile(unpacked) as archive:
            yield tarfile.ExFileObject(archive, member)

    with tarfile.TarFile(unpacked) as archive:
        # Of two with one name, the later is the newer.
        members = {each.name: each for each in archive if each.isfile()}
        if options.data_version >= 3 and not _is_end_marker(unpacked, archive.offset):
            raise _incomplete(file)
    check_expansion(file.name, sum(each.size for each in members.values()), file.stored_bytes)
    for name, each in members.items():
        yield _member(file, name, Source("", functools.partial(open_member, each), each.size))


def _is_end_marker(tar: Path, offset: int) -> bool:
    """A tar archive ends with blocks of zeros. tarfile also stops, without an error, at a header
    that is missing, truncated or damaged."""
    with tar.open("rb") as file:
        file.seek(offset)
        blocks = iter(functools.partial(file.read, tarfile.BLOCKSIZE), b"")
        return next(blocks, b"") == bytes(tarfile.BLOCKSIZE) and not any(map(any, blocks))


def _incomplete(archive: Source) -> CharRNNError:
    return CharRNNError(
        f"Can't read {archive.name}: it is truncated or damaged, so files would be missing. "
        "Download it or pack it again."
    )


def _member(archive: Source, name: str, source: Source) -> Source:
    inside = PurePosixPath(name.lstrip("/"))
    source.name, source.archive = f"{archive.name}/{inside}", archive.name
    source.member = str(PurePosixPath(archive.member or "", inside))
    source.compression = compression_of(name)
    return source


def _in_order(members: Iterator[Source]) -> list[Source]:
    by_parts = (((each.member or "").split("/"), each) for each in members)
    ordered = sorted(by_parts, key=lambda pair: pair[0])
    return [each for parts, each in ordered if not any(map(is_hidden, parts))]


def _picked(sources: list[Source], globs: tuple[str, ...]) -> list[Source]:
    members = [each.member for each in sources if each.member]
    if not members:
        raise CharRNNError("--members picks from an archive or a folder, and --data names neither.")
    picked: set[str | None] = {None}
    for each in globs:
        if not (found := set(filter(_matcher(each), members))):
            raise CharRNNError(f"--members {each!r} matches none of {describe(members)}.")
        picked |= found
    return [each for each in sources if each.member in picked]


def _matcher(pattern: str) -> Callable[[str], object]:
    """A glob matches a path's end, or a folder on it, in any letter case."""
    pattern = pattern.replace("\\", "/").removeprefix("./").strip("/")
    forms = {glob.escape(pattern), pattern.replace("**/", ""), pattern.replace("**/", "*/")}
    globs = [start + form + end for form in forms for start in ("", "*/") for end in ("", "/*")]
    return re.compile("|".join(map(fnmatch.translate, globs)), re.IGNORECASE).match


def _report_to(progress: Progress, sources: list[Source]) -> None:
    def report(start: int, size: int, share: float) -> None:
        progress("Preparing", start + int(share * size), total)

    total, done = sum(each.stored_bytes for each in sources), 0
    for each in sources:
        each.on_progress = functools.partial(report, done, each.stored_bytes)
        done += each.stored_bytes
