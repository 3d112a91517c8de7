"""Writing files so that a crash loses nothing, and reading pickles so that nothing runs."""

import json
import os
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from charrnn.errors import CharRNNError

_PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{_PARTIAL}")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _rename_patiently(partial, path)
    except OSError as error:
        raise CharRNNError(f"Can't write {path}: {error.strerror or error}.") from error
    finally:
        if partial.exists():
            partial.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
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


def remove_partial_files(folder: Path) -> None:
    """Clear what a killed writer left. The caller must hold the folder's lock."""
    for path in folder.glob(f".*{_PARTIAL}"):
        path.unlink(missing_ok=True)


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Nothing is imported: the few names that the original writes get harmless stand-ins.
        match module, name:
            case ("argparse", "Namespace") | ("__builtin__" | "builtins", "object"):
                return SimpleNamespace
            case ("copy_reg" | "copyreg", "_reconstructor"):  # how Python 2 made an object
                return lambda *_: SimpleNamespace()
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")


def read_plain_pickle(path: Path) -> Any:
    """Unpickle numbers, strings, containers and a namespace of them; refuse anything else."""
    try:
        with path.open("rb") as file:
            return _PlainUnpickler(file, encoding="latin-1").load()
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise CharRNNError(f"Can't read {path}: {error}. Restore it from a copy.") from error
