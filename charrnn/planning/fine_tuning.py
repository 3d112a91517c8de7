"""--init_from: a new run that starts from a saved model."""

import logging
from pathlib import Path

import numpy as np

from charrnn.arrays import Weights
from charrnn.cells import Cell
from charrnn.corpus.corpus import Corpus
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.edits.cell_lookup import find_cell
from charrnn.edits.network_file import NetworkFile, file_for
from charrnn.errors import CharRNNError, describe
from charrnn.options import RUN_LENGTHS, DataOptions, TrainOptions
from charrnn.options.declaring import Setting
from charrnn.options.train import STARTER
from charrnn.store import original
from charrnn.store.lookup import STARTER_FILE, load_model, locate
from charrnn.store.run_folder import RunFolder
from charrnn.store.saved_model import SavedModel

log = logging.getLogger(__name__)

_SIZES = ("rnn_size", "num_layers", "skip_connections")
_OF_ONE_RUN = {
    *RUN_LENGTHS,
    *("save_dir", "log_dir", "resume", "init_from", "preset", "seed", "patience", "val_every"),
    *("from_scratch", "network", "backend", "device", "kernel", "threads", "precision"),
}


def with_start_located(flags: TrainOptions) -> TrainOptions:
    """From here on, --init_from is a model's own path, or else STARTER."""
    if flags.init_from is None or (path := locate(flags.init_from)) == STARTER_FILE:
        return flags
    return flags.replace(init_from=str(path.absolute() if str(path) == STARTER else path))


def inherit(flags: TrainOptions) -> tuple[SavedModel, TrainOptions]:
    """The model, and the options that it hands on: its sizes, its cleaning, and what its user
    chose. What we had derived is derived again, for the new text and length."""
    path = Path(flags.init_from or "")
    model = load_model(STARTER_FILE if flags.init_from == STARTER else path)
    sizes, cell = sizes_of(model), {"model": model.architecture.model}
    for name, value in flags.pick(flags.given & sizes.keys()).items():
        if value != sizes[name]:
            raise _differs(f"--{name} is {value}", path, sizes[name])

    if flags.init_from == STARTER:
        return model, TrainOptions.of(sizes | cell)
    saved = _saved_options(model, path)
    if not (saved.names_text or flags.names_text):
        raise CharRNNError(f"{path} doesn't say what it was trained on. Name the text with --data.")
    model.require_separator(flags.given)
    kept = saved.given
    if (
        flags.names_text
        and len({each.with_absolute_paths().sources for each in (flags, saved)}) > 1
    ):
        # How the old files were cut, filtered and split says nothing of the new ones.
        kept -= set(DataOptions.names())
    reading = model.record_options | model.cleaning.as_options()
    reading |= {"tokens": model.tokenizer.has_words and "word"}
    reading = {name: value for name, value in reading.items() if value}
    return model, TrainOptions.of(saved.pick(kept) | reading | sizes | cell)


def sizes_of(model: SavedModel) -> dict[str, Setting]:
    return {name: getattr(model.architecture, name) for name in _SIZES}


def require_its_network(model: SavedModel, flags: TrainOptions, network: NetworkFile) -> None:
    """A changed network may be changed further, but never becomes the standard one unasked."""
    if model.changes and not network.changed_source and not network.is_named:
        path = Path(flags.init_from or "")
        file_for(model.changes.digest, flags.network, path, RunFolder.around(path).network_copy)


def same_cell(
    model: SavedModel, flags: TrainOptions, cell: Cell | None, network: NetworkFile
) -> Cell:
    """The model's own, which must be the one that is asked for, if one is."""
    own, path = model.architecture.cell, flags.init_from or flags.save_dir
    if "model" in flags.given and (asked := cell or find_cell(flags.model, network, own)) != own:
        has = "a cell of that name with other equations" if asked.name == own.name else own.name
        raise _differs(f"--model is {asked.name}", Path(path), has)
    return own


def _differs(asked: str, path: Path, has: object) -> CharRNNError:
    return CharRNNError(
        f"{asked}, but the model in {path} has {has}. "
        "Leave the flag out, or start afresh without --init_from or --resume."
    )


def _saved_options(model: SavedModel, path: Path) -> TrainOptions:
    if path.is_dir() and (record := RunFolder(path).record_of(model)):
        if record.state != "finished":
            log.warning(
                "The run in %s is unfinished. --resume would go on with it exactly; "
                "--init_from starts a new schedule from its best model.",
                path,
            )
        names = (record.options.given | {"data", "data_dir"}) - _OF_ONE_RUN
        return TrainOptions.of(record.options.pick(names))
    if original.is_save_folder(path):
        flags = original.read_flags(path)
        handed_on = {name: flags.get(name) for name in ("data_dir", "seq_length")}
        # It has read all of its text, so none of that can validate it.
        return TrainOptions.of(handed_on | {"val_frac": 0.0})
    return TrainOptions()


def require_same_kind(model: SavedModel, corpus: Corpus, options: TrainOptions) -> None:
    if model.tokenizer.has_words != (options.tokens == "word"):
        raise CharRNNError("A model of words and a model of characters can't continue each other.")
    if model.cleaning.raw_bytes != corpus.cleaning.raw_bytes:
        raise CharRNNError("A model of bytes and a model of characters can't continue each other.")


def extend_tokenizer(model: SavedModel, own: Tokenizer) -> Tokenizer:
    tokenizer = model.tokenizer.extended(own)
    known = set(model.tokenizer.names)
    if new := [name for name in tokenizer.names if name not in known]:
        log.warning("New to the model, and added to its vocabulary: %s", describe(new, 60))
    return tokenizer


def carry_weights_over(old: SavedModel, fresh: Weights, tokenizer: Tokenizer) -> Weights:
    """Into a network that may know more tokens, or be a changed one."""
    weights = _for_tokens(old, fresh, tokenizer)
    fitting = {n: w for n, w in weights.items() if n in fresh and w.shape == fresh[n].shape}
    for others, fate in (fresh, "start afresh"), (weights, "have no place in it"):
        if names := [name for name in others if name not in fitting]:
            log.warning("The network has changed, so these weights %s: %s", fate, describe(names))
    return fresh | fitting


def _for_tokens(model: SavedModel, fresh: Weights, tokenizer: Tokenizer) -> Weights:
    """A new token starts with a fresh embedding, and as unlikely as the rarest old ones."""
    weights = dict(model.weights)
    old_ids = np.array([model.tokenizer.ids.get(token, -1) for token in tokenizer.tokens])
    is_new = old_ids < 0
    if "embedding" in weights.keys() & fresh.keys():
        rows = weights["embedding"][old_ids]
        if rows.shape == fresh["embedding"].shape:
            weights["embedding"] = np.where(is_new[:, None], fresh["embedding"], rows)
    if {"head.kernel", "head.bias"} <= weights.keys():
        rare = np.argsort(weights["head.bias"])[: max(len(model.tokenizer) // 10, 1)]
        for name in ("head.kernel", "head.bias"):
            like_rare = weights[name][..., rare].mean(axis=-1, keepdims=True)
            weights[name] = np.where(is_new, like_rare, weights[name][..., old_ids])
    return weights
