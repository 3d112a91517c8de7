"""Listing the runs in save folders, comparing them and plotting their losses."""

import logging
from dataclasses import replace
from pathlib import Path

from charrnn.api.keywords import PathName
from charrnn.errors import CharRNNError
from charrnn.export.plot import write_plot
from charrnn.store.comparison import Run, compare
from charrnn.store.run_folder import RunFolder, RunRecord
from charrnn.store.sweep_folder import SweepFolder

log = logging.getLogger(__name__)


def runs(*folders: PathName, plot: PathName | None = None) -> list[Run]:
    """List the runs in save folders, or in folders of save folders, oldest first in each.

    No run has a rank if the comparison is unfair: if the runs had different starts, or different
    networks but the same trained weights, unless they belong to one sweep. `plot` names an SVG file
    for the loss curves.
    """
    if plot is not None and Path(plot).suffix.lower() != ".svg":
        raise CharRNNError(f"The plot is an SVG file, so its name must end in .svg, unlike {plot}.")
    paths = [Path(name).expanduser() for name in folders or ["save"]]
    records = dict(found for path in paths for found in _find_runs(path))
    result = compare(records)
    ranked_runs = [run for run in result if run.rank]
    starts = {run.start for run in ranked_runs}
    networks = {records[Path(run.path)].network for run in ranked_runs}
    is_unfair = len(starts) > 1 or (len(networks) > 1 and starts != {"scratch"})
    if is_unfair and not _in_one_sweep(ranked_runs):
        result = [replace(run, rank=None) for run in result]
    if plot is not None:
        for path in paths:
            if not any(found.is_relative_to(path) for found in records):
                raise CharRNNError(f"There is no run in {path}. Name a folder that has one.")
        write_plot(result, records, Path(plot).expanduser())
    return result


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
