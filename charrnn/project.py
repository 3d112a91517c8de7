"""The four files that users read and edit: utils.py, model.py, train.py and sample.py.

They are the code that runs. They are looked for beside the script that was started, or else in the
checkout that holds this package. A wheel gets them in standard/ when it is built. A file in the
current folder, or one that a stored file names, is never run unless the user asks.
"""

import ast
import dataclasses
import hashlib
import re
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any

from charrnn.cells import Cell
from charrnn.cells.builtin import BUILTIN
from charrnn.errors import CharRNNError, message_lines
from charrnn.framework import start_keras

_PACKAGE = Path(__file__).parent
# A short cut: code with one of these hashes is known to behave like the reference, so it needs no
# check. Any other code is compared by its behaviour. Only a maintainer updates them.
RELEASED = {"model.py": "15f3e2c51dca5206", "utils.py": "35fac70c4235d297"}
# The script that was started, and which of the four files it is.
started_script: ContextVar[tuple[str, Path] | None] = ContextVar("started_script", default=None)


class SourceFile:
    """One of the four files, or a file that the user has named in its place."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path = name, path
        try:
            self.content = path.read_bytes()
        except OSError as error:
            raise CharRNNError(f"Can't read {path}: {error.strerror}.") from error

    @cached_property
    def digest(self) -> str | None:
        """A hash of its code without the comments, or None if that is the released code."""
        try:
            with errors_located_in(self.path):
                code = ast.parse(self.content, str(self.path))
        except (SyntaxError, ValueError) as error:
            raise CharRNNError(f"{self.path} is not a Python file: {error}.") from error
        # Sweeps store the hash of the dump, but that differs between versions of Python.
        is_released = code_hash(ast.unparse(code)) == RELEASED.get(self.name)
        return None if is_released else code_hash(ast.dump(code))

    @property
    def is_edited(self) -> bool:
        return self.digest is not None

    @property
    def cache_key(self) -> str:
        """A hash of an edited file and of the files beside it that it imports, or else ""."""
        if not self.digest:
            return ""
        digest = hashlib.sha256(self.digest.encode())
        for name in re.findall(rb"^\s*(?:from|import) +(\w+)", self.content, re.MULTILINE):
            if (imported := self.path.with_name(f"{name.decode()}.py")).is_file():
                digest.update(imported.read_bytes())
        return digest.hexdigest()

    @cached_property
    def names(self) -> dict[str, Any]:
        """Run the file, and return what it defines."""
        if self.name == "model.py":
            start_keras()
        return run_file(self.path)

    def get(self, name: str) -> Any:  # noqa: ANN401 (The user's file can define anything.)
        if name not in self.names:
            raise CharRNNError(f"{self.path} defines no {name}. Restore it.")
        return self.names[name]


def code_hash(code: str) -> str:
    return hashlib.sha256(code.encode()).hexdigest()[:16]


def find_file(name: str, named: str | None = None) -> SourceFile:
    """`named` is a path that the user has given in its place."""
    if named is not None:
        return SourceFile(name, Path(named))
    paths = [_PACKAGE / "standard" / name, _PACKAGE.parent / name]
    if started := started_script.get():
        role, script = started
        paths.insert(0, script if role == name else script.with_name(name))
    return SourceFile(name, next(filter(Path.is_file, paths), paths[-1]))


def find_cell(model: str, network: SourceFile, stored: Cell | None = None) -> Cell:
    """`model` is NAME or FILE.py:NAME. A `stored` cell of that name replaces a lost source file."""
    file, _, name = model.rpartition(":")
    path = Path(file).expanduser()
    if file and path.is_file():
        return _as_cell(run_file(path).get(name), name, path)
    # An unedited model.py has the built-in LSTM, and running it would start Keras too early.
    if not file and (network.is_edited or name not in BUILTIN) and name in network.names:
        return _as_cell(network.names[name], name, network.path)
    if not file and name in BUILTIN:
        return BUILTIN[name]
    if stored and stored.name == name:
        return stored
    if file:
        raise CharRNNError(f"There is no file {file}. Check the path given to --model.")
    raise CharRNNError(
        f"--model must be one of {', '.join(BUILTIN)}, a cell in model.py, or FILE.py:NAME; "
        f"not {model!r}."
    )


def _as_cell(value: object, name: str, path: Path) -> Cell:
    if value is None:
        raise CharRNNError(f"{path} defines no {name!r}. Check the name given to --model.")
    if not isinstance(value, Cell):
        raise _not_a_cell(f"{name} in {path}")
    return dataclasses.replace(value, name=name)


def split_cell(flags: Mapping[str, object]) -> tuple[Mapping[str, object], Cell | None]:
    """In Python, `model` may be a cell, whose name then takes its place among the flags."""
    model = flags.get("model")
    if isinstance(model, Cell):
        return {**flags, "model": model.name}, model
    if callable(model):
        raise _not_a_cell(getattr(model, "__name__", "The model"))
    return flags, None


def _not_a_cell(what: str) -> CharRNNError:
    return CharRNNError(f"{what} is not a cell. Put @cell(gates=N) from charrnn.cells above it.")


def wrong_network(model: Path, file: SourceFile, copy: Path) -> CharRNNError:
    """The error for a model whose changed network is not the one in `file`."""
    problem = f"{file.path} now defines another"
    advice = "Name the file that it was trained with: --network FILE"
    if copy.is_file():
        advice = f"The run kept a copy, which is code: if you trust it, give --network {copy}"
    return CharRNNError(f"{model} was trained with a changed network, and {problem}.\n{advice}")


def run_file(path: Path) -> dict[str, Any]:
    """Return the names that a Python file defines. It may import the files beside it."""
    folder = str(path.absolute().parent)
    sys.path.insert(0, folder)
    try:
        with errors_located_in(path):
            return runpy.run_path(str(path), run_name=f"charrnn_user_{path.stem}")
    finally:
        sys.path.remove(folder)


@contextmanager
def errors_located_in(*paths: Path | None) -> Iterator[None]:
    """Turn an exception that passed through one of the user's files into a short message."""
    try:
        yield
    except (CharRNNError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [(frame.filename, frame.lineno, frame.line) for frame in frames]
        if isinstance(error, SyntaxError):
            lines.append((error.filename or "", error.lineno, error.text))
        own = [line for line in lines if line[0] in map(str, filter(None, paths))]
        if not own:
            raise
        path, number, code = own[-1]
        message = f"{path}, line {number}: `{(code or '').strip()}`\n{_summary(error)}"
        raise CharRNNError(message) from error


def _summary(error: Exception) -> str:
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    return f"{type(error).__name__}: {next(iter(message_lines(text)), '')}"
