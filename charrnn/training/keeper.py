"""What of a run is kept in its folder, and when."""

import dataclasses
import logging
from pathlib import Path

from charrnn.store import checkpoints
from charrnn.store.model_file import DamagedFileError, Extras, SavedModel, read_model, write_model
from charrnn.store.run_folder import RunFolder, RunRecord

log = logging.getLogger(__name__)


class Keeper:
    """In a cluster every worker has one, and only the chief's writes."""

    def __init__(
        self, folder: RunFolder, record: RunRecord, template: SavedModel, writes: bool
    ) -> None:
        self.folder, self.record, self.writes = folder, record, writes
        self.template = template  # all of a model but its weights
        self.best: SavedModel | None = None  # what the model file holds

    def recall_best(self) -> None:
        """The model file may be newer than the checkpoint that a run resumes from."""
        try:
            self.best = read_model(self.folder.model)[0] if self.folder.model.exists() else None
        except DamagedFileError:
            log.warning(
                "%s is damaged; the best model from here on replaces it.", self.folder.model
            )

    def offer(self, model: SavedModel) -> None:
        """Make it the model file, unless that is known to be better."""
        to_beat = self.best.val_loss if self.best else None
        if to_beat is None or (model.val_loss is not None and model.val_loss <= to_beat):
            if self.writes:
                write_model(self.folder.model, model)
            self.best = model

    def checkpoint(self, model: SavedModel, extras: Extras) -> Path:
        if model.step:
            self.offer(model)  # taken if nothing has been validated
        if not self.writes:
            return self.folder.checkpoints
        # In case run.json is lost. The plan is the model's settings, and paths are left out.
        extras.values["run"] = dataclasses.asdict(self.record) | {"plan": None}
        path = checkpoints.save(self.folder.checkpoints, model, extras)
        self.record.step, self.record.seconds = model.step, extras.values["position"]["seconds"]
        self.mark("running")
        return path

    def mark(self, state: str) -> None:
        self.record.state = state
        self.record.best_val_loss = self.best.val_loss if self.best else None
        if self.writes:
            self.folder.write_record(self.record)
