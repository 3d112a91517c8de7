"""--resume: the run in the folder continues as if it had never stopped, or for longer."""

import dataclasses
import logging
from contextlib import nullcontext, suppress
from pathlib import Path

from charrnn.data.corpus import Decoys
from charrnn.data.loader import count_batches
from charrnn.data.words import splits_for
from charrnn.errors import CharRNNError
from charrnn.framework import BACKENDS, is_installed
from charrnn.model_card import FineTuningRecipe, pretrained_files
from charrnn.options import RUN_LENGTHS, RunConfig, TrainOptions
from charrnn.options.base import Flags
from charrnn.options.train import PRETRAINED
from charrnn.project import SourceFile, find_cell
from charrnn.store import checkpoints, tf1
from charrnn.store.lookup import load_model, pretrained_models
from charrnn.store.model_file import DamagedFileError, SavedModel
from charrnn.store.run_folder import Metrics, RunFolder, RunRecord
from charrnn.training import pretrained
from charrnn.training.checks import check_fits, probe_if_changed, require_same_network
from charrnn.training.config import resolve_config
from charrnn.training.defaults import derive_defaults, facts_of
from charrnn.training.fine_tuning import cell_in, parent_name, require_same_cell
from charrnn.training.inputs import Checkpoint, Environment, RunInputs
from charrnn.urls import is_url, redact

log = logging.getLogger(__name__)

_FREE = TrainOptions.names_where(on_resume="free")
_USE_INIT_FROM = "use --init_from in place of --resume"


class AlreadyFinishedError(Exception):
    """The run has nothing left to do."""


def find_run(asked: TrainOptions, folder: RunFolder) -> RunRecord | None:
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
    if asked.init_from is None and (folder.model.exists() or tf1.is_save_folder(folder.path)):
        raise CharRNNError(
            f"{folder.path} holds a model, but no run to resume. To train that model further, "
            f"use --init_from {folder.path} in place of --resume."
        )
    if not asked.sources and asked.init_from in (None, *pretrained_files()):
        raise CharRNNError(
            f"There is no run to resume in {folder.path}. Check --save_dir, or name a text with "
            "--data to start one."
        )
    return None


def hardware_options(typed: Flags, stored: RunConfig) -> RunConfig:
    """These are the run's own, unless the user gives others or its back end is not installed."""
    is_available = stored.backend in BACKENDS and is_installed(stored.backend)
    asked = {name: typed[name] for name in typed.keys() & {"backend", "device", "kernel"}}
    return stored.replace(**{"backend": stored.backend if is_available else "auto"} | asked)


