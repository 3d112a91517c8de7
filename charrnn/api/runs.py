"""Listing the runs in save folders, comparing them and plotting their losses."""

import logging
import math
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from charrnn.api.keywords import PathName
from charrnn.cells.builtin import BUILTIN
from charrnn.errors import CharRNNError
from charrnn.files import replacing
from charrnn.model_card import pretrained_files
from charrnn.options import TrainOptions
from charrnn.options.base import Setting, shared_values
from charrnn.store.run_folder import RunFolder, RunRecord, State
from charrnn.store.sweep_folder import SweepFolder, ranked
from charrnn.urls import redact

log = logging.getLogger(__name__)

_NOT_COMPARED = {"save_dir", "log_dir", "resume", "data_dir", "network", "from_scratch"}
_START_NAMES = {"scratch": "from scratch", "starter": "pretrained"}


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


def runs(*folders: PathName, plot: PathName | None = None) -> list[Run]:
    """List the runs in save folders, or in folders of save folders, oldest first in each.

    No run has a rank if the comparable runs had different starts, such as the pretrained model and
    random weights, unless they belong to one sweep. `plot` names an SVG file for the loss curves.
    """
    if plot is not None and Path(plot).suffix.lower() != ".svg":
        raise CharRNNError(f"The plot is an SVG file, so its name must end in .svg, unlike {plot}.")
    paths = [Path(name).expanduser() for name in folders or ["save"]]
    records = dict(found for path in paths for found in _find_runs(path))
    result = compare(records)
    ranked_runs = [run for run in result if run.rank]
    if len({run.start for run in ranked_runs}) > 1 and not _in_one_sweep(ranked_runs):
        result = [replace(run, rank=None) for run in result]
    if plot is not None:
        for path in paths:
            if not any(found.is_relative_to(path) for found in records):
                raise CharRNNError(f"There is no run in {path}. Name a folder that has one.")
        _write_plot(result, records, Path(plot).expanduser())
    return result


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
    settings["network"] = record.network[:6] if record.network else None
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


def _find_runs(path: Path) -> list[tuple[Path, RunRecord]]:
    found = []
    subfolders = sorted(file.parent for file in path.glob("*/run.json"))
    for save_dir in map(RunFolder, [path, *subfolders]):
        for folder in [*save_dir.earlier_runs(), save_dir]:
            try:
                record = folder.read_record()
            except CharRNNError as error:
                log.warning("%s", error)
                continue
            if record:
                if record.state == "running" and not folder.is_in_use():  # It was killed.
                    record.state = "stopped"
                found.append((folder.path, record))
    return found


def _in_one_sweep(runs: list[Run]) -> bool:
    parents = {Path(run.path).resolve().parent for run in runs}
    return len(parents) == 1 and SweepFolder(parents.pop()).record.exists()


def _write_plot(runs: list[Run], records: dict[Path, RunRecord], output: Path) -> None:
    from charrnn.export.chart import NUM_STYLES, Curve, draw_figure, loss_points, run_style

    metrics = {run.path: RunFolder(run.path).metrics.read() for run in runs}
    val = {path: loss_points(rows, "val_loss") for path, rows in metrics.items()}
    train = {path: loss_points(rows, "train_loss") for path, rows in metrics.items()}
    drawn = [run for run in runs if val[run.path] or train[run.path]]
    if not drawn:
        raise CharRNNError(
            "There is no curve to plot, because no run has a loss in its metrics.jsonl. "
            "Train for more steps."
        )
    if len(drawn) > NUM_STYLES:
        raise CharRNNError(
            f"A plot can show {NUM_STYLES} runs, and there are {len(drawn):,}. Name fewer folders."
        )
    for run in runs:
        if run not in drawn:
            log.warning("%s is not in the plot, because its metrics.jsonl has no loss.", run.path)

    val_curves, train_curves, legend, note = [], [], [], ""
    for index, (run, label) in enumerate(zip(drawn, _plot_labels(drawn, records), strict=True)):
        color, marker = run_style(index)
        if not val[run.path]:
            label += ", not validated"
        elif not run.comparable and len(drawn) > 1:
            label += " *"
            note = "* Validated on different text, so its loss is not comparable."
        val_curves.append(Curve(val[run.path], color, marker, label))
        train_curves.append(Curve(train[run.path], color, label=label, is_light=True))
        legend.append(val_curves[-1] if val[run.path] else train_curves[-1])
    figure = draw_figure([*val_curves, *train_curves], legend, note)
    with replacing(output, named=True) as file:
        file.write(figure)


def _plot_labels(runs: list[Run], records: dict[Path, RunRecord]) -> list[str]:
    """Label each run with its folder, and with the flags that the user varied.

    A figure gets published, so it has neither the folders' common parent nor a private setting.
    """
    paths = [Path(run.path).resolve() for run in runs]
    given = set().union(*(records[Path(run.path)].config.given for run in runs))
    try:
        parent = os.path.commonpath([path.parent for path in paths])
        names = [path.relative_to(parent).as_posix() for path in paths]
    except ValueError:  # On Windows, the folders can be on different drives.
        names = [run.path for run in runs]
    labels = []
    for run, name in zip(runs, names, strict=True):
        shared = shared_values(TrainOptions, run.settings)
        if run.settings.get("model") in BUILTIN:
            shared["model"] = run.settings["model"]
        flags = [f"{k}={v}" for k, v in shared.items() if k in given and v is not None]
        details = [flag for flag in flags if flag.lower() not in re.split("[,/]", name)]
        if len({other.start for other in runs}) > 1:
            details.append(_START_NAMES.get(run.start, "fine-tuned"))
        if run.settings.get("network"):
            details.append("edited network")
        if run.diverged:
            details.append("diverged")
        labels.append(f"{name} ({', '.join(details)})" if details else name)
    return labels
