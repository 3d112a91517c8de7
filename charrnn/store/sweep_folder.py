"""The folder of a sweep: a run's folder for each combination of values, and sweep.json."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from charrnn.cells import Cell
from charrnn.errors import CharRNNError
from charrnn.files import check_write, write_json
from charrnn.options import TrainOptions
from charrnn.options.base import Setting
from charrnn.store.model_file import FORMAT_VERSION, MALFORMED, require_known_version
from charrnn.store.run_folder import RunFolder, RunRecord


@dataclass
class SweepRecord:
    """Its dictionaries are keyed by the name of a run's folder. It never names code to run."""

    runs: dict[str, dict[str, Setting]]  # the flags
    failed: dict[str, str] = field(default_factory=dict)  # the error message
    cells: dict[str, Cell] = field(default_factory=dict)  # the equations of a user's cell
    networks: dict[str, str] = field(default_factory=dict)  # the hash of an edited model.py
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
            flags = {name for run in record.runs.values() for name in run}
            if names := flags & {"network", *TrainOptions.names("whole_sweep")}:
                raise ValueError(f"a run sets {min(names)}")
        except MALFORMED as error:
            advice = "Delete it, and repeat the whole command with --resume."
            raise CharRNNError(f"{self.record} is damaged ({error}). {advice}") from error
        require_known_version(self.record, record.format_version)
        for own in record.runs.values() if record.format_version < 4 else ():
            # Then, any cell or size meant random weights.
            if "init_from" not in own and not own.keys().isdisjoint(
                TrainOptions.names("architecture")
            ):
                own["from_scratch"] = True
        return record

    def check_writable(self) -> None:
        for path in self.record, self.report:
            check_write(path)

    def write(self, record: SweepRecord) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(self.record, dataclasses.asdict(record))

    def records(self) -> dict[Path, RunRecord]:
        """The records of the runs that have started."""
        paths = [self.path / name for name in (self.read() or SweepRecord({})).runs]
        return {path: record for path in paths if (record := RunFolder(path).read_record())}


def ranked(records: dict[Path, RunRecord]) -> list[Path]:
    """Rank the runs that were validated on the same text as the newest, the best first."""
    losses = {path: record.best_val_loss for path, record in records.items()}
    validated = {path: loss for path, loss in losses.items() if loss is not None}
    if not validated:
        return []
    newest = max((records[path] for path in validated), key=lambda record: record.started)
    comparable = (path for path in validated if records[path].validation == newest.validation)
    return sorted(comparable, key=validated.__getitem__)
