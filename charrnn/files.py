"""Writing files so that a crash loses nothing, and reading pickles so that nothing runs."""

import json
import os
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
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
        partial.replace(path)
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


def require_writable_folder(folder: Path, flag: str) -> None:
    """Check that `folder` can be written to, or made, without making it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        reason = error.strerror if nearest.is_dir() else f"{nearest} is a file"
        message = f"Can't write in {folder}: {reason}. Give {flag} a folder that you can write to."
        raise CharRNNError(message) from error


def remove_partial_files(folder: Path) -> None:
    """Clear what a killed writer left. The caller must hold the folder's lock."""
    for path in folder.glob(f".*{_PARTIAL}"):
        path.unlink()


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
