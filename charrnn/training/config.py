"""Resolving the user's options into one complete `RunConfig`.

An option's value is the first of: what the user gave, what --init_from's model hands down, the
preset's, and the default that defaults.py derives. Nothing here writes to the run's folder, so a
mistake costs no files. A resumed run has its configuration already: see resume.py.
"""

import dataclasses
import logging
import math
import secrets
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import psutil

from charrnn.architecture import Architecture
from charrnn.data.corpus import Splits, Stream
from charrnn.data.files import with_example
from charrnn.data.loader import count_batches
from charrnn.data.splits import choose_split
from charrnn.data.tokenizer import Tokenizer
from charrnn.data.words import splits_for, tokenizer_for
from charrnn.errors import CharRNNError
from charrnn.framework import active_backend
from charrnn.options import RUN_LENGTHS, RunConfig, TrainOptions
from charrnn.options.base import Setting, declared
from charrnn.options.data import CUT_FLAGS
from charrnn.options.train import PRESETS, PRETRAINED
from charrnn.project import find_cell, wrong_network
from charrnn.store.run_folder import RunFolder
from charrnn.training import fine_tuning, pretrained
from charrnn.training.defaults import (
    Facts,
    Hardware,
    architecture_of,
    default_width,
    derive_defaults,
)
from charrnn.training.fine_tuning import Parent
from charrnn.training.inputs import Environment, RunInputs, probe_if_changed
from charrnn.training.pretrained import Start
from charrnn.training.trial import MIN_TOKENS, trial_splits

log = logging.getLogger(__name__)

_MIN_CHARS = 10


def resolve_config(given: TrainOptions, environment: Environment) -> tuple[RunConfig, RunInputs]:
    # 1. The explicit options come from the preset, the parent model and the user, who wins.
    parent = fine_tuning.load_parent(given.init_from) if given.init_from is not None else None
    options = _explicit_options(given, parent)
    if parent:
        cell = fine_tuning.cell_of(parent, given, environment.cell, environment.network)
        options = fine_tuning.disable_test_if_seen(options, parent)
    else:
        cell = environment.cell or find_cell(options.model, environment.network)
    options = options.replace(model=cell.name, val_spread=options.spreads_validation)
    options = options.with_defaults(seed=secrets.randbelow(1_000_000))

    # 2. The text is read, split and tokenized.
    corpus = environment.read_corpus(options)
    if parent:
        options = fine_tuning.disable_validation_if_seen(options, parent, corpus)
    split = parent.split_for(corpus, options) if parent else choose_split(corpus, options)
    tokenizer = tokenizer_for(corpus, split, options)
    if parent:
        tokenizer = fine_tuning.tokenizer_from(parent, tokenizer, corpus)
    splits = splits_for(corpus, split, tokenizer)
    _check_text(options, splits, parent)

    # 3. The hardware is started. That takes seconds, in which a second thread finds the start.
    is_waiting = environment.start_devices and not (active_backend() or options.minutes)

    def candidate(options: TrainOptions) -> Start | None:
        start = None
        if parent:
            start = _start_from(parent, tokenizer, splits.train)
        elif not (corpus.cleaning.raw_bytes or pretrained.ruled_out_by(options, cell)):
            start = pretrained.best_start(tokenizer, splits.train)
        if is_waiting and options.kernel != "keras" and find_spec("llvmlite"):
            from charrnn.kernel.layer import precompile

            precompile(cell, start.model.architecture.rnn_size if start else options.rnn_size)
        return start

    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(candidate, options)
        if not is_waiting:  # --minutes measures the devices' speed, which must not be disturbed.
            found.result()
        options, hardware = environment.hardware_for(options, cell, corpus, parent and parent.model)

    # 4. The remaining options are derived, for the starting weights that are given or chosen.
    def with_start(
        start: Start | None, splits: Splits = splits, options: TrainOptions = options
    ) -> RunInputs:
        facts = Facts(len(splits.train), len(tokenizer), cell, hardware)
        config = _derive_config(options, start, facts)
        return RunInputs(
            config=config,
            architecture=architecture_of(config, cell, len(tokenizer)),
            tokenizer=tokenizer,
            corpus=corpus,
            split=split,
            splits=splits,
            network=environment.network,
            loader=environment.loader,
            start=start.model if start else None,
            origin=_origin_of(parent) if parent else PRETRAINED if start else "scratch",
            history=parent.history if parent else None,
            ancestors=parent.runs if parent else (),
        )

    start = found.result()
    if start and not parent:
        start = start if _suits(start, environment, splits.train, hardware) else None
        if start and _needs_trial(start, options, splits) and environment.try_starts:
            held, plain = trial_splits(splits), _without_time_limit(options)
            starts = [with_start(start, held, plain), with_start(None, held, plain)]
            start = start if _wins_trial(starts, environment, hardware) else None

    inputs = with_start(start)
    check_fits(inputs.config, inputs.architecture, len(splits.train), hardware)
    probe = _probe_network(environment, given, parent, inputs.architecture)
    return inputs.config, dataclasses.replace(inputs, network_probe=probe)


