"""Resolving the user's options into one complete `RunConfig`.

An option's value is the first of: what the user gave, what --init_from's model hands down, the
preset's, and the default that defaults.py derives. Nothing here writes to the run's folder, so a
mistake costs no files. A resumed run has its configuration already: see resume.py.
"""

import logging
import math
import secrets
from pathlib import Path

import psutil

from charrnn.architecture import Architecture
from charrnn.cells import Cell
from charrnn.data.corpus import Splits, Stream
from charrnn.data.files import with_example
from charrnn.data.loader import count_batches
from charrnn.data.splits import choose_split
from charrnn.data.tokenizer import Tokenizer
from charrnn.data.words import splits_for, tokenizer_for
from charrnn.errors import CharRNNError
from charrnn.options import RUN_LENGTHS, RunConfig, TrainOptions
from charrnn.options.base import Setting, declared
from charrnn.options.data import CUT_FLAGS
from charrnn.options.train import PRESETS, PRETRAINED
from charrnn.project import find_cell, wrong_network
from charrnn.store.lookup import PRETRAINED_FILE, load_model
from charrnn.store.model_file import SavedModel
from charrnn.store.run_folder import RunFolder
from charrnn.training import fine_tuning, pretrained
from charrnn.training.defaults import Facts, Hardware, architecture_of, derive_defaults
from charrnn.training.fine_tuning import Parent
from charrnn.training.inputs import Environment, RunInputs, probe_if_changed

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

    # 3. The hardware is started, and the starting weights are chosen.
    start = parent.model if parent else None
    options, hardware = environment.hardware_for(options, cell, corpus, start)
    origin, gap = _origin_of(parent), None
    if parent and PRETRAINED in origin:
        start, gap = _with_domain_gap(parent, tokenizer, splits.train)
    elif (
        not parent and not corpus.cleaning.raw_bytes and not pretrained.ruled_out_by(options, cell)
    ):
        start, gap = _pretrained_if_better(environment, tokenizer, splits.train, hardware)
        if start:
            origin = PRETRAINED
            options = options.replace(init_from=PRETRAINED, **fine_tuning.sizes_of(start))

    # 4. The remaining options are derived.
    explicit = options.given | (fine_tuning.sizes_of(start).keys() if start else set())
    explicit |= {"max_steps"} if options.given.intersection(RUN_LENGTHS) else set()
    facts = facts_of(len(splits.train), tokenizer, cell, origin, gap)._replace(hardware=hardware)
    options = derive_defaults(options, set(options.names()) - explicit, facts)
    config = RunConfig(**vars(options), domain_gap=gap)

    architecture = architecture_of(config, cell, len(tokenizer))
    check_fits(config, architecture, len(splits.train), hardware)
    return config, RunInputs(
        config=config,
        architecture=architecture,
        tokenizer=tokenizer,
        corpus=corpus,
        split=split,
        splits=splits,
        network=environment.network,
        loader=environment.loader,
        start=start,
        origin=origin,
        network_probe=_probe_network(environment, given, parent, architecture),
        history=parent.history if parent else None,
        ancestors=parent.runs if parent else (),
    )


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


def facts_of(
    tokens: int, tokenizer: Tokenizer, cell: Cell, origin: str, gap: float | None
) -> Facts:
    recipe = None if gap is None else pretrained.RECIPE
    return Facts(
        tokens,
        len(tokenizer),
        cell,
        has_start=origin != "scratch",
        recipe=recipe,
        domain_gap=gap or 0.0,
    )


def _origin_of(parent: Parent | None) -> str:
    if not parent:
        return "scratch"
    if parent.is_pretrained:
        return PRETRAINED
    return f"{PRETRAINED}+model" if PRETRAINED in parent.model.origin else "model"


def _with_domain_gap(
    parent: Parent, tokenizer: Tokenizer, text: Stream
) -> tuple[SavedModel, float]:
    # NumPy can't run a changed network, so then the pretrained model's own gap is measured.
    measured = load_model(PRETRAINED_FILE) if parent.model.changes else parent.model
    fitted = pretrained.fit_to_text(measured, tokenizer, text)
    return fitted if parent.is_pretrained else parent.model, pretrained.domain_gap(fitted, text)


def _pretrained_if_better(
    environment: Environment, tokenizer: Tokenizer, text: Stream, hardware: Hardware
) -> tuple[SavedModel, float] | tuple[None, None]:
    model = load_model(PRETRAINED_FILE)
    if not pretrained.knows_script(model, tokenizer, text):
        return None, None
    model = pretrained.fit_to_text(model, tokenizer, text)
    gap = pretrained.domain_gap(model, text)
    if not pretrained.beats_random_weights(model, text, gap, hardware):
        return None, None
    if environment.network.is_edited and environment.start_devices:
        from charrnn.network.user_code import weight_shapes

        shapes = weight_shapes(environment.network, model.architecture)
        fitting = (
            weight.size
            for name, weight in model.weights.items()
            if shapes.get(name) == weight.shape
        )
        if 2 * sum(fitting) < sum(map(math.prod, shapes.values())):  # Most would be random.
            return None, None
    return model, gap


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
    is_english = origin == PRETRAINED and (config.domain_gap or 0) < pretrained.OUT_OF_DOMAIN
    enough = 5000 if is_english or not has_sentences else 100_000
    if chars >= enough or origin not in ("scratch", PRETRAINED):
        return None
    if is_english:
        return (
            f"{chars:,} characters are too few to teach the pretrained model a style. "
            f"Add text, to {2 * enough:,} characters or more."
        )
    start = "a model from scratch" if origin == "scratch" else "a text that is not English"
    advice = f"Add text, to {enough:,} characters or more"
    if origin == "scratch" and (
        reason := pretrained.ruled_out_by(config, inputs.architecture.cell)
    ):
        advice += f", or for Latin letters remove {reason} to use the pretrained model"
    return f"{chars:,} characters are few for {start}, so its samples will be poor. {advice}."
