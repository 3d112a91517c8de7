"""What model.py builds the network from, in Keras."""

from charrnn.framework import start_keras

start_keras()  # before Keras is imported, which would choose its own back end

from charrnn.architecture import Architecture
from charrnn.network.base import BaseModel
from charrnn.network.dropout import NO_DROPOUT, Dropout
from charrnn.network.layers import Embedding, Head, mean_cross_entropy
from charrnn.network.recurrent import recurrent_layer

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
