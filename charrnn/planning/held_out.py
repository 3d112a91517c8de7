"""Keeping a run's held-out text held out, when the run is resumed or its model is fine-tuned."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from charrnn.corpus.cache import find_again, find_cached, has_cache
from charrnn.corpus.corpus import Corpus
from charrnn.corpus.positional_split import positional_split
from charrnn.corpus.splitting import TRAIN, History, Split, choose_split
from charrnn.options import TrainOptions
from charrnn.store.run_folder import RunFolder
from charrnn.store.run_record import RunRecord
from charrnn.store.saved_model import SavedModel
from charrnn.store.split_file import read_split

log = logging.getLogger(__name__)

_NO_HISTORY = "There is no record of which text %s was trained on, so %s. Give new text as %s."


class Ancestry(NamedTuple):
    """What is known of the text that a run's starting model has read."""

    history: History | None = None
    runs: tuple[RunRecord, ...] = ()  # the model's own, and then those before it
    split: Split | None = None  # of its own run

    def split_for(self, corpus: Corpus, options: TrainOptions) -> Split:
        """The same text keeps exactly its split, so that the two runs can be compared."""
        is_same = self.runs and self.runs[0].data_sha256 == corpus.sha256 and not corpus.given_parts
        if self.split and is_same and options.val_frac != 0:
            return self.split
        return choose_split(corpus, options, self.history)


def split_of(folder: RunFolder, record: RunRecord, corpus: Corpus) -> Split:
    """The split that a stored run had."""
    if record.options.data_version < 3:
        return positional_split(corpus, record.options)
    stored = read_split(folder)
    if stored and stored[0].starts[-1] < len(corpus.ids):
        return stored[0]
    return choose_split(corpus, record.options)


def ancestry_of(model: SavedModel, path: Path) -> Ancestry:
    """Call this before the new text is prepared, which may replace the old one in the cache."""
    folder = RunFolder.around(path)
    record = folder.record_of(model)
    runs = (record, *record.earlier()) if record else ()
    if record and (stored := read_split(folder)):
        return Ancestry(stored[1], runs, stored[0])
    if record and "model" not in record.start:
        corpus = find_again(record.options, record.data_sha256)
        if corpus and corpus.sha256 == record.data_sha256:
            split = split_of(folder, record, corpus)
            return Ancestry(History.of(corpus, split), runs, split)
    if (hashes := model.record_hashes) is not None:  # These don't say which were held out.
        return Ancestry(History.lowest(hashes, np.full(len(hashes), TRAIN, np.uint8)), runs)
    return Ancestry(None, runs)


def texts_of(runs: Iterable[RunRecord]) -> list[Corpus]:
    """Those that are still at hand. A fine-tuned model can quote them too."""
    found = (find_cached(run.options, run.data_sha256) or _read_aside(run) for run in runs)
    return [corpus for corpus in found if corpus]


def _read_aside(run: RunRecord) -> Corpus | None:
    """A cache that holds other text may be in use by a later run, so it is not rebuilt."""
    return None if has_cache(run.options) else find_again(run.options, run.data_sha256)


def without_unsure_test(options: TrainOptions) -> TrainOptions:
    """For a starting model with no history, which may have trained on any part of the text."""
    if not options.test_frac:
        return options
    log.warning(_NO_HISTORY, options.init_from, "there is no test loss", "--test_data")
    return options.replace(test_frac=0.0, given=options.given - {"test_frac"})


def without_unsure_validation(
    options: TrainOptions, model: SavedModel, ancestry: Ancestry, corpus: Corpus
) -> TrainOptions:
    """The same, if there are signs that it has read this text and held out another part of it."""
    sources = set(options.with_absolute_paths().sources)
    had_files = any(sources & {*run.options.with_absolute_paths().sources} for run in ancestry.runs)
    # Tokens are numbered by their frequency, so another text hardly ever gives the same order.
    had_text = had_files or model.tokenizer.tokens == corpus.tokenizer.tokens
    had_split = model.run_id and all(
        model.settings.get(name) == value
        for name, value in options.pick(["val_frac", "val_spread"]).items()
    )
    if not had_text or had_split or options.val_frac == 0 or corpus.given_sizes(options)[1]:
        return options
    log.warning(_NO_HISTORY, options.init_from, "validation is off", "--val_data")
    return options.replace(val_frac=0.0)