def _derive_config(options: TrainOptions, start: Start | None, facts: Facts) -> RunConfig:
    explicit = set(options.given)
    if options.given.intersection(RUN_LENGTHS):
        explicit.add("max_steps")
    if start:
        sizes = fine_tuning.sizes_of(start.model)
        options, explicit = options.replace(init_from=start.name, **sizes), explicit | set(sizes)
        facts = facts._replace(
            has_start=True, recipe=start.recipe, domain_gap=start.domain_gap or 0
        )
    options = derive_defaults(options, set(options.names()) - explicit, facts)
    return RunConfig(**vars(options), domain_gap=start and start.domain_gap, recipe=facts.recipe)


def _explicit_options(given: TrainOptions, parent: Parent | None) -> TrainOptions:
    values = given.pick(given.given)
    if parent:
        values = merge(
            fine_tuning.inherited_options(parent, given), values | {"init_from": parent.name}
        )
    options = TrainOptions.of(merge(PRESETS.get(given.preset or "", {}), values))
    # An inherited way of cutting text into records is only a suggestion for a new text, which may
    # be a table. The readers refuse one that doesn't apply only if the user gave it.
    suggested = CUT_FLAGS - given.given if given.sources else frozenset()
    return with_example(
        options.replace(given=options.given - suggested, data_version=given.data_version)
    )


def merge(below: dict[str, Setting], above: dict[str, Setting]) -> dict[str, Setting]:
    """Let the options `above` override those `below`, including other ways to set the same."""
    purposes = {option.name: option.sets for option in declared(TrainOptions) if option.sets}
    overridden = {purposes[name] for name in above.keys() & purposes.keys()}
    merged = {name: value for name, value in below.items() if purposes.get(name) not in overridden}
    if above.get("sampling") == "consecutive":
        merged.pop("shuffle_buffer", None)
    if "decay_rate" in above:
        merged["schedule"] = "exponential"
    return merged | above


def _origin_of(parent: Parent) -> str:
    if parent.is_pretrained:
        return PRETRAINED
    return f"{PRETRAINED}+model" if PRETRAINED in parent.model.origin else "model"


def _start_from(parent: Parent, tokenizer: Tokenizer, text: Stream) -> Start:
    """A model that came from a pretrained one is fine-tuned by that one's recipe."""
    model = parent.model
    if PRETRAINED not in _origin_of(parent):
        return Start(parent.name, model)
    if model.changes:  # NumPy can't run it, so a pretrained model's own gap is measured.
        return pretrained.best_start(tokenizer, text)._replace(name=parent.name, model=model)
    stored = parent.runs[0].config.recipe if parent.runs else None
    recipe, fitted = (
        stored or pretrained.recipe_of(model),
        pretrained.fit_to_text(model, tokenizer, text),
    )
    gap = pretrained.domain_gap(fitted, text, recipe)
    return Start(parent.name, fitted if parent.is_pretrained else model, recipe, gap)


def _suits(start: Start, environment: Environment, text: Stream, hardware: Hardware) -> bool:
    """It doesn't if --minutes allows a wider network, or if an edited one is mostly new."""
    weights, architecture = start.model.weights, start.model.architecture
    if hardware.flops and default_width(len(text), hardware.flops) > architecture.rnn_size:
        return False
    if environment.network.is_edited and environment.start_devices:
        from charrnn.network.user_code import weight_shapes

        shapes = weight_shapes(environment.network, architecture)
        fitting = [name for name in weights if shapes.get(name) == weights[name].shape]
        if 2 * sum(weights[name].size for name in fitting) < sum(map(math.prod, shapes.values())):
            return False
    return True


def _needs_trial(start: Start, options: TrainOptions, splits: Splits) -> bool:
    given_batch = math.prod(options.pick(options.given & {"batch_size", "seq_length"}).values())  # type: ignore[arg-type]
    is_large_enough = len(splits.train) >= max(MIN_TOKENS, 4 * given_batch)
    return is_large_enough and (start.domain_gap or 0) >= pretrained.OUT_OF_DOMAIN


def _without_time_limit(options: TrainOptions) -> TrainOptions:
    return options.replace(minutes=None, given=options.given - {"minutes"})


