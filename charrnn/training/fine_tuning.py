"""--init_from: a new run that starts from a saved model."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from charrnn.arrays import Weights
from charrnn.config import RUN_LENGTHS, DataOptions, TrainOptions
from charrnn.data.corpus import Corpus
from charrnn.data.vocabulary import Vocabulary, describe
from charrnn.errors import CharRNNError
from charrnn.store import original
from charrnn.store.lookup import load_model
from charrnn.store.model_file import SavedModel
from charrnn.store.run_folder import RunFolder
from charrnn.training.paths import with_absolute_paths

log = logging.getLogger(__name__)

_SIZES = ("model", "rnn_size", "num_layers", "skip_connections")
_OF_ONE_RUN = {
    *RUN_LENGTHS,
    *("save_dir", "log_dir", "resume", "init_from", "preset", "seed", "patience", "val_every"),
    *("device", "kernel", "threads", "precision"),
}


def inherit(given: dict[str, Any]) -> tuple[SavedModel, dict[str, Any]]:
    """The model, and the options that it hands on: its sizes, its cleaning, and what its user
    chose. What we had derived is derived again, for the new text and length."""
    path = Path(given["init_from"])
    model = load_model(path)
    sizes = {name: getattr(model.architecture, name) for name in _SIZES}
    for name in sizes.keys() & given.keys():
        if given[name] != sizes[name]:
            raise CharRNNError(
                f"--{name} is {given[name]}, but the model in {path} has {sizes[name]}. "
                "Leave the flag out, or start afresh without --init_from."
            )

    saved = _saved_options(path)
    old_source, new_source = _source(saved), _source(given)
    if not (old_source or new_source):
        raise CharRNNError(f"{path} doesn't say what it was trained on. Name the text with --data.")
    if new_source and new_source != old_source:
        # How the old files were cut, filtered and split says nothing of the new ones.
        saved = {name: value for name, value in saved.items() if name not in DataOptions.names()}
    reading = model.cutting | model.cleaning.as_options()
    reading = {name: value for name, value in reading.items() if value}
    return model, saved | reading | sizes


def _source(options: dict[str, Any]) -> Any:
    absolute = with_absolute_paths(options)
    return absolute.get("data") or absolute.get("data_dir")


def _saved_options(path: Path) -> dict[str, Any]:
    folder = RunFolder(path)
    if record := folder.read_record():
        if record.state != "finished":
            log.warning(
                "The run in %s is unfinished. --resume would go on with it exactly; "
                "--init_from starts a new schedule from its best model.",
                path,
            )
        names = {*record.chosen, "data", "data_dir"} - _OF_ONE_RUN
        return {name: record.plan[name] for name in names if record.plan[name] not in (None, [])}
    if original.is_save_folder(path):
        flags = original.read_flags(path)
        handed_on = {name: flags[name] for name in flags.keys() & {"data_dir", "seq_length"}}
        # It has read all of its text, so none of that can validate it.
        return TrainOptions.of(handed_on).pick(handed_on) | {"val_frac": 0.0}
    return {}


def extend_vocabulary(model: SavedModel, corpus: Corpus) -> Vocabulary:
    """Old characters keep their ids, and new ones follow them."""
    if model.cleaning.raw_bytes != corpus.cleaning.raw_bytes:
        raise CharRNNError("A model of bytes and a model of characters can't continue each other.")
    new = model.vocabulary.missing(corpus.vocabulary.chars)
    if new:
        log.warning("New to the model, and added to its vocabulary: %s", describe(new, 60))
    return Vocabulary([*model.vocabulary.chars, *new])


def extend_weights(old: Weights, fresh: Weights) -> Weights:
    """A new character starts with a fresh embedding, and as unlikely as the rarest old ones."""
    known, added = len(old["head.bias"]), len(fresh["head.bias"]) - len(old["head.bias"])
    rare = np.argsort(old["head.bias"])[: max(known // 10, 1)]
    weights = old | {"embedding": np.concatenate([old["embedding"], fresh["embedding"][known:]])}
    for name in ("head.kernel", "head.bias"):
        like_rare = old[name][..., rare].mean(axis=-1, keepdims=True).repeat(added, axis=-1)
        weights[name] = np.concatenate([old[name], like_rare], axis=-1)
    return weights
