"""Writing files so that nothing is lost, neither by a crash nor by a clash of names."""

import json
import os
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from charrnn.errors import CharRNNError, is_closed_pipe
from charrnn.ownership import is_ours, is_run_file

# What reading a missing or damaged file of NumPy's can raise.
NPZ_ERRORS = OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile
_PARTIAL = ".partial"


class WriteError(CharRNNError):
    """Its `__cause__` is the OSError."""


def check_write(path: Path, *, named: bool = False, inputs: Iterable[Path] = ()) -> None:
    """Refuse a write that would destroy something. Every file that we write passes through here.

    A file that the user has `named` as an output may be replaced, unless it is one of the `inputs`
    or belongs to a run. Any other file may be replaced only if we wrote it.
    """
    if not path.exists():
        return
    if not named:
        if not is_ours(path):
            raise CharRNNError(
                f"{path} would be replaced, and charrnn didn't write it. "
                "Move it, or name another output or --save_dir."
            )
    elif path.is_dir():
        raise CharRNNError(f"{path} is a folder. Name a file to write.")
    elif path.is_file():  # A pipe or a device loses nothing.
        if any(other.exists() and path.samefile(other) for other in inputs):
            raise CharRNNError(f"{path} is an input, and would be replaced. Name another output.")
        if is_run_file(path.resolve()):
            raise CharRNNError(f"{path} is a model or a part of a run. Name another output.")


@contextmanager
def replacing(
    path: Path, *, private: bool = False, named: bool = False, inputs: Iterable[Path] = ()
) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is whole and on the disk.

    Only its owner can read a `private` file. A link, a pipe or a device that the user has `named`
    is written through, and stays.
    """
    check_write(path, named=named, inputs=inputs)
    if named and path.exists() and not path.is_file():
        with writing(path), path.open("wb") as stream:
            yield stream
        return
    if named and path.is_symlink():
        path = Path(os.path.realpath(path))
    mode = path.stat().st_mode & 0o666 | 0o600 if path.exists() else 0o666
    partial = path.with_name(f".{path.name}.{os.getpid()}{_PARTIAL}")
    try:
        with writing(path):
            partial.touch(0o600 if private else mode)
            with partial.open("w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _rename_with_retries(partial, path)
    finally:
        if partial.exists():
            partial.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Add the file's name to an error, since a failed write doesn't give it."""
    try:
        yield
    except OSError as error:
        if is_closed_pipe(error):  # The reader has all that it wants, which is no error.
            raise
        raise WriteError(f"Can't write {path}: {error.strerror or error}.") from error


def write_bytes(path: Path, content: bytes, *, private: bool = False) -> None:
    with replacing(path, private=private) as file:
        file.write(content)


def write_json(path: Path, value: object) -> None:
    """Our JSON files hold paths and private options, so only their owner can read them."""
    write_bytes(path, json.dumps(value, indent=1).encode() + b"\n", private=True)


def write_error(folder: Path) -> OSError | None:
    """Try to create a file in `folder`, and return the error. os.access is wrong on Windows."""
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


def _rename_with_retries(source: Path, target: Path) -> None:
    """Windows refuses while a sampler or a virus scanner is reading the target."""
    for _ in range(50 if os.name == "nt" else 0):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(0.1)
    source.replace(target)


def remove_partial_files(*paths: Path) -> None:
    """Delete the temporary files that a killed process left for these paths, which may be globs.
    The caller must hold the folder's lock."""
    for path in paths:
        for partial in path.parent.glob(f".{path.name}.[0-9]*{_PARTIAL}"):
            partial.unlink(missing_ok=True)
