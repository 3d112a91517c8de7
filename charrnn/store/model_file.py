"""A model as plain data, and its file: the weights as safetensors, and the rest in the header."""

import dataclasses
import json
import re
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Self

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Ints, Weights
from charrnn.cells import Cell
from charrnn.cells.builtin import BUILTIN, standard_cell
from charrnn.data.cleaning import Cleaning
from charrnn.data.tokenizer import Tokenizer
from charrnn.data.words import tokenizer_from_names
from charrnn.errors import CharRNNError
from charrnn.files import write_bytes
from charrnn.model_card import ModelCard
from charrnn.options import TrainOptions
from charrnn.options.base import Setting, check_value, shared_values
from charrnn.options.data import CUT_FLAGS, FORMAT_NAMES

FORMAT_VERSION = 4
MODEL_NAME = "model.safetensors"
CUSTOM_CELL = "custom"  # In a shared file, this replaces the name that the user gave a cell.
VOCAB_AXES = {"embedding": 0, "head.kernel": 1, "head.bias": 0}  # These have an entry per token.
# Parsing and validating JSON can raise these. msgspec's own error is a ValueError.
MALFORMED = ValueError, KeyError, TypeError, RecursionError, OverflowError
Finite = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]
Count = Annotated[int, msgspec.Meta(ge=0, le=10**15)]

_HEADER, _HASHES, _PROBE, _START_STATE = "charrnn", "record_hashes", "probe", "start_state"
_ORIGINS = "scratch", "starter", "model", "starter+model"


class DamagedFileError(CharRNNError):
    """Only this error is a reason to fall back on an older file."""


