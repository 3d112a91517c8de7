"""--init_from: what a new run takes from an earlier model. That is some of its options, its
weights, and the knowledge of which text it has trained on."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Weights
from charrnn.cells import Cell
from charrnn.data.cache import find_cached, find_or_rebuild, has_cache
from charrnn.data.corpus import Corpus
from charrnn.data.splits import TRAIN, History, Split, choose_split, positional_split
from charrnn.data.tokenizer import Tokenizer
from charrnn.errors import CharRNNError, describe
from charrnn.model_card import pretrained_files
from charrnn.options import TrainOptions
from charrnn.options.base import Setting
from charrnn.project import SourceFile, find_cell
from charrnn.store import tf1
from charrnn.store.lookup import load_model, locate
from charrnn.store.model_file import SavedModel
from charrnn.store.run_folder import RunFolder, RunRecord
from charrnn.training.pretrained import resize_vocab

log = logging.getLogger(__name__)

_NO_HISTORY = "There is no record of which text %s was trained on, so %s. Give new text as %s."


class Parent(NamedTuple):
    """The model that --init_from names."""

    model: SavedModel
    name: str  # This is its path, or the name of one of the package's models.
    runs: tuple[RunRecord, ...] = ()  # Its own run comes first, and then the ones before that.
    history: History | None = None
    split: Split | None = None

    @property
    def is_pretrained(self) -> bool:
        return bool(self.model.card) or self.name in pretrained_files()

    def split_for(self, corpus: Corpus, options: TrainOptions) -> Split:
        """The same text keeps exactly its split, so that the two runs can be compared."""
        is_same = self.runs and self.runs[0].data_sha256 == corpus.sha256 and not corpus.given_parts
        if self.split and is_same and options.val_frac != 0:
            for name in options.given & {"val_frac", "test_frac"}:
                if getattr(options, name) != getattr(self.runs[0].config, name):
                    log.warning("--%s has no effect, as this text keeps its earlier split.", name)
            return self.split
        return choose_split(corpus, options, self.history)


def parent_name(init_from: str) -> str:
    """A sweep stands for its best run, and a folder named like a pretrained model comes first."""
    path, files = locate(init_from), pretrained_files()
    if path in files.values():
        return path.stem
    return str(path.absolute() if str(path) in files else path)


def load_parent(init_from: str) -> Parent:
    """Call this before the new text is prepared, which may replace the old one in the cache."""
    name = parent_name(init_from)
    if name in pretrained_files():
        return Parent(load_model(pretrained_files()[name]), name)
    model, folder = load_model(Path(name)), RunFolder.around(Path(name))
    record = folder.record_of(model)
    parent = Parent(model, name, (record, *record.earlier()) if record else ())
    if record and (stored := folder.read_split()):
        return parent._replace(split=stored[0], history=stored[1])
    if record and "model" not in record.start:
        corpus = find_or_rebuild(record.config, record.data_sha256)
        if corpus and corpus.sha256 == record.data_sha256:
            split = split_of(folder, record, corpus)
            return parent._replace(split=split, history=History.of(corpus, split))
    if (hashes := model.record_hashes) is not None:  # These don't say which were held out.
        return parent._replace(
            history=History.lowest(hashes, np.full(len(hashes), TRAIN, np.uint8))
        )
    return parent


def split_of(folder: RunFolder, record: RunRecord, corpus: Corpus) -> Split:
    """The split that a stored run had."""
    if record.config.data_version < 3:
        return positional_split(corpus, record.config)
    stored = folder.read_split()
    if stored and stored[0].starts[-1] < len(corpus.ids):
        return stored[0]
    return choose_split(corpus, record.config)


def texts_of(runs: Iterable[RunRecord]) -> list[Corpus]:
    """The texts of these runs that are still at hand. A fine-tuned model can quote them too."""
    corpora = []
    for run in runs:
        # A cache that holds other text may be in use by a later run, so it is not rebuilt.
        find = find_cached if has_cache(run.config) else find_or_rebuild
        if corpus := find(run.config, run.data_sha256):
            corpora.append(corpus)
    return corpora


def inherited_options(parent: Parent, options: TrainOptions) -> dict[str, Setting]:
    """The model's sizes and cleaning, and the options that its user set explicitly. The options
    that were derived for it are derived again, for the new text and length."""
    model, sizes = parent.model, sizes_of(parent.model)
    for name, value in options.pick(options.given & sizes.keys()).items():
        if value != sizes[name]:
            raise _differs(f"--{name} is {value}", parent.name, sizes[name])
    architecture = sizes | {"model": model.architecture.model}
    if parent.is_pretrained:
        return architecture

    stored = _stored_options(parent)
    if not (stored.sources or options.sources):
        raise CharRNNError(
            f"{parent.name} doesn't say what it was trained on. Name the text with --data."
        )
    model.require_separator(options.given)
    names = stored.given - TrainOptions.names_where(inherited="never")
    if (
        options.sources
        and options.with_absolute_paths().sources != stored.with_absolute_paths().sources
    ):
        names -= TrainOptions.names_where(inherited="same_text")
    reading = model.record_options | model.cleaning.as_options()
    reading |= {"tokens": "word" if model.tokenizer.has_words else None}
    return (
        stored.pick(names)
        | {name: value for name, value in reading.items() if value}
        | architecture
    )


def _stored_options(parent: Parent) -> TrainOptions:
    path = Path(parent.name)
    if path.is_dir() and parent.runs:
        config = parent.runs[0].config
        if parent.runs[0].state != "finished":
            log.warning(
                "The run in %s is unfinished. --resume would continue it exactly; "
                "--init_from starts a new schedule from its best model.",
                path,
            )
        return TrainOptions.of(config.pick(config.given | {"data", "data_dir"}))
    if tf1.is_save_folder(path):
        flags = tf1.read_flags(path)
        # That model has trained on all of its text, so none of it can validate the new run.
        return TrainOptions.of(
            {"val_frac": 0.0} | {name: flags.get(name) for name in ("data_dir", "seq_length")}
        )
    return TrainOptions()


def sizes_of(model: SavedModel) -> dict[str, Setting]:
    names = "rnn_size", "num_layers", "skip_connections"
    return {name: getattr(model.architecture, name) for name in names}


def is_same_cell(first: Cell, second: Cell) -> bool:
    return first == second or bool(first.standard and first.standard == second.standard)


def cell_in(network: SourceFile, name: str) -> Cell | None:
    """Return the cell of this name that an edited model.py defines."""
    found = network.names.get(name) if network.is_edited else None
    return found if isinstance(found, Cell) else None


def require_same_cell(model: SavedModel, path: str, asked: Cell) -> None:
    own = model.architecture.cell
    if not is_same_cell(asked, own):
        has = "a cell of that name with other equations" if asked.name == own.name else own.name
        raise _differs(f"--model is {asked.name}", path, has)


def cell_of(parent: Parent, options: TrainOptions, cell: Cell | None, network: SourceFile) -> Cell:
    """The parent's own cell. Another one in --model, or an edit to it in model.py, is refused."""
    own = parent.model.architecture.cell
    if "model" in options.given:
        require_same_cell(parent.model, parent.name, cell or find_cell(options.model, network, own))
    elif edited := cell_in(network, own.name):
        require_same_cell(parent.model, parent.name, edited)
    return own


