"""Refusing a run that can't work, and warning about one that will disappoint."""

import logging
import math
from functools import partial
from pathlib import Path

import psutil

from charrnn.architecture import Architecture
from charrnn.data.corpus import MAX_LIST_ITEM_CHARS, Splits
from charrnn.data.loader import count_batches
from charrnn.errors import CharRNNError
from charrnn.options import RunConfig, TrainOptions
from charrnn.options.train import PRETRAINED
from charrnn.project import SourceFile, wrong_network
from charrnn.store.model_file import SavedModel
from charrnn.store.run_folder import RunFolder, RunRecord
from charrnn.training.defaults import OUT_OF_DOMAIN, Hardware
from charrnn.training.inputs import RunInputs

log = logging.getLogger(__name__)

_MIN_CHARS = 10
_is_close = partial(math.isclose, rel_tol=1e-5)


def check_text(options: TrainOptions, splits: Splits, has_history: bool) -> None:
    if len(splits.train) < _MIN_CHARS:
        raise CharRNNError(
            f"Not enough data: there are {splits.train.chars} characters to train on, and at least "
            f"{_MIN_CHARS} are needed. Add text; 10,000 characters or more give a usable model."
        )
    if options.batch_size and options.seq_length:  # This needn't wait for Keras to start.
        count_batches(len(splits.train), options.as_class(RunConfig))
    if options.shuffle_buffer and options.sampling != "random":
        raise CharRNNError("--shuffle_buffer is for random windows. Add --sampling random.")
    if len(splits.val) < 2 and options.patience:
        raise CharRNNError(
            "--patience needs validation text, and there is none. Add text, or raise --val_frac."
        )
    if len(splits.test) < 2 and options.test_frac:
        advice = "Raise --test_frac."
        if has_history:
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
    has_sentences = not 0 < inputs.corpus.longest_record <= MAX_LIST_ITEM_CHARS
    is_familiar = origin == PRETRAINED and (config.domain_gap or 0) < OUT_OF_DOMAIN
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
    if origin == "scratch" and inputs.obstacle:
        advice += f", or remove {inputs.obstacle} to use a pretrained model"
    return f"{chars:,} characters are few for {start}, so its samples will be poor. {advice}."


def require_same_network(
    file: SourceFile, model: SavedModel, run: RunRecord | None, path: Path
) -> None:
    """A changed network must not get lost. The file's results decide that, and not its text."""
    if not (model.is_changed or (run and run.network)):
        return
    from charrnn.network.user_code import KerasNetwork, training_probe

    copy = RunFolder.around(path).network_copy
    is_same = file.is_edited and not (model.is_changed and KerasNetwork.load(file, model) is None)
    is_copy = copy.is_file() and copy.read_bytes() == file.content
    if is_same and run and run.network_probe is not None and not is_copy:  # Format 2 has no probe.
        is_same = _is_close(training_probe(file, model.architecture), run.network_probe)
    if not is_same:
        raise wrong_network(path, file, copy)


def probe_if_changed(file: SourceFile, architecture: Architecture) -> float | None:
    """The file's training probe, or None if it trains exactly as the reference does."""
    if not file.is_edited:
        return None
    from charrnn.network.user_code import training_probe

    probe = training_probe(file, architecture)
    return None if _is_close(probe, training_probe(None, architecture)) else probe