@dataclass(frozen=True, eq=False)
class SavedModel:
    architecture: Architecture
    weights: Weights
    tokenizer: Tokenizer
    cleaning: Cleaning
    settings: dict[str, Setting] = field(default_factory=dict)  # its run's options, without paths
    record_hashes: Ints | None = None  # These are sorted. Only formats 1 and 2 stored them.
    longest_record: int = 0
    step: int = 0
    val_loss: float | None = None
    probe: Floats | None = None  # A changed network recognises its model.py by these logits.
    run_id: str = ""  # It recognises its own run.json by this random name.
    # [layers, parts, H]. This is the mean state before a record or a paragraph of its text.
    start_state: Floats | None = None
    card: ModelCard | None = None  # Only a pretrained model has one.

    @property
    def is_changed(self) -> bool:
        return self.probe is not None

    @property
    def has_records(self) -> bool:
        return self.tokenizer.has_records

    @property
    def record_state(self) -> Floats | None:
        """The state from which a record is scored. None stands for zeros."""
        return self.start_state if self.has_records else None

    @property
    def is_classic(self) -> bool:
        """Whether it has the classic preset, or came from char-rnn-tensorflow, which stored none of
        our settings and cleaned nothing."""
        is_tf1 = not self.settings and self.cleaning.verbatim
        return is_tf1 or self.settings.get("preset") == "classic"

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.weights.values())

    @property
    def record_options(self) -> dict[str, Setting]:
        """The options that cut its plain text into records."""
        return {name: self.settings.get(name) for name in sorted(CUT_FLAGS)}

    @property
    def format(self) -> Setting:
        """The --format that its text was read with."""
        name = self.settings.get("format")
        return name if name in FORMAT_NAMES else None

    @property
    def origin(self) -> str:
        """What its run started from: scratch, starter, model, or starter+model for a model that
        itself came from a pretrained one. It is empty in format 1."""
        return str(self.settings.get("start", ""))

    def shared(self) -> Self:
        """All that a file may hold if it is made to be passed on. This is an allow-list: a new
        field or option stays private until it is added here."""
        cell = self.architecture.cell
        cell = cell if cell.name in BUILTIN else replace(cell, name=CUSTOM_CELL)
        settings = shared_values(TrainOptions, self.settings)
        if self.origin in _ORIGINS:
            settings["start"] = self.origin
        if self._has_separator or self.settings.get("had_separator"):
            settings["had_separator"] = True
        return type(self)(
            architecture=replace(self.architecture, cell=cell),
            weights=self.weights,
            tokenizer=self.tokenizer,
            cleaning=replace(self.cleaning, remove=()),
            settings=settings,
            longest_record=self.longest_record,
            step=self.step,
            val_loss=self.val_loss,
            probe=self.probe,
            run_id=self.run_id,
            start_state=self.start_state,
            card=self.card,
        )

    def with_private(self, options: TrainOptions) -> Self:
        """Put back what `shared` left out, from the options of the model's own run."""
        cell = self.architecture.cell
        if cell.name == CUSTOM_CELL and options.model.isidentifier() and len(options.model) <= 64:
            cell = replace(cell, name=options.model)
        return replace(
            self,
            architecture=replace(self.architecture, cell=cell),
            cleaning=replace(self.cleaning, remove=self.cleaning.remove or options.remove),
            settings=options.without_paths() | self.settings,
        )

    def require_separator(self) -> None:
        """Plain text that is cut into other records than the model's own gives wrong results."""
        if self.settings.get("had_separator") and not self._has_separator:
            raise CharRNNError(
                "This model's text was cut with --record_separator or --record_start, which only "
                "its run.json holds. Give that flag again, or --records."
            )

    @property
    def _has_separator(self) -> bool:
        return bool(self.settings.get("record_separator") or self.settings.get("record_start"))

    def check(self) -> None:
        require_shapes(self.weights, {} if self.is_changed else self.architecture.weight_shapes())
        for name, weight in self.weights.items():
            require_finite_floats(name, weight)
        if self.probe is not None:
            require_finite_floats(_PROBE, self.probe)
        if (state := self.start_state) is not None:
            layers, parts, _, width = self.architecture.state_shape(1)
            fits = state.ndim == 3 if self.is_changed else state.shape == (layers, parts, width)
            if not fits:
                raise ValueError(f"the tensor {_START_STATE} doesn't fit the network")
            require_finite_floats(_START_STATE, state)
        hashes = np.zeros(0, np.uint64) if self.record_hashes is None else self.record_hashes
        if hashes.dtype != np.uint64 or hashes.ndim != 1 or (hashes[1:] < hashes[:-1]).any():
            raise ValueError(f"the tensor {_HASHES} is not a sorted list of 64-bit hashes")
        if self.cleaning.raw_bytes and max(self.tokenizer.chars, default="") > "\xff":
            raise ValueError("it models bytes, but its vocabulary has a wider character")
        if not self.tokenizer.chars or re.search("[\ud800-\udfff]", "".join(self.tokenizer.chars)):
            raise ValueError("its vocabulary is not text")
        if self.card and (len(self.card.frequencies) != len(self.tokenizer) or self.is_changed):
            raise ValueError("its card doesn't fit the network")
        if len(self.tokenizer) != self.architecture.vocab_size:
            raise ValueError("the vocabulary doesn't fit the weights")


def require_shapes(tensors: dict[str, np.ndarray], shapes: dict[str, tuple[int, ...]]) -> None:
    for name, shape in shapes.items():
        found = tensors[name].shape if name in tensors else "missing"
        if found != shape:
            raise ValueError(f"the tensor {name} is {found}, and should be {shape}")


def require_finite_floats(name: str, tensor: np.ndarray) -> None:
    if tensor.dtype.kind != "f" or not np.isfinite(tensor).all():
        raise ValueError(f"the tensor {name} does not hold finite floating-point numbers")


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


@dataclass(frozen=True)
class _Header:
    format_version: int
    architecture: _Sizes
    vocabulary: tuple[str, ...]
    cleaning: Cleaning
    settings: dict[str, Setting]
    longest_record: Annotated[int, msgspec.Meta(ge=0, le=10**8)]
    step: Count
    val_loss: Finite | None
    training: dict[str, object]
    cell: Cell | None = None  # Format 1 only names it.
    network: _ChangedNetwork | None = None
    has_records: bool = False  # Before format 3, the records' hashes show this.
    run_id: str = ""
    card: ModelCard | None = None


def write_model(path: Path, model: SavedModel, extras: Extras | None = None) -> None:
    write_bytes(path, model_bytes(model, extras))


