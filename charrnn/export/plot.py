"""The figure of several runs' loss curves."""

import logging
import os
import re
from pathlib import Path

from charrnn.cells.builtin import BUILTIN
from charrnn.errors import CharRNNError
from charrnn.export.chart import NUM_STYLES, Curve, draw_figure, loss_points, run_style
from charrnn.files import replacing
from charrnn.options import TrainOptions
from charrnn.options.base import shared_values
from charrnn.store.comparison import Run
from charrnn.store.run_folder import RunFolder, RunRecord

log = logging.getLogger(__name__)

_START_NAMES = {"scratch": "from scratch", "starter": "pretrained"}


def write_plot(runs: list[Run], records: dict[Path, RunRecord], output: Path) -> None:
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
    chosen = set().union(*(records[Path(run.path)].chosen for run in runs))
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
        flags = [f"{k}={v}" for k, v in shared.items() if k in chosen and v is not None]
        details = [flag for flag in flags if flag.lower() not in re.split("[,/]", name)]
        if len({other.start for other in runs}) > 1:
            details.append(_START_NAMES.get(run.start, "fine-tuned"))
        if "network" in run.settings and records[Path(run.path)].network:
            details.append("edited network")
        if run.diverged:
            details.append("diverged")
        labels.append(f"{name} ({', '.join(details)})" if details else name)
    return labels
