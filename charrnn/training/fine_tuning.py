"""--init_from: what a new run takes from an earlier model. That is some of its options, its
weights, and the knowledge of which text it has trained on."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from charrnn.architecture import Architecture
from charrnn.arrays import Weights
from charrnn.cells import Cell
from charrnn.data.corpus import Corpus, Stream
from charrnn.data.splits import TRAIN, History, Split, choose_split
from charrnn.data.tokenizer import Tokenizer
from charrnn.errors import CharRNNError, describe
from charrnn.model_card import pretrained_files
from charrnn.options import TrainOptions
from charrnn.options.base import Flags, Setting
from charrnn.options.train import PRETRAINED
from charrnn.project import SourceFile, find_cell
from charrnn.store import tf1
from charrnn.store.lookup import load_model, locate, pretrained_models
from charrnn.store.model_file import SavedModel
from charrnn.store.run_folder import RunFolder, RunRecord
from charrnn.training import pretrained
from charrnn.training.pretrained import Start, resize_vocab

log = logging.getLogger(__name__)

_NO_HISTORY = "There is no record of which text %s was trained on, so %s. Give new text as %s."


class Parent(NamedTuple):
    """The model that --init_from names."""

    model: SavedModel
    name: str  # its path, or the name of one of the package's models
    flags: Flags  # those of its run, if --init_from names the run's folder
    runs: tuple[RunRecord, ...] = ()  # its own run, and then the ones before that
    texts: tuple[Corpus, ...] = ()  # the texts of those runs
    history: History | None = None
    split: Split | None = None

    @property
    def is_pretrained(self) -> bool:
        return bool(self.model.card) or self.name in pretrained_files()

    @property
    def origin(self) -> str:
        if self.is_pretrained:
            return PRETRAINED
        return f"{PRETRAINED}+model" if PRETRAINED in self.model.origin else "model"

    def text_for(self, options: TrainOptions) -> Corpus | None:
        """The run's own text, unless the options say to read its files in another way."""
        if not (self.runs and self.texts and self.texts[0].sha256 == self.runs[0].data_sha256):
            return None
        own = self.runs[0].config
        if (options.reading, options.all_sources) != (own.reading, own.all_sources):
            return None
        log.info("This is the text that %s holds. To read it again, add --data.", self.name)
        return self.texts[0]

    def split_for(self, corpus: Corpus, options: TrainOptions) -> Split:
        """The same text keeps exactly its split, so that the two runs can be compared."""
        is_same = self.runs and self.runs[0].data_sha256 == corpus.sha256 and not corpus.given_parts
        if self.split and is_same and options.val_frac != 0:
            for name, value in options.pick(["val_frac", "test_frac"]).items():
                if value and value != getattr(self.runs[0].config, name):
                    log.warning("--%s has no effect, as this text keeps its earlier split.", name)
            return self.split
        return choose_split(corpus, options, self.history)

    def start_for(self, tokenizer: Tokenizer, text: Stream) -> Start:
        """A model that came from a pretrained one is fine-tuned by that one's recipe."""
        if PRETRAINED not in self.origin:
            return Start(self.name, self.model)
        if (
            self.model.is_changed
        ):  # NumPy can't run it, so a pretrained model's own gap is measured.
            best = pretrained.best_start(pretrained_models(), tokenizer, text)
            return best._replace(name=self.name, model=self.model)
        stored = self.runs[0].config.recipe if self.runs else None
        recipe = stored or pretrained.recipe_of(self.model)
        fitted = pretrained.fit_to_text(self.model, tokenizer, text)
        gap = pretrained.domain_gap(fitted, text, recipe)
        return Start(self.name, fitted if self.is_pretrained else self.model, recipe, gap)


def parent_name(init_from: str) -> str:
    """A sweep stands for its best run, and a folder named like a pretrained model comes first."""
    path, files = locate(init_from), pretrained_files()
    if path in files.values():
        return path.stem
    return str(path.absolute() if str(path) in files else path)


def load_parent(init_from: str) -> Parent:
    name = parent_name(init_from)
    if name in pretrained_files():
        return Parent(load_model(pretrained_files()[name]), name, {})
    model, folder = load_model(Path(name)), RunFolder.around(Path(name))
    record = folder.record_of(model)
    parent = Parent(model, name, _flags_in(Path(name), record))
    if (hashes := model.record_hashes) is not None:  # These don't say which were held out.
        parent = parent._replace(history=History.lowest(hashes, np.full(len(hashes), TRAIN, "u1")))
    if not record:
        return parent
    corpus = folder.text(record)
    texts = tuple(filter(None, [corpus, *map(folder.text, record.earlier())]))
    parent = parent._replace(runs=(record, *record.earlier()), texts=texts)
    if stored := folder.read_split():
        return parent._replace(split=stored[0], history=stored[1])
    if corpus and "model" not in record.start:
        split = folder.split_of(record, corpus)
        return parent._replace(split=split, history=History.of(corpus, split))
    return parent


def _flags_in(folder: Path, record: RunRecord | None) -> Flags:
    if folder.is_dir() and record:
        if record.state != "finished":
            log.warning(
                "The run in %s is unfinished. --resume would continue it exactly; "
                "--init_from starts a new schedule from its best model.",
                folder,
            )
        return record.flags
    if tf1.is_save_folder(folder):
        flags = tf1.read_flags(folder)
        # That model has trained on all of its text, so none of it can validate the new run.
        kept = {name: flags.get(name) for name in ("data_dir", "seq_length")}
        return TrainOptions.validated({"val_frac": 0.0} | kept)
    return {}


def sizes_of(architecture: Architecture) -> dict[str, Setting]:
    names = "rnn_size", "num_layers", "skip_connections"
    return {name: getattr(architecture, name) for name in names}


def cell_in(network: SourceFile, name: str) -> Cell | None:
    """Return the cell of this name that an edited model.py defines."""
    found = network.names.get(name) if network.is_edited else None
    return found if isinstance(found, Cell) else None


def require_same_cell(model: SavedModel, path: str, asked: Cell) -> None:
    own = model.architecture.cell
    if asked.digest != own.digest:
        has = "a cell of that name with other equations" if asked.name == own.name else own.name
        raise differs(f"--model is {asked.name}", path, has)


def cell_of(parent: Parent, asked: str | None, cell: Cell | None, network: SourceFile) -> Cell:
    """The parent's own cell. Another one in --model, or an edit to it in model.py, is refused."""
    own = parent.model.architecture.cell
    if asked:
        require_same_cell(parent.model, parent.name, cell or find_cell(asked, network, own))
    elif edited := cell_in(network, own.name):
        require_same_cell(parent.model, parent.name, edited)
    return own


def differs(asked: str, path: str, has: object) -> CharRNNError:
    return CharRNNError(
        f"{asked}, but the model in {path} has {has}. "
        "Undo that, or start a new run without --init_from or --resume."
    )


def disable_test_if_seen(options: TrainOptions, parent: Parent) -> TrainOptions:
    """A model with no history may have trained on any part of the text."""
    if parent.is_pretrained or parent.history or not options.test_frac:
        return options
    log.warning(_NO_HISTORY, parent.name, "there is no test loss", "--test_data")
    return options.replace(test_frac=0.0)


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
