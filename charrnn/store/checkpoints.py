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
from charrnn.store.model_file import (
    MALFORMED,
    DamagedFileError,
    Extras,
    SavedModel,
    read_model,
    write_model,
)
from charrnn.store.run_folder import RunRecord

log = logging.getLogger(__name__)

MAX_KEPT = 3
_NAME = re.compile(r"step-(\d+)\.safetensors")


@dataclass
class TrainState:
    """How far a run has come. With the trainer's tensors, this is all that a resume needs."""

    step: int = 0
    seconds: float = 0.0
    start_up_seconds: float = 0.0  # The schedule doesn't span this part of `seconds`.
    train_loss: float | None = None
    val_loss: float | None = None
    best_val_loss: float | None = None
    validations_since_best: int = 0
    lengthened_at: tuple[int, float] | None = None  # the step and its learning rate
    ended: Literal["finished", "patience"] | None = None
    batch_checksum: int | None = None  # The last batch shows whether TextLoader is repeatable.


def state_of(extras: Extras) -> TrainState:
    return msgspec.convert(extras.values["position"], TrainState)


def run_of(model: SavedModel, extras: Extras) -> RunRecord:
    """Rebuild a lost run.json from the model's settings, which have no private options."""
    run = msgspec.convert(extras.values["run"], dict[str, object])
    plan = {name: value for name, value in model.settings.items() if name in TrainOptions.names()}
    return RunRecord.from_json(run | {"plan": plan | {"model": model.architecture.model}})


def by_step(folder: Path) -> dict[int, Path]:
    """The oldest comes first."""
    matches = ((_NAME.fullmatch(path.name), path) for path in folder.glob("*"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def save(
    folder: Path,
    model: SavedModel,
    tensors: dict[str, np.ndarray],
    state: TrainState,
    run: RunRecord,
) -> Path:
    folder.mkdir(exist_ok=True)
    path = folder / f"step-{model.step:08d}.safetensors"
    private: dict[str, object] = {"plan": None, "name": "", "ancestors": []}
    values = {"position": dataclasses.asdict(state), "run": run.to_json() | private}
    write_model(path, model, Extras(tensors, dict(values)))
    # Old ones are deleted only now. Any later ones are damaged, or we would have resumed from them.
    found = by_step(folder)
    kept = [step for step in found if step <= model.step][-MAX_KEPT:]
    for step in found.keys() - kept:
        with suppress(PermissionError):  # Windows refuses while it is read, so we try next time.
            found[step].unlink()
    return path


def load_newest(folder: Path) -> tuple[SavedModel, Extras]:
    """Load the newest checkpoint that is not damaged."""
    damaged: list[Path] = []
    for path in reversed(by_step(folder).values()):
        try:
            loaded = read_model(path)
            state_of(loaded[1]), run_of(*loaded)
        except (DamagedFileError, *MALFORMED):
            damaged.append(path)
            continue
        for newer in damaged:
            log.warning("%s is damaged, so the run resumes from %s.", newer, path.name)
        return loaded
    raise CharRNNError(
        f"There is no usable checkpoint in {folder}. To train the run's model instead, "
        f"use --init_from {folder.parent} without --resume."
    )
