"""The Keras model, where users of char-rnn-tensorflow import it from."""

from charrnn.network.model import Model

__all__ = ["Model"]
