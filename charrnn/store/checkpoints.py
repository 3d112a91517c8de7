"""Checkpoints: model files that also hold the optimizer, the carried state and the progress."""

import dataclasses
import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from charrnn.errors import CharRNNError
from charrnn.options import TrainOptions
from charrnn.store.model_file import MALFORMED, DamagedFileError, Extras, read_model, write_model
from charrnn.store.run_record import RunRecord
from charrnn.store.saved_model import SavedModel

log = logging.getLogger(__name__)

KEPT = 3
_NAME = re.compile(r"step-(\d+)\.safetensors")


@dataclass
class Position:
    """How far a run has come. With the trainer's tensors, this is all that a resume needs."""

    step: int = 0
    seconds: float = 0.0
    start_up_seconds: float = 0.0  # the part of `seconds` that the schedule doesn't span
    train_loss: float | None = None
    val_loss: float | None = None
    best_val_loss: float | None = None
    validations_since_best: int = 0
    lengthened_at: tuple[int, float] | None = None  # the step, and the rate that it had come to
    ended: Literal["finished", "patience"] | None = None


def position_of(extras: Extras) -> Position:
    return msgspec.convert(extras.values["position"], Position)


def run_of(model: SavedModel, extras: Extras) -> RunRecord:
    """In case run.json is lost. Its plan is the model's settings, which have no private options."""
    run = msgspec.convert(extras.values["run"], dict[str, object])
    plan = {name: value for name, value in model.settings.items() if name in TrainOptions.names()}
    return RunRecord.from_json(run | {"plan": plan | {"model": model.architecture.model}})


def by_step(folder: Path) -> dict[int, Path]:
    """Oldest first."""
    matches = ((_NAME.fullmatch(path.name), path) for path in folder.glob("*"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def save(
    folder: Path, model: SavedModel, tensors: dict[str, np.ndarray], at: Position, run: RunRecord
) -> Path:
    folder.mkdir(exist_ok=True)
    path = folder / f"step-{model.step:08d}.safetensors"
    private: dict[str, object] = {"plan": None, "name": "", "ancestors": []}
    values = {"position": dataclasses.asdict(at), "run": run.to_json() | private}
    write_model(path, model, Extras(tensors, dict(values)))
    # Old ones go last. Later ones are damaged, or we would have resumed from them.
    found = by_step(folder)
    kept = [step for step in found if step <= model.step][-KEPT:]
    for step in found.keys() - kept:
        with suppress(PermissionError):  # on Windows, while it is read; the next save removes it
            found[step].unlink()
    return path


def load_newest(folder: Path) -> tuple[SavedModel, Extras]:
    """The newest checkpoint that is whole."""
    damaged: list[Path] = []
    for path in reversed(by_step(folder).values()):
        try:
            loaded = read_model(path)
            position_of(loaded[1]), run_of(*loaded)
        except (DamagedFileError, *MALFORMED):
            damaged.append(path)
            continue
        for each in damaged:
            log.warning("%s is damaged; going on from the one before it, %s.", each, path.name)
        return loaded
    raise CharRNNError(
        f"There is no usable checkpoint in {folder}. To go on from the run's model instead, "
        f"use --init_from {folder.parent} without --resume."
    )
