"""The request for a run that starts now. Flags beat what --init_from hands on, which beats the
preset; the recipe fills in the rest."""

import logging
import secrets

from charrnn.cells import Cell
from charrnn.corpus.cache import prepare
from charrnn.edits.cell_lookup import find_cell
from charrnn.edits.network_file import NetworkFile
from charrnn.errors import CharRNNError
from charrnn.options import TrainOptions
from charrnn.options.data import CUT_FLAGS
from charrnn.planning import fine_tuning
from charrnn.planning.request import Request
from charrnn.sources.example import or_example
from charrnn.sources.progress import Progress, quietly

log = logging.getLogger(__name__)

_FEWEST_CHARS = 10


def request_new_run(
    flags: TrainOptions, cell: Cell | None = None, progress: Progress = quietly
) -> Request:
    """A `cell` takes the place of the one that --model names."""
    network, start, options = NetworkFile.find(flags.network), None, flags
    if flags.init_from is not None:
        start, handed_on = fine_tuning.inherit(flags)
        cell = fine_tuning.same_cell(start, flags, cell, network)
        options = flags.over(handed_on)
    options = or_example(options.over_preset())
    # How a model's own text was cut need not fit this one, which may be a table.
    options = options.replace(given=options.given - (CUT_FLAGS - flags.given))
    cell = cell or find_cell(options.model, network)
    options = options.replace(model=cell.name).unless_given(seed=secrets.randbelow(1_000_000))

    corpus = prepare(options, progress)
    tokenizer = fine_tuning.extend_tokenizer(start, corpus) if start else corpus.tokenizer
    request = Request(options, cell, network, corpus, tokenizer, start)
    _check_sizes(request)
    return request


def _check_sizes(request: Request) -> None:
    train, val, test = request.splits
    if len(train) < _FEWEST_CHARS:
        raise CharRNNError(
            f"Not enough data: there are {train.chars} characters to train on, and at least "
            f"{_FEWEST_CHARS} are needed. Add text; 10,000 characters or more give a usable model."
        )
    options = request.settled_options()
    if options.shuffle_buffer and options.sampling != "random":
        raise CharRNNError("--shuffle_buffer is for random windows. Add --sampling random.")
    if len(val) < 2 and options.patience:
        raise CharRNNError("--patience needs validation text, and there is none. Raise --val_frac.")
    if len(test) < 2 and options.test_frac:
        log.warning("The test part is too small to score. Raise --test_frac.")