def resume_config(typed: Flags, record: RunRecord, environment: Environment) -> RunInputs:
    asked = TrainOptions.of(typed)
    folder, config = RunFolder(asked.save_dir), _with_free_options(typed, record)
    lengths = [name for name in RUN_LENGTHS if name in typed]
    is_extended = asked.pick(lengths) != config.pick(lengths)
    corpus = folder.text(record)
    if corpus and not {"data", "data_dir", "val_data", "test_data"}.isdisjoint(typed):
        _compare_with_files(config, record, environment)
    lacks_report = corpus and not folder.report.exists() and checkpoints.by_step(folder.checkpoints)
    if record.state == "finished" and not (is_extended or lacks_report):
        log.warning("The run in %s has finished. A greater --max_steps extends it.", folder.path)
        raise AlreadyFinishedError

    model, extras = checkpoints.load_newest(folder.checkpoints)
    model = model.with_private(config)
    _check_against_checkpoint(config, model, folder, is_extended)
    cell = model.architecture.cell
    if "model" in typed:
        other = environment.cell or find_cell(asked.model, environment.network, cell)
        require_same_cell(model, asked.save_dir, other)
    elif (edited := cell_in(environment.network, cell.name)) and edited.digest != cell.digest:
        log.warning("The cell %s has changed, but this run keeps its own equations.", cell.name)
    chosen = record.chosen | (typed.keys() & {"save_every"})
    if is_extended:
        chosen = chosen - {*RUN_LENGTHS} | {*lengths}
    corpus = corpus or environment.read_corpus(config)
    if corpus.sha256 != record.data_sha256:
        planned = config.replace(**asked.pick(RUN_LENGTHS)) if is_extended else config
        run = dataclasses.replace(record, config=planned, chosen=chosen, step=model.step)
        return resolve_config(_fine_tuning_flags(run, folder), environment)
    is_own = checkpoints.run_of(model, extras).data_sha256 == record.data_sha256
    if not is_own or (
        {*corpus.tokenizer.chars} - {*model.tokenizer.chars} and not model.tokenizer.has_words
    ):
        raise CharRNNError(
            f"The newest checkpoint in {folder.checkpoints} has another text or vocabulary than "
            f"this run.\nDelete it to resume from an older one, or {_USE_INIT_FROM}."
        )
    split, decoys = (
        folder.split_of(record, corpus),
        Decoys.of(corpus) if config.has_decoys else None,
    )
    inputs = RunInputs(
        config=config,
        architecture=model.architecture,
        tokenizer=model.tokenizer,
        corpus=corpus,
        split=split,
        splits=splits_for(corpus, split, model.tokenizer, decoys),
        network=environment.network,
        loader=environment.loader,
        start=model,
        origin=record.start,
        chosen=chosen,
        network_probe=record.network_probe,
        ancestors=tuple(record.earlier()),
        earlier_texts=tuple(filter(None, map(folder.text, record.earlier()))),
    )
    if not record.positional_split and inputs.validation_hash() != record.validation:
        raise CharRNNError(
            f"The run's validation text can't be found again without {folder.split}. "
            f"Restore that file, or {_USE_INIT_FROM}."
        )
    original = None
    if is_extended:
        config = _extended(inputs, record, asked.pick(RUN_LENGTHS))
        original = _pretrained_model(inputs)
    assert environment.start_devices
    on_devices, hardware = environment.start_devices(config, cell, corpus, model)
    config = config.replace(**on_devices.pick(_FREE))
    check_fits(config, model.architecture, len(inputs.splits.train), hardware)
    resumed = dataclasses.replace(record, config=config, chosen=chosen)
    return dataclasses.replace(
        inputs,
        config=config,
        network=_same_network(model, record, asked, environment.network),
        checkpoint=Checkpoint(resumed, extras, is_extended, original),
    )


def _with_free_options(typed: Flags, record: RunRecord) -> RunConfig:
    """Take the options that may change from the flags, and refuse any other that differs."""
    asked, stored = TrainOptions.of(typed), record.config
    compared = asked.replace(model=asked.model.rpartition(":")[2])
    if asked.init_from is not None and stored.init_from not in pretrained_files():
        compared = compared.replace(init_from=parent_name(asked.init_from))
    compared = compared.with_absolute_paths()
    # A configuration from a checkpoint has no private options, so the user must supply them.
    lost = set() if stored.sources else stored.names_where(shared=False)
    fixed = typed.keys() & stored.names_where(on_resume="fixed") - lost
    if asked.from_scratch and record.start == "scratch":  # Another flag may have had that effect.
        fixed.remove("from_scratch")
    conflicts = [
        f"--{name} {getattr(compared, name)} (the run has {'none' if value is None else value})"
        for name, value in stored.pick(sorted(fixed)).items()
        if value != getattr(compared, name)
    ]
    if conflicts:
        raise CharRNNError(
            f"--resume keeps the run's own settings, which rules out {', '.join(conflicts)}."
            f"\nRemove that, or {_USE_INIT_FROM} to start a new run."
        )
    if not (asked.sources or stored.sources):
        raise CharRNNError("The run doesn't say where its text came from. Name that with --data.")
    # The folder may have been moved, even to another computer.
    replaceable = {*_FREE, *lost, "init_from"} - {"model"}
    names = {"save_dir", "network", *replaceable.intersection(typed)}
    if asked.sources:
        names |= {"data", "data_dir"}
    if not Path(stored.log_dir).is_dir():
        names.add("log_dir")
    keeps_checkpoints = stored.keeps_checkpoints or asked.save_every is not None
    return stored.replace(**asked.pick(names), keeps_checkpoints=keeps_checkpoints)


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


