"""Writing files so that a crash loses nothing."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from charrnn.errors import CharRNNError

_PARTIAL = ".partial"


class WriteError(CharRNNError):
    """Its cause is the OSError."""


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is whole and on the disk. Only
    its owner can read a `private` one."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{_PARTIAL}")
    try:
        with writing(path):
            partial.touch(0o600 if private else 0o666)
            with partial.open("w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _rename_patiently(partial, path)
    finally:
        if partial.exists():
            partial.unlink()


@contextmanager
def user_output(path: Path) -> Iterator[IO[bytes]]:
    """Open what the user named. A link, a pipe or a device is written through, and stays."""
    if path.exists() and not path.is_file():
        with writing(path), path.open("wb") as file:
            yield file
    else:
        with replacing(Path(os.path.realpath(path)) if path.is_symlink() else path) as whole:
            yield whole


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """An error from a write doesn't say which file it was."""
    try:
        yield
    except BrokenPipeError:  # the reader has all that it wants
        raise
    except OSError as error:
        raise WriteError(f"Can't write {path}: {error.strerror or error}.") from error


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, json.dumps(value, indent=1).encode() + b"\n")


def write_error(folder: Path) -> OSError | None:
    """Why a file can't be made in `folder`. Only trying tells; os.access is wrong on Windows."""
    probe = folder / f".probe.{os.getpid()}{_PARTIAL}"
    try:
        probe.touch()
        probe.unlink(missing_ok=True)
    except OSError as error:
        return error
    return None


def require_writable_folder(folder: Path, flag: str) -> None:
    """Check that `folder` can be written to, or made, without making it."""
    nearest = next(filter(Path.exists, (folder, *folder.absolute().parents)), folder)
    if error := write_error(nearest):
        reason = f"{nearest} is a file" if nearest.is_file() else error.strerror
        message = f"Can't write in {folder}: {reason}. Give {flag} a folder that you can write to."
        raise CharRNNError(message) from error


def _rename_patiently(source: Path, target: Path) -> None:
    """Windows refuses while a sampler or a virus scanner is reading the target."""
    for _ in range(50 if os.name == "nt" else 0):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(0.1)
    source.replace(target)


def remove_partial_files(*paths: Path) -> None:
    """Clear what a killed writer of these left; a name may be a glob. Hold their lock for this."""
    for path in paths:
        for partial in path.parent.glob(f".{path.name}.[0-9]*{_PARTIAL}"):
            partial.unlink(missing_ok=True)
