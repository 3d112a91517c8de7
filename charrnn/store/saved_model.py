"""A model as plain data: all that is needed to use it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Ints, Weights
from charrnn.corpus.cleaning import Cleaning
from charrnn.corpus.tokenizer import Tokenizer, record_hash
from charrnn.options.data import FORMAT_NAMES
from charrnn.options.declaring import Setting


class Changes(NamedTuple):
    """How a model that was trained with a changed model.py knows that file again."""

    source: str  # only ever compared, and never run
    probe: Floats  # its logits for a fixed input, which also show a change in what it imports


@dataclass(frozen=True, eq=False)
class SavedModel:
    architecture: Architecture
    weights: Weights
    tokenizer: Tokenizer
    cleaning: Cleaning
    settings: dict[str, Setting] = field(default_factory=dict)  # of its run, less the paths
    record_hashes: Ints | None = None  # sorted; None for a model of running text
    longest_record: int = 0
    step: int = 0
    val_loss: float | None = None
    changes: Changes | None = None  # None for the standard network

    @property
    def has_records(self) -> bool:
        return self.tokenizer.has_records

    @property
    def parameters(self) -> int:
        return sum(weight.size for weight in self.weights.values())

    @property
    def record_options(self) -> dict[str, Setting]:
        """Those that cut its plain text into records."""
        return {name: self.settings.get(name) for name in ("records", "record_separator")}

    @property
    def format(self) -> Setting:
        """The --format that its text was read with."""
        return name if (name := self.settings.get("format")) in FORMAT_NAMES else None

    @property
    def origin(self) -> str:
        """What its run began with: scratch, starter, model, or starter+model for a model that
        itself came from the starter. Version 1 doesn't say."""
        return str(self.settings.get("start", ""))

    def knows_record(self, text: str) -> bool:
        """Whether it is one of those that the model was trained on."""
        if (hashes := self.record_hashes) is None:
            return False
        wanted = np.uint64(record_hash(self.cleaning.trim_record(text)))
        at = hashes.searchsorted(wanted)
        return bool(at < len(hashes) and hashes[at] == wanted)

    def check(self) -> None:
        shapes = {} if self.changes else self.architecture.weight_shapes()
        for name, shape in shapes.items():
            found = self.weights[name].shape if name in self.weights else "missing"
            if found != shape:
                raise ValueError(f"the tensor {name} is {found}, and should be {shape}")
        for name, weight in self.weights.items():
            if not np.isfinite(weight).all():
                raise ValueError(f"the tensor {name} is not finite")
        if len(self.tokenizer) != self.architecture.vocab_size:
            raise ValueError("the vocabulary doesn't fit the weights")
