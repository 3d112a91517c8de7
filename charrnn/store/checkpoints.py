"""Checkpoints: model files that also hold the optimizer, the carried state and the progress."""

import logging
import re
from contextlib import suppress
from pathlib import Path

from charrnn.errors import CharRNNError
from charrnn.store.model_file import DamagedFileError, Extras, SavedModel, read_model, write_model

log = logging.getLogger(__name__)

KEPT = 3
_NAME = re.compile(r"step-(\d+)\.safetensors")


def by_step(folder: Path) -> dict[int, Path]:
    """Oldest first."""
    matches = ((_NAME.fullmatch(path.name), path) for path in folder.glob("*"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def save(folder: Path, model: SavedModel, extras: Extras) -> Path:
    folder.mkdir(exist_ok=True)
    path = folder / f"step-{model.step:08d}.safetensors"
    write_model(path, model, extras)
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
        except DamagedFileError:
            damaged.append(path)
            continue
        for each in damaged:
            log.warning("%s is damaged; going on from the one before it, %s.", each, path.name)
        return loaded
    raise CharRNNError(
        f"There is no usable checkpoint in {folder}. To go on from the run's model instead, "
        f"use --init_from {folder.parent} without --resume."
    )
