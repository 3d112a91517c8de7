"""model.py: where it is, whether its network is the standard one, and its `Model`."""

import ast
import dataclasses
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from charrnn.edits.running import errors_located_in, run_file
from charrnn.edits.source import defines, digest_of, source_of
from charrnn.errors import CharRNNError
from charrnn.framework import start_keras
from charrnn.store.saved_model import SavedModel

if TYPE_CHECKING:
    from charrnn.network import BaseModel

_PACKAGE = Path(__file__).parent.parent
_STANDARD = _PACKAGE / "network" / "model.py"
_MAX_STORED_SOURCE = 1_000_000  # characters


class NetworkFile:
    """With no path, it stands for the package's own copy of the standard network."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        try:
            self.content = (path or _STANDARD).read_bytes()
        except OSError as error:
            raise CharRNNError(f"Can't read the network in {path}: {error.strerror}.") from error
        try:
            with errors_located_in(path):
                self._tree = ast.parse(self.content, str(path))
        except (SyntaxError, ValueError) as error:
            raise CharRNNError(f"{path} is not a Python file: {error}.") from error
        if not self.defines("Model"):
            raise CharRNNError(f"{path} defines no Model. Restore it, or name another --network.")

    @classmethod
    def find(cls, named: str | None) -> Self:
        """The one that was named, or else that of the checkout which the package lies in."""
        if named is not None:
            return cls(Path(named))
        in_checkout = all((_PACKAGE.parent / name).is_file() for name in ("train.py", "model.py"))
        return cls(_PACKAGE.parent / "model.py" if in_checkout else None)

    @cached_property
    def changed_source(self) -> str | None:
        """All that its `Model` depends on, unless that is the standard network."""
        source = source_of(self._tree, "Model")
        standard = source_of(ast.parse(_STANDARD.read_bytes()), "Model")
        return None if source in (standard, "from charrnn.network.model import Model") else source

    @property
    def digest(self) -> str | None:
        """What a stored file keeps of a changed network. It can be compared, but not run."""
        return digest_of(self.changed_source) if self.changed_source else None

    @property
    def is_named(self) -> bool:
        """Whether the user chose it, rather than it being the model.py beside train.py."""
        path = self.path
        return bool(path and not (path.name == "model.py" and path.with_name("train.py").exists()))

    def matches(self, stored: str) -> bool:
        """Whether this is the changed network that a model was trained with."""
        if not self.changed_source:
            return False
        as_in_format_2 = _as_digest(source_of(self._tree, "Model", with_calls=False))
        return _as_digest(stored) in (self.digest, as_in_format_2)

    def defines(self, name: str) -> bool:
        return defines(self._tree, name)

    @cached_property
    def names(self) -> dict[str, object]:
        """This runs it."""
        start_keras()
        if self.path:
            return run_file(self.path)
        from charrnn.network import model

        return vars(model)

    @property
    def model_class(self) -> "type[BaseModel]":
        found = self.names.get("Model")
        from charrnn.network import BaseModel

        if not (isinstance(found, type) and issubclass(found, BaseModel)):
            raise CharRNNError(f"The Model in {self.path} must extend charrnn.network.BaseModel.")
        return found


def with_digest(model: SavedModel) -> SavedModel:
    """Format 2 stored a changed network's source, which a new file must not pass on."""
    if not model.changes:
        return model
    digest = _as_digest(model.changes.digest)
    return dataclasses.replace(model, changes=model.changes._replace(digest=digest))


def _as_digest(stored: str) -> str:
    """The digest of a source from format 2 is marked, since that left out top-level calls."""
    if re.fullmatch("(2:)?[0-9a-f]{16}", stored):
        return stored
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        if len(stored) <= _MAX_STORED_SOURCE:
            return f"2:{digest_of(stored)}"
    return ""


def file_for(digest: str, named: str | None, model: Path, copy: Path) -> NetworkFile:
    """The file that a changed model was trained with. Its folder's `copy` is never run unasked."""
    found = NetworkFile.find(named)
    if found.matches(digest):
        return found
    problem = f"{found.path} now defines another" if found.path else "that file is not here"
    advice = "Name the file that it was trained with: --network FILE"
    if copy.is_file():
        advice = f"The run kept a copy, which is code: if you trust it, give --network {copy}"
    raise CharRNNError(f"{model} was trained with a changed network, and {problem}.\n{advice}")
