"""From the flags of a new run to its complete `RunConfig`. resume.py does this for a stored run.

An option's value is the first of: what the user typed, what --init_from's model hands down, the
preset's, and the default that defaults.py derives. Below this file, code sees only values. Nothing
here writes to the run's folder, so a mistake costs no files.
"""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from charrnn.architecture import Architecture
from charrnn.cells import Cell
from charrnn.data.corpus import Corpus, Decoys
from charrnn.data.examples import with_example
from charrnn.data.splits import TEST, choose_split
from charrnn.data.words import splits_for, tokenizer_for
from charrnn.errors import CharRNNError
from charrnn.framework import active_backend
from charrnn.options import TrainOptions
from charrnn.options.base import Flags, Setting, declared
from charrnn.options.data import CUT_FLAGS
from charrnn.options.train import PRESETS, PRETRAINED
from charrnn.project import find_cell
from charrnn.store.lookup import pretrained_models
from charrnn.training import checks, fine_tuning, pretrained, trial
from charrnn.training.defaults import Hardware, architecture_of, derive_defaults, facts_of
from charrnn.training.fine_tuning import Parent
from charrnn.training.inputs import Environment, RunInputs
from charrnn.training.pretrained import Start

log = logging.getLogger(__name__)


def resolve_config(typed: Flags, environment: Environment) -> RunInputs:
    # 1. The explicit options come from the preset, the parent model and the user, who wins.
    parent = fine_tuning.load_parent(str(typed["init_from"])) if "init_from" in typed else None
    flags = _merge(_inherited(parent, typed), typed) if parent else dict(typed)
    flags = _merge(PRESETS.get(str(typed.get("preset")), {}), flags)
    has_own_text = "data" in typed or "data_dir" in typed
    options = with_example(TrainOptions.of(flags))
    if has_own_text and options.has_cut and CUT_FLAGS.isdisjoint(typed):
        # The parent's way of cutting text may not suit the new text, which could be a table.
        options = options.replace(cut_is_optional=True)
        flags = {name: flags[name] for name in flags.keys() - CUT_FLAGS}
    if parent:
        asked = options.model if "model" in typed else None
        cell = fine_tuning.cell_of(parent, asked, environment.cell, environment.network)
        options = fine_tuning.disable_test_if_seen(options, parent).replace(init_from=parent.name)
    else:
        cell = environment.cell or find_cell(options.model, environment.network)
    options = options.replace(model=cell.name, val_spread=options.spreads_validation)

    # 2. The text is read, split and tokenized.
    corpus = parent.text_for(options) if parent and not has_own_text else None
    corpus = corpus or environment.read_corpus(options)
    if parent:
        options = fine_tuning.disable_validation_if_seen(options, parent, corpus)
    split = parent.split_for(corpus, options) if parent else choose_split(corpus, options)
    # A test loss is compared with other work, which trains on the text as it is.
    is_verbatim = (
        options.public or options.preset or corpus.cleaning.raw_bytes or TEST in split.parts
    )
    decoys = None if is_verbatim else Decoys.of(corpus)
    tokenizer = tokenizer_for(corpus, split, options, decoys)
    if parent:
        tokenizer = fine_tuning.tokenizer_from(parent, tokenizer, corpus)
    splits = splits_for(corpus, split, tokenizer, decoys)
    checks.check_text(options, splits, has_history=bool(parent and parent.history))

    # 3. The hardware is started. That takes seconds, in which a second thread finds the candidate.
    is_waiting = environment.start_devices and not (active_backend() or options.minutes)

    def candidate(options: TrainOptions) -> tuple[Start | None, str]:
        start, obstacle = None, _obstacle(options, cell, corpus)
        if parent:
            start = parent.start_for(tokenizer, splits.train)
        elif not obstacle:
            models = pretrained_models()
            misfits = [_other_sizes(flags, model.architecture) for model in models.values()]
            obstacle = min(misfits, key=len, default="")
            if models and not obstacle:
                start = pretrained.best_start(models, tokenizer, splits.train)
                obstacle = _other_sizes(flags, start.model.architecture)
            start = None if obstacle else start
        if is_waiting and options.kernel != "keras" and find_spec("llvmlite"):
            from charrnn.kernel import layer, loss, optimizer
            from charrnn.kernel.compiler import host_cpu

            width = start.model.architecture.rnn_size if start else options.rnn_size or 128
            layer.precompile(cell, width, host_cpu().is_mixed(options.precision))
            optimizer.precompile()
            loss.softmax()
        return start, obstacle

    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(candidate, options)
        if not is_waiting:  # --minutes measures the devices' speed, which must not be disturbed.
            found.result()
        hardware = Hardware()
        if start_devices := environment.start_devices:
            options, hardware = start_devices(options, cell, corpus, parent and parent.model)
    start, obstacle = found.result()

    # 4. The remaining options are derived, for the initial weights that are given or chosen.
    def derive(start: Start | None, options: TrainOptions) -> RunInputs:
        facts = facts_of(splits, len(tokenizer), cell)._replace(hardware=hardware)
        if start:
            sizes = fine_tuning.sizes_of(start.model.architecture)
            options = options.replace(init_from=start.name, **sizes)
            facts = facts._replace(has_start=True, recipe=start.recipe, domain_gap=start.domain_gap)
        config = derive_defaults(options, facts).replace(has_decoys=bool(decoys))
        architecture = architecture_of(config, cell, len(tokenizer))
        checks.check_fits(config, architecture, len(splits.train), hardware)
        return RunInputs(
            config=config,
            architecture=architecture,
            tokenizer=tokenizer,
            corpus=corpus,
            split=split,
            splits=splits,
            network=environment.network,
            loader=environment.loader,
            start=start.model if start else None,
            origin=parent.origin if parent else PRETRAINED if start else "scratch",
            chosen=frozenset(flags),
            obstacle=obstacle,
            history=parent.history if parent else None,
            ancestors=parent.runs if parent else (),
            earlier_texts=parent.texts if parent else (),
        )

    if start and not parent and not trial.suits(start, environment, splits.train, hardware):
        start = None
    if start and not parent and environment.try_out and trial.is_needed(start, options, splits):
        untimed = options.replace(minutes=None)
        starts = derive(start, untimed), derive(None, untimed)
        inputs = trial.choose(starts, hardware, environment.try_out)
        if options.minutes:
            inputs = derive(start if inputs.start else None, options)
    else:
        inputs = derive(start, options)
    if not environment.start_devices:  # Comparing networks would start Keras.
        return inputs
    network = environment.network
    if parent and options.network is None:  # Only --network may replace the parent's network.
        run = next(iter(parent.runs), None)
        checks.require_same_network(network, parent.model, run, Path(parent.name))
    return replace(inputs, network_probe=checks.probe_if_changed(network, inputs.architecture))


