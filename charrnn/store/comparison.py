"""The summaries of several runs: their ranks, and the settings in which they differ."""

import math
from dataclasses import dataclass
from pathlib import Path

from charrnn.model_card import pretrained_files
from charrnn.options.base import Setting
from charrnn.store.run_folder import RunRecord, State
from charrnn.store.sweep_folder import ranked
from charrnn.urls import redact

_NOT_COMPARED = {"save_dir", "log_dir", "resume", "data_dir", "network", "from_scratch"}


@dataclass(frozen=True)
class Run:
    """The summary of a run. `sorted` puts the run with the best validation loss first."""

    path: str
    state: State
    step: int
    seconds: float
    best_val_loss: float | None
    test_loss: float | None
    validation: str | None  # The hash of the validation text.
    comparable: bool  # Whether it has the same validation text as the newest validated run.
    settings: dict[str, Setting]  # The settings in which the runs differ.
    # "scratch", "starter" (the pretrained model), "model" (a saved model), or "starter+model"
    # (a saved model that was fine-tuned from the pretrained model).
    start: str
    diverged: bool
    rank: int | None  # The best comparable run has rank 1. See `runs` for when none is ranked.

    def __lt__(self, other: "Run") -> bool:
        return self._sort_key() < other._sort_key()

    def _sort_key(self) -> tuple[float, bool, float]:
        if self.best_val_loss is None:
            return math.inf, True, math.inf
        return self.rank or math.inf, not self.comparable, self.best_val_loss


def compare(records: dict[Path, RunRecord]) -> list[Run]:
    """Summarize the runs, and rank those that are comparable, whatever their starts were."""
    settings = {path: _settings(record) for path, record in records.items()}
    first = next(iter(settings.values()), {})
    differing = [name for name in first if any(s[name] != first[name] for s in settings.values())]
    ranks = {path: rank for rank, path in enumerate(ranked(records), start=1)}
    reference = next((records[path].validation for path in ranks), None)
    return [
        Run(
            path=str(path),
            state=record.state,
            step=record.step,
            seconds=record.seconds,
            best_val_loss=record.best_val_loss,
            test_loss=record.test_loss,
            validation=record.validation,
            comparable=record.validation is not None and record.validation == reference,
            settings={name: settings[path][name] for name in differing},
            start=record.start,
            diverged=record.diverged,
            rank=ranks.get(path),
        )
        for path, record in records.items()
    ]


def _settings(record: RunRecord) -> dict[str, Setting]:
    """Return a run's settings, with short forms for paths and hashes."""
    options = record.config
    settings = options.pick(name for name in options.names() if name not in _NOT_COMPARED)
    network = [_file_name(options.network or ""), (record.network or "")[:6]]
    settings["network"] = ":".join(filter(None, network)) or None
    settings["equations"] = record.equations and record.equations[:6]
    if options.init_from in pretrained_files():  # `Run.start` already says this.
        settings["init_from"] = None
    for name in "val_data", "test_data":
        settings[name] = "+".join(map(_file_name, getattr(options, name))) or None
    first, *others = map(_file_name, options.sources)
    settings["data"] = f"{first}+{len(others)}" if others else first
    settings["sha256"] = record.data_sha256[:6]
    return settings


def _file_name(source: str) -> str:
    return Path(redact(source)).name
