"""Train a character-level RNN on your own text, and generate from it.

The public API is the names listed here, with `charrnn.cells`, `charrnn.events` and
`charrnn.network`; docs/python.md describes them. The other modules are free to change.
"""

from charrnn import cells, events
from charrnn.api.comparing import Run, runs
from charrnn.api.corpora import Datasets, Prepared, clear_cache, datasets, prepare
from charrnn.api.model import LanguageModel, load
from charrnn.api.training import TrainResult, train
from charrnn.errors import CharRNNError
from charrnn.inference.sampler import Sample
from charrnn.inference.scoring import Score

__version__ = "0.2.0"

__all__ = [
    "CharRNNError",
    "Datasets",
    "LanguageModel",
    "Prepared",
    "Run",
    "Sample",
    "Score",
    "TrainResult",
    "cells",
    "clear_cache",
    "datasets",
    "events",
    "load",
    "prepare",
    "runs",
    "train",
]