def _merge(below: Flags, above: Flags) -> dict[str, Setting]:
    """Let the options `above` override those `below`, including other ways to set the same."""
    purposes = {option.name: option.sets for option in declared(TrainOptions) if option.sets}
    overridden = {purposes[name] for name in above.keys() & purposes.keys()}
    merged = {name: value for name, value in below.items() if purposes.get(name) not in overridden}
    if above.get("sampling") == "consecutive":
        merged.pop("shuffle_buffer", None)
    if "decay_rate" in above:
        merged["schedule"] = "exponential"
    return merged | dict(above)


def _inherited(parent: Parent, typed: Flags) -> Flags:
    """The model's sizes and cleaning, and the options that its user set explicitly. The options
    that were derived for it are derived again, for the new text and length."""
    model, sizes = parent.model, fine_tuning.sizes_of(parent.model.architecture)
    for name, size in sizes.items():
        if typed.get(name, size) != size:
            raise fine_tuning.differs(f"--{name} is {typed[name]}", parent.name, size)
    architecture = sizes | {"model": model.architecture.model}
    if parent.is_pretrained:
        return architecture

    new, old = (TrainOptions.of(flags).with_absolute_paths() for flags in (typed, parent.flags))
    if not (old.sources or new.sources):
        raise CharRNNError(
            f"{parent.name} doesn't say what it was trained on. Name the text with --data."
        )
    if not new.has_cut:
        model.require_separator()
    names = parent.flags.keys() - TrainOptions.names_where(inherited="never")
    if new.sources and new.sources != old.sources:
        names -= TrainOptions.names_where(inherited="same_text")
    reading = model.record_options | model.cleaning.as_options()
    reading |= {"tokens": "word" if model.tokenizer.has_words else None}
    kept = {name: parent.flags[name] for name in names}
    return kept | {name: value for name, value in reading.items() if value} | architecture


def _obstacle(options: TrainOptions, cell: Cell, corpus: Corpus) -> str:
    """Name what rules out every pretrained model, if anything does."""
    reasons = {
        "--from_scratch": options.from_scratch,
        "--preset": options.preset,
        "--tokens": options.tokens == "word",
        "--encoding": corpus.cleaning.raw_bytes,
        "the edit to the LSTM" if cell.name == "lstm" else "--model": cell.standard != "lstm",
    }
    return " and ".join(name for name, applies in reasons.items() if applies)


def _other_sizes(flags: Flags, architecture: Architecture) -> str:
    """Name the flags that ask for other sizes than a pretrained model has."""
    sizes = fine_tuning.sizes_of(architecture)
    return " and ".join(
        f"--{name}" for name, size in sizes.items() if flags.get(name, size) != size
    )
