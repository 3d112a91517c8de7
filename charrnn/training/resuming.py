"""--resume: the run in the folder goes on as if it had never stopped."""

from typing import Any

from charrnn.config import DataOptions, TrainOptions
from charrnn.data.cache import prepare
from charrnn.data.corpus import Corpus
from charrnn.data.progress import Progress
from charrnn.errors import CharRNNError
from charrnn.store.run_folder import RunRecord
from charrnn.training.plan import with_absolute_paths

# Where and on what a run goes on is not part of what it computes. The text goes by its hash.
MAY_CHANGE = {
    *("resume", "save_dir", "log_dir", "save_every", "save_minutes", "data", "data_dir"),
    *("device", "kernel", "threads", "precision"),
}


def resumed_options(given: dict[str, Any], record: RunRecord) -> dict[str, Any]:
    saved = TrainOptions.of(record.plan).pick(TrainOptions.names())
    conflicts = [
        f"--{name} {value} (the run has {'none' if saved[name] is None else saved[name]})"
        for name, value in with_absolute_paths(given).items()
        if name not in MAY_CHANGE and value != saved[name]
    ]
    if conflicts:
        raise CharRNNError(
            f"--resume goes on with the run's own settings, which rules out {', '.join(conflicts)}."
            "\nLeave that out, or use --init_from in place of --resume to start a new run."
        )
    if given.keys() & {"data", "data_dir"}:
        del saved["data"], saved["data_dir"]
    return {name: value for name, value in (saved | given).items() if value not in (None, ())}


def same_corpus(known: dict[str, Any], record: RunRecord, progress: Progress) -> Corpus:
    options = DataOptions.of({name: known.get(name) for name in DataOptions.names()})
    corpus = prepare(options, progress)
    if corpus.sha256 != record.data_sha256:
        raise CharRNNError(
            f"The data in {options.data_dir or options.data[0]} is not the text that this run was "
            "training on.\nName that text with --data, or use --init_from in place of --resume."
        )
    return corpus
