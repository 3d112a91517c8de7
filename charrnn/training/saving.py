"""What of a run is kept in its folder, and when."""

import dataclasses
import logging
import secrets
import time
from pathlib import Path

import numpy as np

from charrnn.corpus.splitting import History
from charrnn.edits.network_file import with_digest
from charrnn.files import write_bytes
from charrnn.planning.plan import Plan, validation_hash
from charrnn.store import checkpoints
from charrnn.store.checkpoints import Position
from charrnn.store.model_file import DamagedFileError, read_model, write_model
from charrnn.store.run_folder import RunFolder
from charrnn.store.run_record import RunRecord, State
from charrnn.store.saved_model import SavedModel
from charrnn.store.split_file import write_split

log = logging.getLogger(__name__)


class RunSaver:
    """In a cluster every worker has one, and only the chief's writes."""

    def __init__(self, folder: RunFolder, plan: Plan, writes: bool) -> None:
        self.folder, self.writes, self._plan = folder, writes, plan
        self.record = plan.resumed.record if plan.resumed else _new_record(plan)
        self.record.options = plan.options.with_absolute_paths()
        self.best: SavedModel | None = None  # what the model file holds

    def start_afresh(self) -> None:
        if not self.writes:
            return
        if moved := self.folder.move_aside():
            log.info("The run that was in %s is now in %s.", self.folder.path, moved)
        plan = self._plan
        history = History.of(plan.corpus, plan.split, plan.ancestry.history)
        write_split(self.folder, plan.split, history)
        if plan.network.changed_source:
            self.folder.checkpoints.mkdir()
            write_bytes(self.folder.network_copy, plan.network.content)

    def take_over(self) -> None:
        """The model file may be newer than the checkpoint that a run resumes from."""
        try:
            if self.folder.model.exists():
                self.best = read_model(self.folder.model)[0].with_private(self._plan.options)
        except DamagedFileError:
            log.warning(
                "%s is damaged; the best model from here on replaces it.", self.folder.model
            )
        if self.best and self.writes and self._plan.options.data_version < 3:
            # An earlier release stored private options and the records' hashes in it.
            self.best = with_digest(self.best)
            write_model(self.folder.model, self.best)

    def keep_if_best(self, model: SavedModel, anyway: bool = False) -> None:
        """Make it the model file, unless that is known to be better."""
        to_beat = self.best.val_loss if self.best else None
        if anyway or to_beat is None or (model.val_loss is not None and model.val_loss <= to_beat):
            if self.writes:
                write_model(self.folder.model, model)
            self.best = model

    def checkpoint(self, model: SavedModel, tensors: dict[str, np.ndarray], at: Position) -> Path:
        if model.step:
            self.keep_if_best(model)  # which it is, if nothing has been validated
        if not self.writes:
            return self.folder.checkpoints
        path = checkpoints.save(self.folder.checkpoints, model, tensors, at, self.record)
        self.record.step, self.record.seconds = at.step, at.seconds
        self.mark("running")
        return path

    def mark(self, state: State, diverged: bool = False) -> None:
        self.record.state, self.record.diverged = state, diverged
        self.record.best_val_loss = self.best.val_loss if self.best else None
        if self.writes:
            self.folder.write_record(self.record)


def _new_record(plan: Plan) -> RunRecord:
    # The random part keeps runs that start in the same second apart in --log_dir.
    started = f"{time.strftime('%Y-%m-%d-%H-%M-%S')}-{secrets.token_hex(3)}"
    name = f"{Path(plan.options.save_dir).resolve().name[:150]}-{started}"
    return RunRecord(
        options=plan.options,
        data_sha256=plan.corpus.sha256,
        validation=validation_hash(plan.splits.val, plan.template.tokenizer),
        started=started,
        network=plan.network.digest,
        start=plan.template.origin,
        name=name,
        id=plan.template.run_id,
        ancestors=[_as_ancestor(run) for run in plan.ancestry.runs],
    )


def _as_ancestor(run: RunRecord) -> dict[str, object]:
    return dataclasses.replace(
        run, options=run.options.with_absolute_paths(), ancestors=[]
    ).to_json()
