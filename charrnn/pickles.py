"""Reading char-rnn-tensorflow's pickles, from Python 2 or 3, without running any code in them."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import six

from charrnn.errors import CharRNNError


def read_characters(path: Path) -> tuple[str, ...]:
    """The file holds `chars` or `(chars, vocab)`. Python 2 may have stored single bytes."""
    found = _read_plain(path)
    if isinstance(found, tuple | list) and len(found) == 2 and isinstance(found[1], dict):
        found = found[0]
    if not isinstance(found, tuple | list) or not all(isinstance(c, str | bytes) for c in found):
        raise CharRNNError(f"{path} doesn't hold a list of characters. Restore it from a copy.")
    return tuple(six.ensure_text(char, "latin-1") for char in found)


def read_flags(path: Path) -> dict[str, object]:
    """The file holds an `argparse.Namespace`. Python 2 stored its names and paths as bytes."""

    def text(value: str | bytes) -> str:
        return six.ensure_text(value, errors="surrogateescape")

    flags = getattr(_read_plain(path), "__dict__", {})
    return {
        text(name): text(value) if isinstance(value, bytes) else value
        for name, value in flags.items()
        if isinstance(name, str | bytes)
    }


def _read_plain(path: Path) -> object:
    """Load numbers, strings, containers and a namespace of them. Anything else is refused."""
    try:
        with path.open("rb") as file:
            return _PlainUnpickler(file, encoding="bytes").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise CharRNNError(f"Can't read {path}: {error}. Restore it from a copy.") from error


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        # Nothing is imported: the few names that such a file needs get harmless replacements.
        match module, name:
            case ("argparse", "Namespace") | ("__builtin__" | "builtins", "object"):
                return SimpleNamespace
            case ("copy_reg" | "copyreg", "_reconstructor"):  # Python 2 made objects with this.
                return lambda *_: SimpleNamespace()
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")
