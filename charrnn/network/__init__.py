"""The Keras layers and the base class that model.py builds the network from."""

from charrnn.framework import start_keras

start_keras()  # This must run before Keras is imported, or Keras chooses its own back end.

from charrnn.architecture import Architecture
from charrnn.network.base import BaseModel
from charrnn.network.layers import (
    NO_DROPOUT,
    Dropout,
    Embedding,
    Head,
    mean_cross_entropy,
    recurrent_layer,
)

__all__ = [
    "NO_DROPOUT",
    "Architecture",
    "BaseModel",
    "Dropout",
    "Embedding",
    "Head",
    "mean_cross_entropy",
    "recurrent_layer",
]
