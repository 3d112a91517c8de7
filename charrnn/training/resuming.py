"""--resume: the run in the folder goes on as if it had never stopped."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from charrnn.config import DataOptions, TrainOptions
from charrnn.data.cache import prepare
from charrnn.data.corpus import Corpus
from charrnn.data.progress import Progress
from charrnn.errors import CharRNNError
from charrnn.store import checkpoints
from charrnn.store.model_file import DamagedFileError
from charrnn.store.run_folder import RunFolder, RunRecord
from charrnn.training.paths import with_absolute_paths

log = logging.getLogger(__name__)

# Where and on what a run goes on is not part of what it computes. The text goes by its hash.
MAY_CHANGE = {
    *("resume", "save_dir", "log_dir", "save_every", "save_minutes", "data", "data_dir"),
    *("device", "kernel", "threads", "precision"),
}


def find_run(folder: RunFolder) -> RunRecord | None:
    with suppress(DamagedFileError):
        if (record := folder.read_record()) or not checkpoints.by_step(folder.checkpoints):
            return record
    model, extras = checkpoints.load_newest(folder.checkpoints)
    log.warning("%s is missing or damaged; taking the plan from a checkpoint.", folder.record)
    return RunRecord(**extras.values["run"] | {"plan": model.settings})


def resumed_options(given: dict[str, Any], record: RunRecord) -> dict[str, Any]:
    saved = TrainOptions.of(record.plan).pick(TrainOptions.names())
    conflicts = [
        f"--{name} {value} (the run has {'none' if saved[name] is None else saved[name]})"
        for name, value in with_absolute_paths(given).items()
        if name not in MAY_CHANGE and name in record.plan and value != saved[name]
    ]
    if conflicts:
        raise CharRNNError(
            f"--resume goes on with the run's own settings, which rules out {', '.join(conflicts)}."
            "\nLeave that out, or use --init_from in place of --resume to start a new run."
        )
    if given.keys() & {"data", "data_dir"}:
        del saved["data"], saved["data_dir"]
    elif not (saved["data"] or saved["data_dir"]):
        raise CharRNNError("The run doesn't say where its text is. Name that with --data.")
    del saved["save_dir"]  # the folder may have been moved, even to another computer
    if not Path(saved["log_dir"]).is_dir():
        del saved["log_dir"]
    return {name: value for name, value in (saved | given).items() if value not in (None, ())}


def same_corpus(known: dict[str, Any], record: RunRecord, progress: Progress) -> Corpus:
    options = DataOptions.among(known)
    corpus = prepare(options, progress)
    if corpus.sha256 != record.data_sha256:
        raise CharRNNError(
            f"The data in {options.data_dir or options.data[0]} is not the text that this run was "
            "training on.\nName that text with --data, or use --init_from in place of --resume."
        )
    return corpus
