"""The runs in save folders, side by side."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path

from charrnn.api.keywords import PathName
from charrnn.errors import CharRNNError
from charrnn.options.declaring import Setting
from charrnn.options.train import STARTER
from charrnn.store.run_folder import RunFolder
from charrnn.store.run_record import RunRecord, State
from charrnn.store.sweep_folder import ranked
from charrnn.urls import redact

log = logging.getLogger(__name__)

_NOT_SETTINGS = {"save_dir", "log_dir", "resume", "data_dir", "network", "from_scratch"}


@dataclass(frozen=True)
class Run:
    path: str
    state: State
    step: int
    seconds: float
    best_val_loss: float | None
    test_loss: float | None
    validation: str | None  # a hash of that text
    comparable: bool  # by its loss, with the newest run that was validated
    settings: dict[str, Setting]  # those in which the runs differ
    start: str  # scratch, starter, model, or starter+model for a model that came from the starter
    diverged: bool
    rank: int | None  # by its loss, from 1, among those that are comparable

    def __lt__(self, other: "Run") -> bool:
        """So `sorted` puts the best first."""
        ours, its = ((run.rank or math.inf, run.best_val_loss or math.inf) for run in (self, other))
        return ours < its


def runs(*folders: PathName) -> list[Run]:
    """The runs in save folders, or in folders of them, each after those that it replaced."""
    paths = [Path(name).expanduser() for name in folders or ["save"]]
    return compare(dict(each for path in paths for each in _runs_in(path)))


def compare(found: dict[Path, RunRecord]) -> list[Run]:
    plans = list(map(_settings, found.values()))
    differing = [n for n in plans[0] if any(p[n] != plans[0][n] for p in plans)] if plans else []
    ranks = {path: rank for rank, path in enumerate(ranked(found), start=1)}
    standard = next((found[path].validation for path in ranks), None)
    return [
        Run(
            path=str(path),
            state=record.state,
            step=record.step,
            seconds=record.seconds,
            best_val_loss=record.best_val_loss,
            test_loss=record.test_loss,
            validation=record.validation,
            comparable=record.validation is not None and record.validation == standard,
            settings={name: plan[name] for name in differing},
            start=record.start,
            diverged=record.diverged,
            rank=ranks.get(path),
        )
        for (path, record), plan in zip(found.items(), plans, strict=True)
    ]


def _settings(record: RunRecord) -> dict[str, Setting]:
    options = record.options
    first, *others = (Path(redact(name)).name for name in options.sources)
    settings = options.pick(name for name in options.names() if name not in _NOT_SETTINGS)
    changes = {"network": record.network[:6] if record.network else None}
    data = f"{first}+{len(others)}" if others else first
    changes |= {"init_from": None} if options.init_from == STARTER else {}  # `start` says that
    for name in "val_data", "test_data":
        changes[name] = "+".join(Path(redact(each)).name for each in getattr(options, name)) or None
    return settings | changes | {"data": data, "sha256": record.data_sha256[:6]}


def _runs_in(path: Path) -> list[tuple[Path, RunRecord]]:
    """Oldest first."""
    found = []
    for top in map(RunFolder, [path, *sorted(each.parent for each in path.glob("*/run.json"))]):
        for folder in [*top.earlier_runs(), top]:
            try:
                record = folder.read_record()
            except CharRNNError as error:
                log.warning("%s", error)
                continue
            if record:
                if record.state == "running" and not folder.is_in_use():  # it was killed
                    record.state = "stopped"
                found.append((folder.path, record))
    return found
