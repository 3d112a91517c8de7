"""A model as plain data: all that is needed to use it."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Ints, Weights
from charrnn.cells.builtin import BUILTIN
from charrnn.corpus.cleaning import Cleaning
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.errors import CharRNNError
from charrnn.options import TrainOptions
from charrnn.options.data import CUT_FLAGS, FORMAT_NAMES
from charrnn.options.declaring import Setting, shared_values

CUSTOM_CELL = "custom"  # In a shared file, this replaces the name that the user gave a cell.
_ORIGINS = "scratch", "starter", "model", "starter+model"


class Changes(NamedTuple):
    """How a model that was trained with a changed model.py knows that file again."""

    digest: str  # of its source. Format 2 stored the source itself, which is never run.
    probe: Floats  # its logits for a fixed input, which also show a change in what it imports


@dataclass(frozen=True, eq=False)
class SavedModel:
    architecture: Architecture
    weights: Weights
    tokenizer: Tokenizer
    cleaning: Cleaning
    settings: dict[str, Setting] = field(default_factory=dict)  # of its run, less the paths
    record_hashes: Ints | None = None  # sorted. Only formats 1 and 2 stored them.
    longest_record: int = 0
    step: int = 0
    val_loss: float | None = None
    changes: Changes | None = None  # None for the standard network
    run_id: str = ""  # a random name, by which it recognises its own run.json

    def shared(self) -> Self:
        """All that a file may hold if it is made to be passed on. This is an allow-list: a new
        field or option stays private until it is added here."""
        cell = self.architecture.cell
        cell = cell if cell.name in BUILTIN else replace(cell, name=CUSTOM_CELL)
        settings = shared_values(TrainOptions, self.settings)
        if self.origin in _ORIGINS:
            settings["start"] = self.origin
        if self.settings.get("record_separator") or self.settings.get("had_separator"):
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
            changes=self.changes,
            run_id=self.run_id,
        )

    def require_separator(self, given: Collection[str]) -> None:
        """Plain text that is cut into other records than the model's own gives wrong results."""
        is_lost = self.settings.get("had_separator") and not self.settings.get("record_separator")
        if is_lost and CUT_FLAGS.isdisjoint(given):
            raise CharRNNError(
                "This model's text was cut with --record_separator, which only its run.json holds. "
                "Give that flag again, or --records."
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
