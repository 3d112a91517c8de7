"""The model file: weights as safetensors, and all else that using them needs in its header."""

import dataclasses
import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from charrnn.architecture import Architecture
from charrnn.cells import Cell
from charrnn.cells.builtin import standard_cell
from charrnn.corpus.cleaning import Cleaning
from charrnn.corpus.word_tokenizer import tokenizer_named
from charrnn.errors import CharRNNError
from charrnn.files import write_bytes
from charrnn.options.declaring import Setting
from charrnn.store.saved_model import Changes, SavedModel

FORMAT_VERSION = 3
MODEL_NAME = "model.safetensors"  # in a run's folder
_HEADER, _HASHES, _PROBE = "charrnn", "record_hashes", "probe"
# What reading and checking JSON can raise. msgspec's own error is a ValueError.
MALFORMED = ValueError, KeyError, TypeError, RecursionError


class DamagedFileError(CharRNNError):
    """The one reason to fall back on an older file; a newer format or a lost disk is none."""


@dataclass(frozen=True)
class Extras:
    """What a checkpoint holds besides its model."""

    tensors: dict[str, np.ndarray] = field(default_factory=dict)
    values: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class _Sizes:
    model: str
    rnn_size: int
    num_layers: int
    vocab_size: int
    skip_connections: bool


@dataclass(frozen=True)
class _ChangedNetwork:
    weights: list[str]
    digest: str = ""
    source: str = ""  # Version 2 has this in place of the digest.


@dataclass(frozen=True)
class _Header:
    format_version: int
    architecture: _Sizes
    vocabulary: tuple[str, ...]
    cleaning: Cleaning
    settings: dict[str, Setting]
    longest_record: int
    step: int
    val_loss: float | None
    training: dict[str, object]
    cell: Cell | None = None  # version 1 only names it
    network: _ChangedNetwork | None = None
    has_records: bool = False  # Before version 3, the records' hashes show it.
    run_id: str = ""


def write_model(path: Path, model: SavedModel, extras: Extras | None = None) -> None:
    write_bytes(path, model_bytes(model, extras))


def model_bytes(model: SavedModel, extras: Extras | None = None) -> bytes:
    model, extras, changes = model.shared(), extras or Extras(), model.changes
    optional = {_PROBE: changes.probe if changes else None}
    tensors = {
        name: np.require(tensor, requirements="C")
        for name, tensor in {**model.weights, **extras.tensors, **optional}.items()
        if tensor is not None
    }
    header = _Header(
        FORMAT_VERSION,
        msgspec.convert(model.architecture, _Sizes, from_attributes=True),
        model.tokenizer.names,
        model.cleaning,
        model.settings,
        model.longest_record,
        model.step,
        model.val_loss,
        extras.values,
        model.architecture.cell,
        _ChangedNetwork(list(model.weights), changes.digest) if changes else None,
        model.has_records,
        model.run_id,
    )
    text = json.dumps(dataclasses.asdict(header))
    metadata = {_HEADER: text, "crc32": _checksum(text, tensors)}
    return safetensors.numpy.save(tensors, metadata)


def read_model(path: Path) -> tuple[SavedModel, Extras]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if _HEADER not in metadata:
                raise ValueError("charrnn didn't write it")
            values = json.loads(metadata[_HEADER])
            require_known_version(path, values["format_version"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["crc32"] != _checksum(metadata[_HEADER], tensors):
            raise ValueError("its checksum doesn't match")
        header = msgspec.convert(values, _Header)
        return _take_model(header, tensors), Extras(tensors, header.training)
    except (safetensors.SafetensorError, *MALFORMED) as error:
        message = f"{path} is damaged or not a model ({error}). Use a copy, or a checkpoint."
        raise DamagedFileError(message) from error
    except OSError as error:
        raise CharRNNError(f"Can't read {path}: {error}.") from error


def require_known_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise CharRNNError(
            f"{path} has format version {version}, and this charrnn reads up to "
            f"{FORMAT_VERSION}. Upgrade charrnn."
        )


def _take_model(header: _Header, tensors: dict[str, np.ndarray]) -> SavedModel:
    """What is left in `tensors` belongs to a checkpoint."""
    name, *sizes = dataclasses.astuple(header.architecture)
    architecture = Architecture(header.cell or standard_cell(name), *sizes)
    if not header.network and architecture.num_layers > len(tensors):
        raise ValueError("it has too few tensors")
    names = header.network.weights if header.network else architecture.weight_shapes()
    hashes, network = tensors.pop(_HASHES, None), header.network
    weights = {name: tensors.pop(name) for name in names if name in tensors}
    model = SavedModel(
        architecture,
        {name: w.astype(np.float32) if w.dtype == np.float16 else w for name, w in weights.items()},
        tokenizer_named(header.vocabulary, records=header.has_records or hashes is not None),
        header.cleaning,
        header.settings,
        hashes,
        header.longest_record,
        header.step,
        header.val_loss,
        Changes(network.digest or network.source, tensors.pop(_PROBE)) if network else None,
        header.run_id,
    )
    model.check()
    return model


def _checksum(header: str, tensors: dict[str, np.ndarray]) -> str:
    """safetensors notices a file cut short, but not one with wrong bytes."""
    crc = zlib.crc32(header.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].tobytes(), crc)
    return f"{crc:08x}"
