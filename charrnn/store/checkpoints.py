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

from charrnn.arrays import Weights
from charrnn.errors import CharRNNError
from charrnn.options import TrainOptions
from charrnn.store.model_file import (
    MALFORMED,
    Count,
    DamagedFileError,
    Extras,
    Finite,
    SavedModel,
    read_model,
    require_finite_floats,
    require_shapes,
    write_model,
)
from charrnn.store.run_folder import RunRecord

log = logging.getLogger(__name__)

MAX_KEPT = 3
PRETRAINED = "pretrained."  # This prefix marks the weights that a fine-tuning run started from.
_NAME = re.compile(r"step-(\d+)\.safetensors")


@dataclass
class TrainState:
    """How far a run has come. With the trainer's tensors, this is all that a resume needs."""

    step: Count = 0
    seconds: Finite = 0.0
    start_up_seconds: Finite = 0.0  # The schedule doesn't span this part of `seconds`.
    train_loss: Finite | None = None
    val_loss: Finite | None = None
    best_val_loss: Finite | None = None
    validations_since_best: Count = 0
    lengthened_at: tuple[Count, Finite] | None = None  # the step and its learning rate
    ended: Literal["finished", "patience"] | None = None
    batch_checksum: int | None = None  # The last batch shows whether TextLoader is repeatable.
    best_is_blend: bool = False
    has_optimizer: bool = True  # Without its tensors, a resumed run starts with a new optimizer.


def state_of(extras: Extras) -> TrainState:
    return msgspec.convert(extras.values["position"], TrainState)


def pretrained_of(extras: Extras) -> Weights:
    names = (name for name in extras.tensors if name.startswith(PRETRAINED))
    return {name.removeprefix(PRETRAINED): extras.tensors[name] for name in names}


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
    count = 1 if state.ended and not run.config.keeps_checkpoints else MAX_KEPT
    kept = [step for step in found if step <= model.step][-count:]
    for step in found.keys() - kept:
        with suppress(PermissionError):  # Windows refuses while it is read, so we try next time.
            found[step].unlink()
    return path


def load_newest(folder: Path) -> tuple[SavedModel, Extras]:
    """Load the newest checkpoint that is not damaged."""
    problems: list[str] = []
    for path in reversed(by_step(folder).values()):
        try:
            loaded = read_model(path)
            _check(*loaded)
        except (DamagedFileError, *MALFORMED) as error:
            problems.append(f"{path} is damaged ({error.__cause__ or error})")
            continue
        for problem in problems:
            log.warning("%s, so the run resumes from %s.", problem, path.name)
        return loaded
    cause = f": {problems[0]}" if problems else ""
    raise CharRNNError(
        f"There is no usable checkpoint in {folder}{cause}.\nTo train the run's model instead, "
        f"use --init_from {folder.parent} without --resume."
    )


def _check(model: SavedModel, extras: Extras) -> None:
    """Only its trainer knows the tensors of a changed network, so that checks them again."""
    run = run_of(model, extras)
    if state_of(extras).step != model.step:
        raise ValueError("it has two different steps")
    shapes: dict[str, tuple[int, ...]] = {"optimizer.iterations": (), "loss_scale": ()}
    if not run.network:
        shapes["state"] = model.architecture.state_shape(run.config.batch_size)
        shapes |= {f"optimizer.{name}.momentum": w.shape for name, w in model.weights.items()}
    if pretrained_of(extras):
        shapes |= {PRETRAINED + name: w.shape for name, w in model.weights.items()}
    if not state_of(extras).has_optimizer:
        shapes = {name: shapes[name] for name in shapes if not name.startswith("optimizer.")}
    require_shapes(extras.tensors, shapes)
    for name, tensor in extras.tensors.items():
        if not name.startswith(("generator.", "optimizer.iterations")):
            require_finite_floats(name, tensor)
        if (
            name.endswith(("velocity", "update_norm", "iterations", "loss_scale"))
            and not (tensor >= 0).all()
        ):
            raise ValueError(f"the tensor {name} is negative")