def _wins_trial(starts: list[RunInputs], environment: Environment, hardware: Hardware) -> bool:
    assert environment.try_starts
    name = starts[0].config.init_from
    log.info("This text is unlike what the pretrained models have read, so two starts are tried.")
    for start in starts:
        check_fits(start.config, start.architecture, len(start.splits.train), hardware)
    losses = environment.try_starts(starts, hardware)
    log.info("In the trial, %s reached a loss of %.3f, and random weights %.3f.", name, *losses)
    return losses[0] <= losses[1]


def _probe_network(
    environment: Environment,
    given: TrainOptions,
    parent: Parent | None,
    architecture: Architecture,
) -> float | None:
    """Return the network's training probe. A parent's changed network must not get lost: only
    --network may replace it with one that computes something else."""
    network = environment.network
    if network.is_edited and not environment.start_devices:
        return None
    probe = probe_if_changed(network, architecture)
    if not parent or given.network is not None:
        return probe
    is_lost = bool(probe is None and parent.runs and parent.runs[0].network)
    if parent.model.changes:
        from charrnn.network.user_code import KerasNetwork

        is_lost = KerasNetwork.load(network, parent.model) is None
    if is_lost:
        path = Path(parent.name)
        raise wrong_network(path, network, RunFolder.around(path).network_copy)
    return probe


def _check_text(options: TrainOptions, splits: Splits, parent: Parent | None) -> None:
    if len(splits.train) < _MIN_CHARS:
        raise CharRNNError(
            f"Not enough data: there are {splits.train.chars} characters to train on, and at least "
            f"{_MIN_CHARS} are needed. Add text; 10,000 characters or more give a usable model."
        )
    if {"batch_size", "seq_length"} <= options.given:  # This needn't wait for Keras to start.
        count_batches(len(splits.train), options)
    if options.shuffle_buffer and options.sampling != "random":
        raise CharRNNError("--shuffle_buffer is for random windows. Add --sampling random.")
    if len(splits.val) < 2 and options.patience:
        raise CharRNNError(
            "--patience needs validation text, and there is none. Add text, or raise --val_frac."
        )
    if len(splits.test) < 2 and options.test_frac:
        advice = "Raise --test_frac."
        if parent and parent.history:
            advice = "It can only come from text that the model has not trained on."
        log.warning("The test part is too small to score, so there is no test loss. %s", advice)


def check_fits(
    config: RunConfig, architecture: Architecture, tokens: int, hardware: Hardware
) -> None:
    """Refuse a batch that doesn't fit the text or the devices, or a run that exceeds the memory."""
    count_batches(tokens, config)
    if config.batch_size % hardware.replicas:
        raise CharRNNError(
            f"--batch_size {config.batch_size} can't be shared evenly by {hardware.replicas} "
            f"devices. Give a multiple of {hardware.replicas}."
        )
    # This is a lower bound, so no run that would fit is refused.
    floats = 3 * architecture.parameters  # the weights, their momentum, and a checkpoint's copy
    flags = "--rnn_size or --num_layers"
    if not hardware.on_gpu:
        positions = config.batch_size // hardware.replicas * config.seq_length
        gates = positions * config.num_layers * architecture.cell.gates * config.rnn_size
        floats += architecture.parameters + gates // 2  # the gradients, and float16 activations
        flags = "--rnn_size, --num_layers, --batch_size or --seq_length"
    memory = psutil.virtual_memory().total
    if 4 * floats > memory and 4 * floats > memory + psutil.swap_memory().total:
        raise CharRNNError(
            f"Training {architecture.parameters:,} parameters like this takes over "
            f"{4 * floats / 1e9:,.0f} GB of memory, and this computer has {memory / 1e9:,.0f} GB. "
            f"Lower {flags}."
        )


def small_data_warning(inputs: RunInputs) -> str | None:
    """Say what follows if the text is too small for the run's start, and what would help."""
    chars, origin, config = inputs.splits.train.chars, inputs.origin, inputs.config
    has_sentences = not 0 < inputs.corpus.longest_record < 50  # A list of names has none.
    is_familiar = origin == PRETRAINED and (config.domain_gap or 0) < pretrained.OUT_OF_DOMAIN
    enough = 5000 if is_familiar or not has_sentences else 100_000
    if chars >= enough or origin not in ("scratch", PRETRAINED):
        return None
    if is_familiar:
        return (
            f"{chars:,} characters are too few to teach a pretrained model a style. "
            f"Add text, to {2 * enough:,} characters or more."
        )
    start = "a model from scratch" if origin == "scratch" else "an unfamiliar kind of text"
    advice = f"Add text, to {enough:,} characters or more"
    reason = pretrained.ruled_out_by(config, inputs.architecture.cell)
    if origin == "scratch" and reason:
        advice += f", or remove {reason} to use a pretrained model"
    return f"{chars:,} characters are few for {start}, so its samples will be poor. {advice}."