def _compare_with_files(config: RunConfig, record: RunRecord, environment: Environment) -> None:
    """The run uses its own text. Files that the user names for it must not seem to replace that."""
    names = config.with_absolute_paths().all_sources
    is_same_place = names == record.config.with_absolute_paths().all_sources
    if is_same_place and any(map(is_url, names)):
        return
    with suppress(CharRNNError) if is_same_place else nullcontext():
        if environment.read_corpus(config).sha256 == record.data_sha256:
            return
    problem = f"The data in {redact(config.sources[0])} is not the text that this run began with"
    if not is_same_place:
        raise CharRNNError(f"{problem}.\nRemove --data, or {_USE_INIT_FROM}.")
    log.warning("%s, so it keeps its own copy. For the new text, %s.", problem, _USE_INIT_FROM)


def _fine_tuning_flags(run: RunRecord, folder: RunFolder) -> Flags:
    """The flags of a new run, which does the rest of a run whose text can't be found again."""
    config = run.config
    log.warning(
        "The run in %s has no copy of its text, and %s no longer gives the same text. So a new run "
        "fine-tunes its checkpoint on the text as it is now.",
        folder.path,
        redact(config.sources[0]),
    )
    inherited = run.flags.keys() - TrainOptions.names_where(inherited="never") - {"model"}
    flags = config.pick({*inherited, *_FREE, "seed"} - ({"save_every"} - run.chosen))
    if config.minutes:
        flags["minutes"] = max(config.minutes - run.seconds / 60, 0.1)
    elif config.max_steps:
        flags["max_steps"] = max(config.max_steps - run.step, 1)
    else:
        done = (folder.metrics.read() or [Metrics(step=0)])[-1].get("epoch", 0)
        flags["num_epochs"] = max((config.num_epochs or 0) - done, 1)
    flags["init_from"] = str(checkpoints.by_step(folder.checkpoints)[run.step])
    return TrainOptions.validated(flags)


def _same_network(
    model: SavedModel, record: RunRecord, asked: TrainOptions, file: SourceFile
) -> SourceFile | None:
    """The file must train as the run's own did. None stands for the reference network."""
    if record.network or model.is_changed:
        require_same_network(file, model, record, Path(asked.save_dir))
    elif probe_if_changed(file, model.architecture) is not None:
        if asked.network is not None:
            raise CharRNNError(
                f"This run has the standard network, and {file.path} defines another. "
                f"Remove --network, or {_USE_INIT_FROM}."
            )
        log.warning("%s has changed, but this run keeps the network that it has.", file.path)
        return None
    return file


def _pretrained_model(inputs: RunInputs) -> SavedModel | None:
    """A finished run has dropped the pretrained weights, which an extension needs for its blend."""
    if not (path := pretrained_files().get(inputs.config.init_from or "")):
        return None
    return pretrained.fit_to_text(load_model(path), inputs.tokenizer, inputs.splits.train)


def _extended(inputs: RunInputs, record: RunRecord, length: Flags) -> RunConfig:
    """Give the run this length, and the defaults of a run of that length."""
    stored, text = inputs.config, inputs.splits.train
    config, name = stored.replace(**length), next(filter(length.get, length))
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
            f"--resume can only make a run longer, which rules out --{name} {length[name]} "
            f"(the run has {has}).\nRemove that, or {_USE_INIT_FROM}."
        )
    if not record.step:
        return config
    gap, recipe = config.domain_gap, config.recipe
    if PRETRAINED in record.start:  # An earlier release stored neither of these.
        if gap is None:
            gap = pretrained.best_start(pretrained_models(), inputs.tokenizer, text).domain_gap
        recipe = recipe or FineTuningRecipe()
    steps = steps or int(60 * (config.minutes or 0) * record.step / max(record.seconds, 1e-3))
    names = set(config.names("follows_length")) - inputs.chosen
    unset = {*names, *RUN_LENGTHS, *{"output_keep_prob", "input_keep_prob"} - inputs.chosen}
    planned = TrainOptions.of(config.pick({*config.names()} - unset) | {"max_steps": steps})
    facts = facts_of(inputs.splits, len(inputs.tokenizer), inputs.architecture.cell)
    facts = facts._replace(has_start=record.start != "scratch", recipe=recipe, domain_gap=gap)
    return config.replace(**derive_defaults(planned, facts).pick(names), domain_gap=gap)
