"""The model file: weights as safetensors, and all else that using them needs in its header."""

import dataclasses
import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from charrnn.architecture import Architecture
from charrnn.arrays import Ints, Weights
from charrnn.data.cleaning import Cleaning
from charrnn.data.vocabulary import END, Vocabulary
from charrnn.errors import CharRNNError
from charrnn.files import write_bytes

FORMAT_VERSION = 1
_HEADER, _HASHES = "charrnn", "record_hashes"


class DamagedFileError(CharRNNError):
    """The one reason to fall back on an older file; a newer format or a lost disk is none."""


@dataclass(frozen=True, eq=False)
class SavedModel:
    architecture: Architecture
    weights: Weights
    vocabulary: Vocabulary
    cleaning: Cleaning
    settings: dict[str, Any] = field(default_factory=dict)  # of its run, less the paths
    record_hashes: Ints | None = None  # sorted; None for a model of running text
    longest_record: int = 0
    step: int = 0
    val_loss: float | None = None

    @property
    def has_records(self) -> bool:
        return self.record_hashes is not None

    @property
    def cutting(self) -> dict[str, Any]:
        """The options that cut its plain text into records."""
        return {name: self.settings.get(name) for name in ("records", "record_separator")}

    def check(self) -> None:
        for name, shape in self.architecture.weight_shapes().items():
            found = self.weights[name].shape if name in self.weights else "missing"
            if found != shape:
                raise ValueError(f"the tensor {name} is {found}, and should be {shape}")
            if not np.isfinite(self.weights[name]).all():
                raise ValueError(f"the tensor {name} is not finite")
        if len(self.vocabulary) != self.architecture.vocab_size:
            raise ValueError("the vocabulary doesn't fit the weights")
        if self.has_records and END not in self.vocabulary.ids:
            raise ValueError("the vocabulary has no end-of-record token")


@dataclass(frozen=True)
class Extras:
    """What a checkpoint holds besides its model."""

    tensors: dict[str, Any] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)


def write_model(path: Path, model: SavedModel, extras: Extras | None = None) -> None:
    extras = extras or Extras()
    tensors = {**model.weights, **extras.tensors}
    if model.record_hashes is not None:
        tensors[_HASHES] = model.record_hashes
    tensors = {name: np.require(tensor, requirements="C") for name, tensor in tensors.items()}
    header = {
        "format_version": FORMAT_VERSION,
        "architecture": dataclasses.asdict(model.architecture),
        "vocabulary": model.vocabulary.names,
        "cleaning": dataclasses.asdict(model.cleaning),
        "settings": model.settings,
        "longest_record": model.longest_record,
        "step": model.step,
        "val_loss": model.val_loss,
        "training": extras.values,
    }
    text = json.dumps(header)
    metadata = {_HEADER: text, "crc32": _checksum(text, tensors)}
    write_bytes(path, safetensors.numpy.save(tensors, metadata))


def read_model(path: Path) -> tuple[SavedModel, Extras]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if _HEADER not in metadata:
                raise ValueError("charrnn didn't write it")
            header = json.loads(metadata[_HEADER])
            require_known_version(path, header["format_version"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["crc32"] != _checksum(metadata[_HEADER], tensors):
            raise ValueError("its checksum doesn't match")
        architecture = Architecture(**header["architecture"])
        if architecture.num_layers > len(tensors):
            raise ValueError("it has too few tensors")
        model = SavedModel(
            architecture,
            {name: tensors.pop(name) for name in architecture.weight_shapes() if name in tensors},
            Vocabulary.from_names(header["vocabulary"]),
            Cleaning.from_json(header["cleaning"]),
            header["settings"],
            tensors.pop(_HASHES, None),
            header["longest_record"],
            header["step"],
            header["val_loss"],
        )
        model.check()
        return model, Extras(tensors, header["training"])
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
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


def _checksum(header: str, tensors: dict[str, Any]) -> str:
    """safetensors notices a file cut short, but not one with wrong bytes."""
    crc = zlib.crc32(header.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].tobytes(), crc)
    return f"{crc:08x}"
