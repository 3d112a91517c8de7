"""The four files that users read and edit: utils.py, model.py, train.py and sample.py.

They are the code that runs. They are looked for beside the script that was started, or else in the
checkout that holds this package. The package has a copy of each, for an installation without them.
A file in the current folder, or one that a stored file names, is never run unless the user asks.
"""

import ast
import dataclasses
import hashlib
import importlib
import re
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from charrnn.cells import Cell
from charrnn.cells.builtin import BUILTIN
from charrnn.errors import CharRNNError, message_lines
from charrnn.framework import start_keras

if TYPE_CHECKING:
    from charrnn.standard.utils import TextLoader

_PACKAGE = Path(__file__).parent
COPIES = {
    "utils.py": _PACKAGE / "standard" / "utils.py",
    "model.py": _PACKAGE / "network" / "model.py",
    "train.py": _PACKAGE / "standard" / "train.py",
    "sample.py": _PACKAGE / "standard" / "sample.py",
}
# This is the script that was started, by the name of the file that it is or is a copy of.
started_script: ContextVar[tuple[str, Path] | None] = ContextVar("started_script", default=None)


class SourceFile:
    """One of the four files. With no `path`, it is the package's own copy."""

    def __init__(self, name: str, path: Path | None = None) -> None:
        self.name, self.path = name, path
        try:
            self.content = (path or COPIES[name]).read_bytes()
        except OSError as error:
            raise CharRNNError(f"Can't read {path}: {error.strerror}.") from error

    @cached_property
    def digest(self) -> str | None:
        """A hash of its code without the comments, or None if that is the standard code."""
        standard = COPIES[self.name].read_bytes()
        if self.content == standard:
            return None
        try:
            with errors_located_in(self.path):
                code = ast.dump(ast.parse(self.content, str(self.path)))
        except (SyntaxError, ValueError) as error:
            raise CharRNNError(f"{self.path} is not a Python file: {error}.") from error
        is_standard = code == ast.dump(ast.parse(standard))
        return None if is_standard else hashlib.sha256(code.encode()).hexdigest()[:16]

    @property
    def is_edited(self) -> bool:
        return self.digest is not None

    @property
    def cache_key(self) -> str:
        """A hash of an edited file and of the files beside it that it imports, or else ""."""
        if not (self.path and self.digest):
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
        if self.path and self.is_edited:
            return run_file(self.path)
        module = COPIES[self.name].relative_to(_PACKAGE.parent).with_suffix("")
        return vars(importlib.import_module(".".join(module.parts)))

    def get(self, name: str) -> Any:  # noqa: ANN401 (The user's file can define anything.)
        if name not in self.names:
            raise CharRNNError(f"{self.path} defines no {name}. Restore it.")
        return self.names[name]


def find_file(name: str, named: str | None = None) -> SourceFile:
    """`named` is a path that the user has given in its place."""
    if named is not None:
        return SourceFile(name, Path(named))
    if started := started_script.get():
        role, script = started
        path = script if role == name else script.with_name(name)
    elif all((_PACKAGE.parent / file).is_file() for file in COPIES):
        path = _PACKAGE.parent / name
    else:
        return SourceFile(name)
    return SourceFile(name, path if path.is_file() else None)


def loader_class(file: SourceFile) -> "type[TextLoader]":
    """`TextLoader`, or the last subclass of it that utils.py defines."""
    base = file.get("TextLoader")
    classes = [value for value in file.names.values() if isinstance(value, type)]
    return [value for value in classes if issubclass(value, base)][-1]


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


def _as_cell(value: object, name: str, path: Path | None) -> Cell:
    if value is None:
        raise CharRNNError(f"{path} defines no {name!r}. Check the name given to --model.")
    if not isinstance(value, Cell):
        raise not_a_cell(f"{name} in {path}")
    return dataclasses.replace(value, name=name)


def not_a_cell(what: str) -> CharRNNError:
    return CharRNNError(f"{what} is not a cell. Put @cell(gates=N) from charrnn.cells above it.")


def wrong_network(model: Path, file: SourceFile, copy: Path) -> CharRNNError:
    """The error for a model whose changed network is not the one in `file`."""
    problem = f"{file.path} now defines another" if file.path else "that file is not here"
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