def model_bytes(model: SavedModel, extras: Extras | None = None) -> bytes:
    model, extras = model.shared(), extras or Extras()
    optional = {_PROBE: model.probe, _START_STATE: model.start_state}
    tensors = {
        name: np.require(tensor, requirements="C")
        for name, tensor in {**model.weights, **extras.tensors, **optional}.items()
        if tensor is not None
    }
    header = _Header(
        format_version=FORMAT_VERSION,
        architecture=msgspec.convert(model.architecture, _Sizes, from_attributes=True),
        vocabulary=model.tokenizer.names,
        cleaning=model.cleaning,
        settings=model.settings,
        longest_record=model.longest_record,
        step=model.step,
        val_loss=model.val_loss,
        training=extras.values,
        cell=model.architecture.cell,
        network=_ChangedNetwork(list(model.weights)) if model.is_changed else None,
        has_records=model.has_records,
        run_id=model.run_id,
        card=model.card,
    )
    text = json.dumps(dataclasses.asdict(header))
    return safetensors.numpy.save(tensors, {_HEADER: text, "crc32": _checksum(text, tensors)})


def read_model(path: Path) -> tuple[SavedModel, Extras]:
    if path.suffix in (".keras", ".h5"):
        raise CharRNNError(
            f"{path} is a file of Keras, which has no vocabulary. In Python, convert it with "
            'charrnn.LanguageModel.from_keras(model, chars).export("model.safetensors").'
        )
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
        try:
            header = msgspec.convert(values, _Header)
            _check_settings(header.settings)
            return _pop_model(header, tensors), Extras(tensors, header.training)
        except CharRNNError as error:
            raise ValueError(str(error).removesuffix(".")) from error
    except (safetensors.SafetensorError, *MALFORMED) as error:
        message = f"{path} is damaged or not a model ({error}). Use a copy, or a checkpoint."
        raise DamagedFileError(message) from error
    except OSError as error:
        raise CharRNNError(f"Can't read {path}: {error}.") from error


def _check_settings(settings: dict[str, Setting]) -> None:
    """Unknown names are ignored, since a later release may have more options."""
    json.dumps(settings, allow_nan=False)
    for name in settings.keys() & set(TrainOptions.names()):
        if (name, settings[name]) != ("format", "v1"):  # Format 2 marked older runs with this.
            check_value(TrainOptions, name, settings[name])


def require_known_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise CharRNNError(
            f"{path} has format version {version}, and this charrnn reads up to "
            f"{FORMAT_VERSION}. Upgrade charrnn."
        )


def _pop_model(header: _Header, tensors: dict[str, np.ndarray]) -> SavedModel:
    """The tensors that remain afterwards belong to a checkpoint."""
    name, *sizes = dataclasses.astuple(header.architecture)
    architecture = Architecture(header.cell or standard_cell(name), *sizes)
    if not header.network and architecture.num_layers > len(tensors):
        raise ValueError("it has too few tensors")
    names = header.network.weights if header.network else architecture.weight_shapes()
    hashes = tensors.pop(_HASHES, None)
    weights = {name: _pop_floats(tensors, name) for name in names if name in tensors}
    model = SavedModel(
        architecture=architecture,
        weights=weights,
        tokenizer=tokenizer_from_names(
            header.vocabulary, records=header.has_records or hashes is not None
        ),
        cleaning=header.cleaning,
        settings=header.settings,
        record_hashes=hashes,
        longest_record=header.longest_record,
        step=header.step,
        val_loss=header.val_loss,
        probe=tensors.pop(_PROBE) if header.network else None,
        run_id=header.run_id,
        card=header.card,
        start_state=_pop_floats(tensors, _START_STATE) if _START_STATE in tensors else None,
    )
    model.check()
    return model


def _pop_floats(tensors: dict[str, np.ndarray], name: str) -> Floats:
    tensor = tensors.pop(name)
    with np.errstate(over="ignore"):  # `SavedModel.check` refuses an infinity, and integers.
        return tensor.astype(np.float32, copy=False) if tensor.dtype.kind == "f" else tensor


def _checksum(header: str, tensors: dict[str, np.ndarray]) -> str:
    """safetensors notices a truncated file, but not one with wrong bytes."""
    crc = zlib.crc32(header.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].tobytes(), crc)
    return f"{crc:08x}"
