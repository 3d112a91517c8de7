"""--resume: the run in the folder continues as if it had never stopped, or for longer."""

import dataclasses
import logging
from pathlib import Path

from charrnn.data.cache import find_cached
from charrnn.data.corpus import Corpus
from charrnn.data.loader import count_batches
from charrnn.data.words import splits_for
from charrnn.errors import CharRNNError
from charrnn.framework import BACKENDS, is_installed
from charrnn.model_card import FineTuningRecipe, pretrained_files
from charrnn.options import RUN_LENGTHS, RunConfig, TrainOptions
from charrnn.options.train import PRETRAINED
from charrnn.project import SourceFile, find_cell, wrong_network
from charrnn.store import checkpoints, tf1
from charrnn.store.model_file import DamagedFileError, SavedModel
from charrnn.store.run_folder import RunFolder, RunRecord
from charrnn.training import pretrained
from charrnn.training.config import check_fits
from charrnn.training.defaults import Facts, derive_defaults
from charrnn.training.fine_tuning import (
    cell_in,
    is_same_cell,
    parent_name,
    require_same_cell,
    split_of,
)
from charrnn.training.inputs import Checkpoint, Environment, RunInputs, probe_if_changed
from charrnn.urls import is_url, redact

log = logging.getLogger(__name__)

_FREE = TrainOptions.names_where(on_resume="free")
_USE_INIT_FROM = "use --init_from in place of --resume"


class AlreadyFinishedError(Exception):
    """The run has nothing left to do."""


def find_run(given: TrainOptions, folder: RunFolder) -> RunRecord | None:
    """Return None if there is nothing to resume, so that the run should start."""
    try:
        if record := folder.read_record():
            return record
        problem = f"{folder.record} is missing."
    except DamagedFileError as error:
        problem = f"{folder.record} is damaged ({error.__cause__})."
    if folder.record.exists() or checkpoints.by_step(folder.checkpoints):
        model, extras = checkpoints.load_newest(folder.checkpoints)
        log.warning("%s The configuration is taken from a checkpoint.", problem)
        return checkpoints.run_of(model, extras)
    if given.init_from is None and (folder.model.exists() or tf1.is_save_folder(folder.path)):
        raise CharRNNError(
            f"{folder.path} holds a model, but no run to resume. To train that model further, "
            f"use --init_from {folder.path} in place of --resume."
        )
    if not given.sources and given.init_from in (None, *pretrained_files()):
        raise CharRNNError(
            f"There is no run to resume in {folder.path}. Check --save_dir, or name a text with "
            "--data to start one."
        )
    return None


def hardware_options(given: TrainOptions, stored: RunConfig) -> RunConfig:
    """These are the run's own, unless the user gives others or its back end is not installed."""
    is_available = stored.backend in BACKENDS and is_installed(stored.backend)
    values = {"backend": stored.backend if is_available else "auto"}
    return stored.replace(**values | given.pick(given.given & {"backend", "device", "kernel"}))


