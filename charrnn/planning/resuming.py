"""--resume: the run in the folder goes on as if it had never stopped."""

import dataclasses
import logging
from pathlib import Path

from charrnn.cells import Cell
from charrnn.corpus.cache import find_cached, prepare
from charrnn.corpus.corpus import Corpus
from charrnn.edits.network_file import NetworkFile, file_for
from charrnn.errors import CharRNNError
from charrnn.framework import BACKENDS, is_installed
from charrnn.options import RUN_LENGTHS, TrainOptions
from charrnn.options.train import STARTER
from charrnn.planning.extending import FOLLOW_THE_LENGTH, lengthened, new_length
from charrnn.planning.fine_tuning import same_cell, with_start_located
from charrnn.planning.held_out import Ancestry, split_of
from charrnn.planning.plan import Resumed, validation_hash
from charrnn.planning.request import Request
from charrnn.sources.progress import Progress
from charrnn.store import checkpoints, original
from charrnn.store.model_file import DamagedFileError
from charrnn.store.run_folder import RunFolder
from charrnn.store.run_record import RunRecord
from charrnn.store.saved_model import SavedModel
from charrnn.urls import is_url, redact

log = logging.getLogger(__name__)

# Where and on what a run goes on is not part of what it computes. The text goes by its hash, and
# the network by its source.
MAY_CHANGE = {
    *("resume", "save_dir", "log_dir", "save_every", "save_minutes", "data", "data_dir"),
    *("val_data", "test_data", "network", "backend", "device", "kernel", "threads", "precision"),
}


def find_run(flags: TrainOptions, folder: RunFolder) -> RunRecord | None:
    """None if there is nothing to resume, so that the run should start."""
    try:
        if record := folder.read_record():
            return record
        problem = f"{folder.record} is missing."
    except DamagedFileError as error:
        problem = f"{folder.record} is damaged ({error.__cause__})."
    if folder.record.exists() or checkpoints.by_step(folder.checkpoints):
        model, extras = checkpoints.load_newest(folder.checkpoints)
        log.warning("%s Taking the plan from a checkpoint.", problem)
        return checkpoints.run_of(model, extras)
    if flags.init_from is None and (folder.model.exists() or original.is_save_folder(folder.path)):
        raise CharRNNError(
            f"{folder.path} holds a model, but no run to resume. To train that model further, "
            f"use --init_from {folder.path} in place of --resume."
        )
    if not flags.names_text and flags.init_from in (None, STARTER):
        raise CharRNNError(
            f"There is no run to resume in {folder.path}. Check --save_dir, or name a text with "
            "--data to start one."
        )
    return None


def where_to_resume(flags: TrainOptions, saved: TrainOptions) -> TrainOptions:
    """As before, unless the flags say otherwise, or this computer lacks that back end."""
    backend = saved.backend if saved.backend in BACKENDS and is_installed(saved.backend) else "auto"
    return saved.replace(
        **{"backend": backend} | flags.pick(flags.given & {"backend", "device", "kernel"})
    )


def request_resume(
    flags: TrainOptions, cell: Cell | None, record: RunRecord, progress: Progress
) -> Request | None:
    """None if the run has finished."""
    folder, options = RunFolder(flags.save_dir), _resumed_options(flags, record.options)
    length = new_length(flags, options)
    if record.state == "finished" and not length:
        if flags.names_text:
            _same_corpus(options, record, progress)
        log.warning("The run in %s has finished. A greater --max_steps goes further.", folder.path)
        return None
    model, extras = checkpoints.load_newest(folder.checkpoints)
    model = model.with_private(options)
    may_change = MAY_CHANGE | ({*RUN_LENGTHS, *FOLLOW_THE_LENGTH} if length else set())
    for name, value in options.pick(model.settings.keys() & set(options.names())).items():
        if name not in may_change and model.settings[name] not in (value, "v1"):
            raise CharRNNError(
                f"{folder.record} has {name} {value}, but its checkpoints have "
                f"{model.settings[name]}.\nUndo that edit, or use --init_from in place of --resume."
            )
    network = _same_network(model, flags, folder)
    cell = same_cell(model, flags, cell, NetworkFile.find(flags.network))
    corpus = _same_corpus(options, record, progress)
    split = split_of(folder, dataclasses.replace(record, options=options), corpus)
    ancestry = Ancestry(runs=tuple(record.earlier()))
    request = Request(
        options, cell, network, corpus, split, model.tokenizer, model, ancestry=ancestry
    )
    found = validation_hash(request.splits.val, model.tokenizer)
    if options.data_version > 2 and found != record.validation:
        raise CharRNNError(
            f"The run's validation text can't be found again without {folder.split}. "
            "Restore that file, or use --init_from in place of --resume."
        )
    options = lengthened(request, record, flags, length) if length else options
    resumed = Resumed(dataclasses.replace(record, options=options), extras, bool(length))
    return dataclasses.replace(request, options=options, resumed=resumed)


def _resumed_options(flags: TrainOptions, saved: TrainOptions) -> TrainOptions:
    asked = flags if saved.init_from == STARTER else with_start_located(flags)
    asked = asked.with_absolute_paths().replace(model=flags.model.rpartition(":")[2])
    # A plan that came from a checkpoint has no private options, so the flags must supply them.
    lost = set() if saved.names_text else saved.private()
    fixed = flags.given - MAY_CHANGE - {*RUN_LENGTHS} - lost
    conflicts = [
        f"--{name} {getattr(asked, name)} (the run has {'none' if value is None else value})"
        for name, value in saved.pick(sorted(fixed)).items()
        if value != getattr(asked, name)
    ]
    if conflicts:
        raise CharRNNError(
            f"--resume goes on with the run's own settings, which rules out {', '.join(conflicts)}."
            "\nLeave that out, or use --init_from in place of --resume to start a new run."
        )
    if not (flags.names_text or saved.names_text):
        raise CharRNNError("The run doesn't say where its text is. Name that with --data.")
    # The folder may have been moved, even to another computer.
    anew = (flags.given & (MAY_CHANGE | saved.paths())) | {"save_dir", "network"}
    anew |= {"data", "data_dir"} if flags.names_text else set()
    anew |= set() if Path(saved.log_dir).is_dir() else {"log_dir"}
    anew |= (flags.given & lost) - {"model"}
    return saved.replace(**flags.pick(anew))


def _same_network(model: SavedModel, flags: TrainOptions, folder: RunFolder) -> NetworkFile:
    if model.changes:
        return file_for(model.changes.digest, flags.network, folder.path, folder.network_copy)
    network = NetworkFile.find(flags.network)
    if network.changed_source is None:
        return network
    if network.is_named:
        raise CharRNNError(
            f"This run has the standard network, and {network.path} defines another. Remove "
            "--network, or use --init_from in place of --resume."
        )
    log.warning("%s has changed, but this run goes on with the network that it has.", network.path)
    return NetworkFile()


def _same_corpus(options: TrainOptions, record: RunRecord, progress: Progress) -> Corpus:
    # The file at a URL may have changed since, and so may our readers since an earlier release.
    prefers_cache = options.data_version < 3 or any(map(is_url, options.sources))
    if prefers_cache and (cached := find_cached(options, record.data_sha256)):
        return cached
    corpus = prepare(options, progress)
    if corpus.sha256 != record.data_sha256:
        raise CharRNNError(
            f"The data in {redact(options.sources[0])} is not the text that this run was training "
            "on.\nName that text with --data and the same flags for reading it, or use --init_from "
            "in place of --resume."
        )
    return corpus
