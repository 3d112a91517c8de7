"""Train a character-level RNN on your own text, and generate from it.

The public API is the names listed here, with `charrnn.cells`, `charrnn.events` and
`charrnn.network`; docs/python.md describes them. The other modules are free to change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from charrnn import cells
from charrnn.api.model import LanguageModel, load
from charrnn.errors import CharRNNError, StopTraining
from charrnn.inference.sampler import Sample
from charrnn.inference.scoring import Score

if TYPE_CHECKING:
    from charrnn import events
    from charrnn.api.comparing import Run, runs
    from charrnn.api.corpora import Datasets, Prepared, clear_cache, datasets, prepare
    from charrnn.api.sweeping import sweep
    from charrnn.api.training import TrainResult, train

__version__ = "0.3.0"

__all__ = [
    "CharRNNError",
    "Datasets",
    "LanguageModel",
    "Prepared",
    "Run",
    "Sample",
    "Score",
    "StopTraining",
    "TrainResult",
    "cells",
    "clear_cache",
    "datasets",
    "events",
    "load",
    "prepare",
    "runs",
    "sweep",
    "train",
]


def __getattr__(name: str) -> object:
    """What sampling doesn't need is imported at its first use, so that sampling starts at once."""
    if name == "events":
        return import_module("charrnn.events")
    if name in __all__:
        for part in ("training", "corpora", "comparing", "sweeping"):
            if found := getattr(import_module(f"charrnn.api.{part}"), name, None):
                return found
    raise AttributeError(f"module 'charrnn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
