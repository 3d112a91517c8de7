"""Train a character-level RNN on your own text, and generate from it.

The public API is the names listed here, with `charrnn.cells`, `charrnn.events` and
`charrnn.network`; docs/python.md describes them. The other modules are free to change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from charrnn.errors import CharRNNError, StopTraining

if TYPE_CHECKING:
    from charrnn import cells, events
    from charrnn.api.corpora import Datasets, Prepared, clear_cache, datasets, prepare
    from charrnn.api.model import LanguageModel, load
    from charrnn.api.runs import runs
    from charrnn.api.sweeps import sweep
    from charrnn.api.training import TrainResult, train
    from charrnn.inference.pipeline import Sample
    from charrnn.inference.score import Score
    from charrnn.store.comparison import Run

__version__ = "0.4.0"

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


_LAZY_NAMES = {
    "api.model": ("LanguageModel", "load"),
    "api.training": ("TrainResult", "train"),
    "api.corpora": ("Datasets", "Prepared", "clear_cache", "datasets", "prepare"),
    "api.runs": ("runs",),
    "store.comparison": ("Run",),
    "api.sweeps": ("sweep",),
    "inference.pipeline": ("Sample",),
    "inference.score": ("Score",),
}


def __getattr__(name: str) -> object:
    """Each name is imported at its first use, so that every command starts quickly."""
    if name in ("cells", "events"):
        return import_module(f"charrnn.{name}")
    for module, names in _LAZY_NAMES.items():
        if name in names:
            return getattr(import_module(f"charrnn.{module}"), name)
    raise AttributeError(f"module 'charrnn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
