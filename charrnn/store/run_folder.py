"""The folder of a run: its record, its lock, and the moving aside of the run before."""

import dataclasses
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from charrnn.errors import CharRNNError
from charrnn.files import remove_partial_files, write_json
from charrnn.store.model_file import FORMAT_VERSION, DamagedFileError, require_known_version


@dataclass
class RunRecord:
    """run.json"""

    plan: dict[str, Any]  # every option's value
    chosen: list[str]  # the options that came from the user and not from our defaults
    data_sha256: str
    validation: str | None  # a hash: runs that share it can be compared by their losses
    started: str  # the date, the time and a random part: its folder in --log_dir
    state: str = "running"  # or "stopped" or "finished"
    step: int = 0
    seconds: float = 0.0
    best_val_loss: float | None = None
    test_loss: float | None = None
    format_version: int = FORMAT_VERSION


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.model = self.path / "model.safetensors"
        self.record = self.path / "run.json"
        self.checkpoints = self.path / "checkpoints"
        self.metrics = self.path / "metrics.jsonl"
        self.samples = self.path / "samples.jsonl"
        self.report = self.path / "report.html"
        self.previous = self.path / "previous"
        self._lock = self.path / ".charrnn-run.lock"
        self._moving = self.previous / ".moving"

    def read_record(self) -> RunRecord | None:
        if not self.record.exists():
            return None
        try:
            values = json.loads(self.record.read_bytes())
            require_known_version(self.record, values["format_version"])
            return RunRecord(**values)
        except (ValueError, KeyError, TypeError) as error:
            message = f"{self.record} is damaged ({error}). --resume with --data restores it."
            raise DamagedFileError(message) from error

    def write_record(self, record: RunRecord) -> None:
        write_json(self.record, dataclasses.asdict(record))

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
            remove_partial_files(self.path)
            remove_partial_files(self.checkpoints)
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
        parts = self.record, self.checkpoints, self.metrics, self.samples, self.report, self.model
        present = [path for path in parts if path.exists()]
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
