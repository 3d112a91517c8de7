"""Reading the original's pickles, from Python 2 or 3, so that nothing in them runs."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import six

from charrnn.errors import CharRNNError


def read_characters(path: Path) -> tuple[str, ...]:
    """From `chars`, or from `(chars, vocab)`. Python 2 may have kept them as single bytes."""
    found = _read_plain(path)
    if isinstance(found, tuple | list) and len(found) == 2 and isinstance(found[1], dict):
        found = found[0]
    if not isinstance(found, tuple | list) or not all(isinstance(c, str | bytes) for c in found):
        raise CharRNNError(f"{path} doesn't hold a list of characters. Restore it from a copy.")
    return tuple(six.ensure_text(char, "latin-1") for char in found)


def read_flags(path: Path) -> dict[str, object]:
    """From an `argparse.Namespace`. Python 2 kept names and paths as the bytes that were typed."""

    def text(value: str | bytes) -> str:
        return six.ensure_text(value, errors="surrogateescape")

    flags = getattr(_read_plain(path), "__dict__", {})
    return {
        text(name): text(value) if isinstance(value, bytes) else value
        for name, value in flags.items()
        if isinstance(name, str | bytes)
    }


def _read_plain(path: Path) -> object:
    """Numbers, strings, containers and a namespace of them. Anything else is refused."""
    try:
        with path.open("rb") as file:
            return _PlainUnpickler(file, encoding="bytes").load()
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise CharRNNError(f"Can't read {path}: {error}. Restore it from a copy.") from error


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        # Nothing is imported: the few names that the original writes get harmless stand-ins.
        match module, name:
            case ("argparse", "Namespace") | ("__builtin__" | "builtins", "object"):
                return SimpleNamespace
            case ("copy_reg" | "copyreg", "_reconstructor"):  # how Python 2 made an object
                return lambda *_: SimpleNamespace()
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")
