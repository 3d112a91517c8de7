"""Train a character-level RNN on your own text, and generate from it.

The names listed here are the public API; docs/python.md describes them. The modules inside the
package are free to change.
"""

from charrnn.api.datasets import Datasets, datasets
from charrnn.api.model import LanguageModel, load
from charrnn.api.training import TrainResult, train
from charrnn.errors import CharRNNError
from charrnn.inference.sampler import Sample
from charrnn.inference.scoring import Score

__version__ = "0.1.0"

__all__ = [
    "CharRNNError",
    "Datasets",
    "LanguageModel",
    "Sample",
    "Score",
    "TrainResult",
    "datasets",
    "load",
    "train",
]
