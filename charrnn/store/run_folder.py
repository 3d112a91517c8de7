"""The folder of a run: its record, its lock, and the moving aside of the run before."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from charrnn.errors import CharRNNError
from charrnn.files import check_write, remove_partial_files, write_json
from charrnn.store.logs import Log, Metrics, Preview
from charrnn.store.model_file import MALFORMED, MODEL_NAME, DamagedFileError, require_known_version
from charrnn.store.run_record import RunRecord
from charrnn.store.saved_model import SavedModel

log = logging.getLogger(__name__)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.model = self.path / MODEL_NAME
        self.record = self.path / "run.json"
        self.checkpoints = self.path / "checkpoints"
        self.network_copy = self.checkpoints / "model.py"  # where it can't replace the user's own
        self.metrics = Log(self.path / "metrics.jsonl", Metrics)
        self.samples = Log(self.path / "samples.jsonl", Preview)
        self.report = self.path / "report.html"
        self.split = self.path / ".charrnn-split.npz"
        self.previous = self.path / "previous"
        self._lock = self.path / ".charrnn-run.lock"
        self._moving = self.previous / ".moving"
        logs = self.metrics.path, self.samples.path
        self._parts = self.record, self.checkpoints, *logs, self.report, self.model, self.split

    @classmethod
    def around(cls, model: Path) -> "RunFolder":
        """For a folder, or any model file in it."""
        folder = model if model.is_dir() else model.parent
        return cls(folder.parent if folder.name == "checkpoints" else folder)

    def read_record(self) -> RunRecord | None:
        if not self.record.exists():
            return None
        try:
            values = json.loads(self.record.read_bytes())
            require_known_version(self.record, values["format_version"])
            record = RunRecord.from_json(values)
            if not record.options.names_text:
                raise ValueError("its plan names no text")
            return record
        except MALFORMED as error:
            message = f"{self.record} is damaged ({error}). --resume with --data restores it."
            raise DamagedFileError(message) from error

    def record_of(self, model: SavedModel, *, warns: bool = False) -> RunRecord | None:
        """The folder's record, if this run made the model. Model files get copied around."""
        try:
            record = self.read_record()
        except (CharRNNError, OSError) as error:  # The model itself is still usable.
            if warns:
                log.warning("%s", error)
            return None
        if not record or record.id != model.run_id:
            return None
        if record.id:
            return record
        # Before version 3 a run had no id, but a validation loss is as good as one.
        if model.val_loss not in (None, record.best_val_loss) and not any(
            row.get("val_loss") == model.val_loss for row in self.metrics.read()
        ):
            return None
        return record if record.options.seed == model.settings.get("seed") else None

    def check_writable(self) -> None:
        """A run replaces or moves these files, so none of them may be the user's own."""
        for path in self._parts:
            check_write(path)

    def write_record(self, record: RunRecord) -> None:
        write_json(self.record, record.to_json())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer. The system releases the lock if the process dies."""
        from filelock import FileLock, Timeout  # slow to import, and sampling doesn't need it

        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._lock).acquire(blocking=False)
        except Timeout as error:
            message = f"Another run is training in {self.path}. Give this one its own --save_dir."
            raise CharRNNError(message) from error
        with lock:
            remove_partial_files(*self._parts, self.checkpoints / "*")
            if self._moving.exists():  # a kill cut the last move short
                self.move_aside()
            yield

    def is_in_use(self) -> bool:
        from filelock import FileLock, Timeout

        try:
            with FileLock(self._lock, blocking=False) if self._lock.exists() else nullcontext():
                return False
        except OSError as error:
            return isinstance(error, Timeout)

    def move_aside(self) -> Path | None:
        """Move the run that is here to previous/<time>/, and leave all other files alone."""
        present = [path for path in self._parts if path.exists()]
        if not present and not self._moving.exists():
            return None
        self._moving.mkdir(parents=True, exist_ok=True)
        for path in present:
            path.rename(self._moving / path.name)
        name = time.strftime("%Y-%m-%d-%H-%M-%S")
        taken = len(list(self.previous.glob(f"{name}*")))
        return self._moving.rename(self.previous / (f"{name}-{taken + 1}" if taken else name))

    def earlier_runs(self) -> list["RunFolder"]:
        return [RunFolder(path.parent) for path in sorted(self.previous.glob("[!.]*/run.json"))]
