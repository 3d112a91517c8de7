"""Writing a run down: its model, checkpoints and record, its two logs, and TensorBoard's events."""

import dataclasses
import json
import logging
import math
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from charrnn.cells.builtin import BUILTIN
from charrnn.data.splits import History
from charrnn.events import Event, Sampled, Started, Stepped
from charrnn.files import write_bytes
from charrnn.store import checkpoints
from charrnn.store.checkpoints import TrainState
from charrnn.store.model_file import DamagedFileError, SavedModel, read_model, write_model
from charrnn.store.run_folder import RunFolder, RunRecord, State
from charrnn.training.inputs import RunInputs

log = logging.getLogger(__name__)

_CURVES = {"train_loss", "val_loss", "learning_rate", "gradient_norm", "chars_per_second"}


class RunWriter:
    """Keeps a run's folder up to date. In a cluster, only the chief's `writes`."""

    def __init__(self, inputs: RunInputs, writes: bool) -> None:
        self._inputs, self._writes = inputs, writes
        self.folder = RunFolder(inputs.config.save_dir)
        self.record = inputs.checkpoint.record if inputs.checkpoint else _new_record(inputs)
        self.record.config = inputs.config.with_absolute_paths()
        self.best: SavedModel | None = None  # This is what the model file holds.

    def start_afresh(self) -> None:
        if not self._writes:
            return
        inputs, folder = self._inputs, self.folder
        if moved := folder.move_aside():
            log.info("The run that was in %s is now in %s.", folder.path, moved)
        folder.write_split(inputs.split, History.of(inputs.corpus, inputs.split, inputs.history))
        self.keep_texts()
        if inputs.edited_network:
            folder.checkpoints.mkdir()
            write_bytes(folder.network_copy, inputs.edited_network.content)

    def keep_texts(self) -> None:
        if self._writes:
            self.folder.keep_texts([self._inputs.corpus, *self._inputs.earlier_texts])

    def load_best(self) -> None:
        """The model file may be newer than the checkpoint that a run resumes from."""
        path, config = self.folder.model, self._inputs.config
        try:
            self.best = read_model(path)[0].with_private(config) if path.exists() else None
        except DamagedFileError:
            log.warning("%s is damaged; the best model from here on replaces it.", path)
        if self.best and self._writes and not self.record.id:
            write_model(path, self.best)  # This drops the private parts that older formats stored.

    def keep_if_best(self, model: SavedModel, anyway: bool = False) -> bool:
        """Make it the model file, unless that is known to be better. Return whether it now is."""
        to_beat = self.best.val_loss if self.best else None
        if anyway or to_beat is None or (model.val_loss is not None and model.val_loss <= to_beat):
            if self._writes:
                write_model(self.folder.model, model)
            self.best = model
        return self.best is model

    def checkpoint(
        self, model: SavedModel, tensors: dict[str, np.ndarray], state: TrainState
    ) -> Path:
        if model.step:
            self.keep_if_best(model)  # It is the best if nothing has been validated.
        if not self._writes:
            return self.folder.checkpoints
        path = checkpoints.save(self.folder.checkpoints, model, tensors, state, self.record)
        self.record.step, self.record.seconds = state.step, state.seconds
        self.mark("running")
        return path

    def mark(self, state: State, diverged: bool = False) -> None:
        self.record.state, self.record.diverged = state, diverged
        self.record.best_val_loss = self.best.val_loss if self.best else None
        if self._writes:
            self.folder.write_record(self.record)


def _new_record(inputs: RunInputs) -> RunRecord:
    # The random part keeps runs that start in the same second apart in --log_dir.
    started = f"{time.strftime('%Y-%m-%d-%H-%M-%S')}-{secrets.token_hex(3)}"
    ancestors = [
        dataclasses.replace(run, config=run.config.with_absolute_paths(), ancestors=[])
        for run in inputs.ancestors
    ]
    cell, is_changed = inputs.architecture.cell, inputs.network_probe is not None
    return RunRecord(
        config=inputs.config,
        chosen=inputs.chosen,
        data_sha256=inputs.corpus.sha256,
        validation=inputs.validation_hash(),
        started=started,
        network=inputs.network.digest if inputs.network and is_changed else None,
        network_probe=inputs.network_probe,
        equations=None if cell.standard or cell == BUILTIN.get(cell.name) else cell.digest,
        start=inputs.origin,
        name=f"{Path(inputs.config.save_dir).resolve().name[:150]}-{started}",
        id=secrets.token_hex(8),
        ancestors=[run.to_json() for run in ancestors],
    )


class FolderLogs:
    """A callback that appends to metrics.jsonl and samples.jsonl."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def __call__(self, event: Event) -> None:
        match event:
            case Started():
                self._folder.metrics.rewind(event.step)
                self._folder.samples.rewind(event.step)
            case Stepped():
                self._folder.metrics.append(_measured(event))
            case Sampled():
                self._folder.samples.append(_measured(event) | {"redacted": True})


class TensorBoardLog:
    """A callback for TensorBoard. If its file can't be written, training continues without it."""

    def __init__(self) -> None:
        self._writer: RecordWriter | None = None

    def __call__(self, event: Event) -> None:
        try:
            match event:
                case Started():
                    self._open(Path(event.options.log_dir, event.name))
                    settings = json.dumps(event.options.shared(), indent=1)
                    self._write(event.step, _as_text("settings", settings))
                case Stepped():
                    metrics = _measured(event)
                    names = sorted(metrics.keys() & _CURVES)
                    self._write(event.step, *(scalar_pb(name, metrics[name]) for name in names))
                case Sampled():
                    self._write(event.step, _as_text("sample", event.text))
        except OSError as error:
            log.warning("TensorBoard's log ends here: %s.", error.strerror)
            self.close()

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            with suppress(OSError):
                writer.close()

    def _open(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        name = f"events.out.tfevents.{time.time():.6f}.charrnn"
        self._writer = RecordWriter((folder / name).open("xb"))
        version = event_pb2.Event(wall_time=time.time(), file_version="brain.Event:2")
        self._writer.write(version.SerializeToString())

    def _write(self, step: int, *summaries: summary_pb2.Summary) -> None:
        if self._writer:
            event = event_pb2.Event(wall_time=time.time(), step=step)
            event.summary.value.extend(value for summary in summaries for value in summary.value)
            self._writer.write(event.SerializeToString())
            self._writer.flush()


def _as_text(name: str, text: str) -> summary_pb2.Summary:
    """TensorBoard reads Markdown, in which an indented block stays text."""
    return text_pb(name, re.sub(r"(^|\r\n?|\n)", r"\1    ", text))


def _measured(event: Event) -> dict[str, object]:
    return {name: value for name, value in vars(event).items() if value not in (None, math.inf)}