def _differs(asked: str, path: str, has: object) -> CharRNNError:
    return CharRNNError(
        f"{asked}, but the model in {path} has {has}. "
        "Undo that, or start a new run without --init_from or --resume."
    )


def disable_test_if_seen(options: TrainOptions, parent: Parent) -> TrainOptions:
    """A model with no history may have trained on any part of the text."""
    if parent.is_pretrained or parent.history or not options.test_frac:
        return options
    log.warning(_NO_HISTORY, parent.name, "there is no test loss", "--test_data")
    return options.replace(test_frac=0.0, given=options.given - {"test_frac"})


def disable_validation_if_seen(
    options: TrainOptions, parent: Parent, corpus: Corpus
) -> TrainOptions:
    """Turn validation off if a model with no history seems to have trained on this very text."""
    if (
        parent.is_pretrained
        or parent.history
        or options.val_frac == 0
        or corpus.given_sizes(options)[1]
    ):
        return options
    model, sources = parent.model, set(options.with_absolute_paths().sources)
    had_files = any(sources & {*run.config.with_absolute_paths().sources} for run in parent.runs)
    # Tokens are numbered by their frequency, so another text hardly ever gives the same order.
    had_text = had_files or model.tokenizer.tokens == corpus.tokenizer.tokens
    split = options.pick(["val_frac", "val_spread"])
    # Only a split by content holds out the same passages after the text has changed.
    had_split = model.run_id and options.val_spread and split.items() <= model.settings.items()
    if not had_text or had_split:
        return options
    log.warning(_NO_HISTORY, parent.name, "validation is off", "--val_data")
    return options.replace(val_frac=0.0)


def tokenizer_from(parent: Parent, own: Tokenizer, corpus: Corpus) -> Tokenizer:
    """`own` is the new text's tokenizer. A pretrained model takes it; any other adds it."""
    model = parent.model
    if model.tokenizer.has_words != own.has_words:
        raise CharRNNError("A model of words and a model of characters can't continue each other.")
    if model.cleaning.raw_bytes != corpus.cleaning.raw_bytes:
        raise CharRNNError("A model of bytes and a model of characters can't continue each other.")
    if parent.is_pretrained:
        return own
    tokenizer, known = model.tokenizer.extended(own), set(model.tokenizer.names)
    if new := [name for name in tokenizer.names if name not in known]:
        log.warning("These tokens are new, and are added to the vocabulary: %s", describe(new, 60))
    return tokenizer


def transfer_weights(
    old: SavedModel, fresh: Weights, tokenizer: Tokenizer, *, warns: bool = True
) -> Weights:
    """Copy the weights that fit into a network which may have more tokens, or other layers.

    A new token gets a fresh embedding, and starts as improbable as the rarest old ones.
    """
    fallback = {}
    if "embedding" in old.weights.keys() & fresh.keys():
        is_same_width = old.weights["embedding"].shape[1:] == fresh["embedding"].shape[1:]
        if is_same_width and len(fresh["embedding"]) == len(tokenizer):
            fallback["embedding"] = fresh["embedding"]
    if {"head.kernel", "head.bias"} <= old.weights.keys():
        rare = np.argsort(old.weights["head.bias"])[: max(len(old.tokenizer) // 10, 1)]
        for name in "head.kernel", "head.bias":
            fallback[name] = old.weights[name][..., rare].mean(axis=-1, keepdims=True)
    old_ids = np.array([old.tokenizer.ids.get(token, -1) for token in tokenizer.tokens])
    weights = resize_vocab(old.weights, old_ids, fallback)

    fitting = {
        name: weight
        for name, weight in weights.items()
        if name in fresh and weight.shape == fresh[name].shape
    }
    for others, fate in (fresh, "start afresh"), (weights, "are dropped"):
        if warns and (names := [name for name in others if name not in fitting]):
            log.warning("The network has changed, so these weights %s: %s", fate, describe(names))
    return fresh | fitting