def resume_config(
    given: TrainOptions, record: RunRecord, environment: Environment
) -> tuple[RunConfig, RunInputs]:
    folder, config = RunFolder(given.save_dir), _with_free_options(given, record.config)
    lengths = [name for name in RUN_LENGTHS if name in given.given]
    is_extended = given.pick(lengths) != config.pick(lengths)
    if record.state == "finished" and not is_extended:
        if given.sources:
            _same_corpus(config, record, environment)
        log.warning("The run in %s has finished. A greater --max_steps extends it.", folder.path)
        raise AlreadyFinishedError

    model, extras = checkpoints.load_newest(folder.checkpoints)
    model = model.with_private(config)
    _check_against_checkpoint(config, model, folder, is_extended)
    cell = model.architecture.cell
    if "model" in given.given:
        asked = environment.cell or find_cell(given.model, environment.network, cell)
        require_same_cell(model, given.save_dir, asked)
    elif (edited := cell_in(environment.network, cell.name)) and not is_same_cell(edited, cell):
        log.warning("The cell %s has changed, but this run keeps its own equations.", cell.name)
    corpus = _same_corpus(config, record, environment)
    is_own = checkpoints.run_of(model, extras).data_sha256 == record.data_sha256
    if not is_own or (
        {*corpus.tokenizer.chars} - {*model.tokenizer.chars} and not model.tokenizer.has_words
    ):
        raise CharRNNError(
            f"The newest checkpoint in {folder.checkpoints} has another text or vocabulary than "
            f"this run.\nDelete it to resume from an older one, or {_USE_INIT_FROM}."
        )
    split = split_of(folder, dataclasses.replace(record, config=config), corpus)
    inputs = RunInputs(
        config=config,
        architecture=model.architecture,
        tokenizer=model.tokenizer,
        corpus=corpus,
        split=split,
        splits=splits_for(corpus, split, model.tokenizer),
        network=environment.network,
        loader=environment.loader,
        start=model,
        origin=record.start,
        network_probe=record.network_probe,
        ancestors=tuple(record.earlier()),
    )
    if config.data_version > 2 and inputs.validation_hash() != record.validation:
        raise CharRNNError(
            f"The run's validation text can't be found again without {folder.split}. "
            f"Restore that file, or {_USE_INIT_FROM}."
        )
    if is_extended:
        config = _extended(inputs, record, given, lengths[0])
    on_devices, hardware = environment.hardware_for(config, cell, corpus, model)
    config = config.replace(**on_devices.pick(_FREE))
    check_fits(config, model.architecture, len(inputs.splits.train), hardware)
    return config, dataclasses.replace(
        inputs,
        config=config,
        network=_same_network(model, record, given, environment.network),
        checkpoint=Checkpoint(dataclasses.replace(record, config=config), extras, is_extended),
    )


def _with_free_options(given: TrainOptions, stored: RunConfig) -> RunConfig:
    """Take the options that may change from `given`, and refuse any other that differs."""
    asked = given.replace(model=given.model.rpartition(":")[2])
    if given.init_from is not None and stored.init_from not in pretrained_files():
        asked = asked.replace(init_from=parent_name(given.init_from))
    asked = asked.with_absolute_paths()
    # A configuration from a checkpoint has no private options, so the user must supply them.
    lost = set() if stored.sources else stored.names_where(shared=False)
    fixed = given.given & stored.names_where(on_resume="fixed") - lost
    conflicts = [
        f"--{name} {getattr(asked, name)} (the run has {'none' if value is None else value})"
        for name, value in stored.pick(sorted(fixed)).items()
        if value != getattr(asked, name)
    ]
    if conflicts:
        raise CharRNNError(
            f"--resume keeps the run's own settings, which rules out {', '.join(conflicts)}."
            f"\nRemove that, or {_USE_INIT_FROM} to start a new run."
        )
    if not (given.sources or stored.sources):
        raise CharRNNError("The run doesn't say where its text is. Name that with --data.")
    # The folder may have been moved, even to another computer.
    replaceable = {*_FREE, *lost, "init_from"} - {"model"}
    names = {"save_dir", "network", *replaceable.intersection(given.given)}
    if given.sources:
        names |= {"data", "data_dir"}
    if not Path(stored.log_dir).is_dir():
        names.add("log_dir")
    # With --save_every, a finished run keeps several checkpoints.
    return stored.replace(**given.pick(names), given=stored.given | (names & {"save_every"}))


def _check_against_checkpoint(
    config: RunConfig, model: SavedModel, folder: RunFolder, is_extended: bool
) -> None:
    may_differ = _FREE | ({*RUN_LENGTHS, *config.names("follows_length")} if is_extended else set())
    for name, value in config.pick(model.settings.keys() & {*config.names()} - may_differ).items():
        if model.settings[name] not in (value, "v1"):  # Format 2 marked older runs with "v1".
            raise CharRNNError(
                f"{folder.record} has {name} {value}, but its checkpoints have "
                f"{model.settings[name]}.\nUndo that edit, or {_USE_INIT_FROM}."
            )


