"""From what the user asked for to a run that can start. Nothing here imports TensorFlow or writes
to the run's folder, so a mistake costs no time and no files."""

import dataclasses
import hashlib
import logging
import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np

from charrnn.config import PRESETS, RUN_LENGTHS, DataOptions, TrainOptions
from charrnn.data.cache import prepare
from charrnn.data.corpus import Corpus, Splits
from charrnn.data.example import default_source
from charrnn.data.loader import require_batches
from charrnn.data.progress import Progress
from charrnn.data.vocabulary import Vocabulary
from charrnn.errors import CharRNNError
from charrnn.store.model_file import SavedModel
from charrnn.training import recipe
from charrnn.training.fine_tuning import extend_vocabulary, inherit
from charrnn.training.paths import PATHS

log = logging.getLogger(__name__)

_FEWEST_CHARS = 10


@dataclass
class Plan:
    """A run's text and vocabulary, and those of its settings that are settled."""

    known: dict[str, Any]
    chosen: list[str]  # the names in `known` that the user stands behind
    corpus: Corpus
    vocabulary: Vocabulary
    start: SavedModel | None = None  # the weights to begin with

    def __post_init__(self) -> None:
        splits = self.corpus.split(self.known.get("val_frac"), self.known.get("test_frac", 0))
        self.splits: Splits = splits.renumbered(self.corpus.vocabulary, self.vocabulary)

    def options(self, replicas: int = 1, budget: recipe.Budget | None = None) -> TrainOptions:
        chars = len(self.splits.train)
        options = recipe.complete(self.known, chars, len(self.vocabulary), replicas, budget)
        require_batches(chars, options.batch_size, options.seq_length, options.sampling)
        if options.batch_size % replicas:
            raise CharRNNError(
                f"--batch_size {options.batch_size} can't be shared evenly by {replicas} devices. "
                f"Give a multiple of {replicas}."
            )
        return options

    def model_template(self, options: TrainOptions) -> SavedModel:
        """All of the model but its weights."""
        hashes, longest = self.corpus.record_hashes, self.corpus.longest_record
        if hashes is not None:
            earlier = self.start.record_hashes if self.start else None
            hashes = np.unique(hashes) if earlier is None else np.union1d(hashes, earlier)
        settings = {n: v for n, v in dataclasses.asdict(options).items() if n not in PATHS}
        sizes = recipe.architecture(options, len(self.vocabulary))
        return SavedModel(
            sizes, {}, self.vocabulary, self.corpus.cleaning, settings, hashes, longest
        )

    def validation_hash(self) -> str | None:
        """Equal for runs whose validation losses can be compared."""
        val, digest = self.splits.val, hashlib.sha256()
        codes = np.array(list(map(ord, self.vocabulary.chars)), "<u4")
        for start in range(0, len(val), 1 << 20):
            digest.update(codes[val.take(np.arange(start, min(start + (1 << 20), len(val))))].data)
        return digest.hexdigest()[:16] if len(val) > 1 else None


def plan_new_run(given: dict[str, Any], progress: Progress) -> Plan:
    start, saved = inherit(given) if "init_from" in given else (None, {})
    chosen = _by_precedence(PRESETS.get(given.get("preset", ""), {}), saved, given)
    known = {"seed": secrets.randbelow(1_000_000)} | chosen
    if not known.keys() & {"data", "data_dir"}:
        known |= default_source()
    corpus = prepare(DataOptions.among(known), progress)
    vocabulary = extend_vocabulary(start, corpus) if start else corpus.vocabulary
    plan = Plan(known, sorted(chosen), corpus, vocabulary, start)
    _check_sizes(plan)
    return plan


def _by_precedence(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win. Some options say one thing in different ways, so they win together."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for group in (RUN_LENGTHS, ("data", "data_dir"), ("records", "record_separator")):
            if layer.keys() & group:
                merged = {name: value for name, value in merged.items() if name not in group}
        if layer.get("sampling") == "consecutive":
            merged.pop("shuffle_buffer", None)
        merged |= {"schedule": "exponential"} | layer if "decay_rate" in layer else layer
    return merged


def _check_sizes(plan: Plan) -> None:
    train, val, test = plan.splits
    if len(train) < _FEWEST_CHARS:
        raise CharRNNError(
            f"Not enough data: there are {train.chars} characters to train on, and at least "
            f"{_FEWEST_CHARS} are needed. Add text; 10,000 characters or more give a usable model."
        )
    options = plan.options()
    if options.shuffle_buffer and options.sampling != "random":
        raise CharRNNError("--shuffle_buffer is for random windows. Add --sampling random.")
    if len(val) < 2 and options.patience:
        raise CharRNNError("--patience needs validation text, and there is none. Raise --val_frac.")
    if len(test) < 2 and options.test_frac:
        log.warning("The test part is too small to score. Raise --test_frac.")
