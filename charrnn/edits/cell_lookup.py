"""From what --model says to a cell."""

import dataclasses
from pathlib import Path

from charrnn.cells import Cell
from charrnn.cells.builtin import BUILTIN
from charrnn.edits.network_file import NetworkFile
from charrnn.edits.running import run_file
from charrnn.errors import CharRNNError


def find_cell(model: str, network: NetworkFile, saved: Cell | None = None) -> Cell:
    """`model` is NAME or FILE.py:NAME. A `saved` cell of that name stands in for a lost source."""
    file, _, name = model.rpartition(":")
    path = Path(file).expanduser()
    if file and path.is_file():
        return _checked(run_file(path).get(name), name, path)
    if not file and network.defines(name):
        return _checked(network.names.get(name), name, network.path)
    if not file and name in BUILTIN:
        return BUILTIN[name]
    if saved and saved.name == name:
        return saved
    if file:
        raise CharRNNError(f"There is no file {file}. Check the path given to --model.")
    raise CharRNNError(
        f"--model must be one of {', '.join(BUILTIN)}, a cell in model.py, or FILE.py:NAME; "
        f"not {model!r}."
    )


def _checked(found: object, name: str, path: Path | None) -> Cell:
    if found is None:
        raise CharRNNError(f"{path} defines no {name!r}. Check the name given to --model.")
    if not isinstance(found, Cell):
        raise not_a_cell(f"{name} in {path}")
    return dataclasses.replace(found, name=name)


def not_a_cell(what: str) -> CharRNNError:
    return CharRNNError(f"{what} is not a cell. Put @cell(gates=N) from charrnn.cells above it.")