def _same_corpus(config: RunConfig, record: RunRecord, environment: Environment) -> Corpus:
    # The file at a URL may have changed, and so may our readers since an earlier release.
    prefers_cache = config.data_version < 3 or any(map(is_url, config.sources))
    if prefers_cache and (cached := find_cached(config, record.data_sha256)):
        return cached
    corpus = environment.read_corpus(config)
    if corpus.sha256 != record.data_sha256:
        raise CharRNNError(
            f"The data in {redact(config.sources[0])} is not the text that this run was training "
            f"on.\nName that text with --data and the same data flags, or {_USE_INIT_FROM}."
        )
    return corpus


def _same_network(
    model: SavedModel, record: RunRecord, given: TrainOptions, file: SourceFile
) -> SourceFile:
    """The file must train as the run's own did. Its results decide that, and not its text."""
    folder = RunFolder(given.save_dir)
    copy = folder.network_copy
    if not (record.network or model.changes):
        if probe_if_changed(file, model.architecture) is None:
            return file
        if given.network is not None:
            raise CharRNNError(
                f"This run has the standard network, and {file.path} defines another. "
                f"Remove --network, or {_USE_INIT_FROM}."
            )
        log.warning(
            "%s has changed, but this run continues with the network that it has.", file.path
        )
        return SourceFile("model.py")
    if file.is_edited:
        from charrnn.network.user_code import KerasNetwork, is_same_probe, training_probe

        # Only a file's results show a change in what it imports. An earlier release has no probe.
        is_same = not model.changes or KerasNetwork.load(file, model) is not None
        is_copy = copy.is_file() and copy.read_bytes() == file.content
        if is_same and record.network_probe is not None and not is_copy:
            is_same = is_same_probe(training_probe(file, model.architecture), record.network_probe)
        if is_same:
            return file
    raise wrong_network(folder.path, file, copy)


def _extended(inputs: RunInputs, record: RunRecord, given: TrainOptions, name: str) -> RunConfig:
    """Give the run the length `name` from `given`, and the defaults of a run of that length."""
    stored, text = inputs.config, inputs.splits.train
    config = stored.replace(**given.pick(RUN_LENGTHS), given=stored.given - {*RUN_LENGTHS} | {name})
    per_epoch = count_batches(len(text), config)
    old_steps, steps = (
        run.max_steps or (run.num_epochs or 0) * per_epoch for run in (stored, config)
    )
    if config.minutes:
        is_longer = 60 * config.minutes > max(60 * (stored.minutes or 0), record.seconds)
    else:
        is_longer = steps > max(old_steps, record.step)
    if not is_longer:
        has = f"{stored.minutes:g} minutes" if stored.minutes else f"{old_steps:,} steps"
        raise CharRNNError(
            f"--resume can only make a run longer, which rules out --{name} {getattr(given, name)} "
            f"(the run has {has}).\nRemove that, or {_USE_INIT_FROM}."
        )
    if not record.step:
        return config
    gap, recipe = config.domain_gap, config.recipe
    if PRETRAINED in record.start:  # An earlier release stored neither of these.
        gap = pretrained.best_start(inputs.tokenizer, text).domain_gap if gap is None else gap
        recipe = recipe or FineTuningRecipe()
    steps = steps or int(60 * (config.minutes or 0) * record.step / max(record.seconds, 1e-3))
    planned = config.replace(**dict.fromkeys(RUN_LENGTHS) | {"max_steps": steps})
    names = set(config.names("follows_length")) - config.given
    facts = Facts(len(text), len(inputs.tokenizer), inputs.architecture.cell)
    facts = facts._replace(has_start=record.start != "scratch", recipe=recipe, domain_gap=gap or 0)
    return config.replace(**derive_defaults(planned, names, facts).pick(names), domain_gap=gap)
