"""The request for a run that starts now. Flags beat what --init_from hands on, which beats the
preset; the recipe fills in the rest."""

import dataclasses
import logging
import secrets
from pathlib import Path

from charrnn.cells import Cell
from charrnn.corpus.cache import prepare
from charrnn.corpus.tokens import tokenizer_for
from charrnn.edits.cell_lookup import find_cell
from charrnn.edits.network_file import NetworkFile
from charrnn.errors import CharRNNError
from charrnn.options import TrainOptions
from charrnn.options.data import CUT_FLAGS
from charrnn.options.train import STARTER
from charrnn.planning import fine_tuning, starter
from charrnn.planning.held_out import (
    Ancestry,
    ancestry_of,
    without_unsure_test,
    without_unsure_validation,
)
from charrnn.planning.request import Request
from charrnn.sources.example import or_example
from charrnn.sources.progress import Progress, quietly
from charrnn.store.lookup import STARTER_FILE, load_model

log = logging.getLogger(__name__)

_FEWEST_CHARS = 10


def request_new_run(
    flags: TrainOptions, cell: Cell | None = None, progress: Progress = quietly
) -> Request:
    """A `cell` takes the place of the one that --model names."""
    network, start, options = NetworkFile.find(flags.network), None, flags
    if flags.init_from is not None:
        flags = fine_tuning.with_start_located(flags)
        start, handed_on = fine_tuning.inherit(flags)
        fine_tuning.require_its_network(start, flags, network)
        cell = fine_tuning.same_cell(start, flags, cell, network)
        options = flags.over(handed_on)
    options = or_example(options.over_preset())
    if flags.names_text:  # how a model's own text was cut need not fit this one
        options = options.replace(given=options.given - (CUT_FLAGS - flags.given))
    cell = cell or find_cell(options.model, network)
    options = options.replace(model=cell.name).unless_given(seed=secrets.randbelow(1_000_000))
    parent = start if options.init_from != STARTER else None
    ancestry = ancestry_of(parent, Path(options.init_from or "")) if parent else Ancestry()
    if parent and not ancestry.history:
        options = without_unsure_test(options)
    options = options.replace(val_spread=options.spreads_validation)

    corpus = prepare(options, progress)
    if parent and not ancestry.history:
        options = without_unsure_validation(options, parent, ancestry, corpus)
    split = ancestry.split_for(corpus, options)
    tokenizer = tokenizer_for(corpus, split, options)
    if start:
        fine_tuning.require_same_kind(start, corpus, options)
        if options.init_from != STARTER:
            tokenizer = fine_tuning.extend_tokenizer(start, tokenizer)
    request = Request(options, cell, network, corpus, split, tokenizer, start, ancestry=ancestry)
    _require_text(request)
    request = _with_starter(request)
    _check_options(request)
    return request


def _with_starter(request: Request) -> Request:
    """If it was asked for, or may suit. `Request.plan` decides on the latter, by the hardware."""
    options, start, text = request.options, request.start, request.splits.train
    if not start:
        if starter.ruled_out_by(options, request.network) or request.corpus.cleaning.raw_bytes:
            return request
        start = load_model(STARTER_FILE)
        if not starter.knows_script(start, request.tokenizer, text):
            return request
        options = options.replace(init_from=STARTER, **fine_tuning.sizes_of(start))
    elif options.init_from != STARTER and (STARTER not in start.origin or start.changes):
        return request
    fitted = starter.fitted(start, request.tokenizer, text)
    start = fitted if options.init_from == STARTER else start
    distance = starter.distance(fitted, text)
    return dataclasses.replace(request, options=options, start=start, distance=distance)


def _require_text(request: Request) -> None:
    if len(train := request.splits.train) < _FEWEST_CHARS:
        raise CharRNNError(
            f"Not enough data: there are {train.chars} characters to train on, and at least "
            f"{_FEWEST_CHARS} are needed. Add text; 10,000 characters or more give a usable model."
        )


def _check_options(request: Request) -> None:
    options, (_, val, test) = request.settled_options(), request.splits
    if options.shuffle_buffer and options.sampling != "random":
        raise CharRNNError("--shuffle_buffer is for random windows. Add --sampling random.")
    if len(val) < 2 and options.patience:
        raise CharRNNError(
            "--patience needs validation text, and there is none. Add text, or raise --val_frac."
        )
    if len(test) < 2 and options.test_frac:
        advice = "Raise --test_frac."
        if request.ancestry.history:
            advice = "It can only come from text that the model has not trained on."
        log.warning("The test part is too small to score, so there is no test loss. %s", advice)
