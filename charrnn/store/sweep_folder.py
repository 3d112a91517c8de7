"""The folder of a sweep: a run's folder for each combination of values, and sweep.json."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from charrnn.cells import Cell
from charrnn.errors import CharRNNError
from charrnn.files import check_write, write_json
from charrnn.options.declaring import Setting
from charrnn.options.train import PLACES
from charrnn.store.model_file import FORMAT_VERSION, MALFORMED, require_known_version
from charrnn.store.run_folder import RunFolder
from charrnn.store.run_record import RunRecord


@dataclass
class SweepRecord:
    runs: dict[str, dict[str, Setting]]  # by its folder's name, each one's flags
    failed: dict[str, str] = field(default_factory=dict)  # and why
    # This file never names code to run. It has the user's cells as equations, by run.
    cells: dict[str, Cell] = field(default_factory=dict)
    network: str | None = None  # the digest of a changed network
    format_version: int = FORMAT_VERSION


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.record, self.report = path, path / "sweep.json", path / "report.html"

    def read(self) -> SweepRecord | None:
        if not self.record.exists():
            return None
        try:
            record = msgspec.convert(json.loads(self.record.read_bytes()), SweepRecord)
            if any(name != Path(name).name or name in ("", "..") for name in record.runs):
                raise ValueError("a run lies outside it")
            if names := PLACES.intersection(name for run in record.runs.values() for name in run):
                raise ValueError(f"a run sets {min(names)}")
        except MALFORMED as error:
            advice = "Delete it, and repeat the whole command with --resume."
            raise CharRNNError(f"{self.record} is damaged ({error}). {advice}") from error
        require_known_version(self.record, record.format_version)
        return record

    def check_writable(self) -> None:
        for path in self.record, self.report:
            check_write(path)

    def write(self, record: SweepRecord) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(self.record, dataclasses.asdict(record))

    def records(self) -> dict[Path, RunRecord]:
        """Of the runs that have begun."""
        paths = [self.path / name for name in (self.read() or SweepRecord({})).runs]
        return {path: record for path in paths if (record := RunFolder(path).read_record())}


def ranked(records: dict[Path, RunRecord]) -> list[Path]:
    """The best first, of those that were validated on the same text as the newest."""
    losses = {path: each.best_val_loss for path, each in records.items()}
    validated = {path: loss for path, loss in losses.items() if loss is not None}
    if not validated:
        return []
    standard = max((records[path] for path in validated), key=lambda each: each.started).validation
    comparable = (path for path in validated if records[path].validation == standard)
    return sorted(comparable, key=validated.__getitem__)
