"""The batch loader, where users of char-rnn-tensorflow import it from."""

from charrnn.data.loader import TextLoader

__all__ = ["TextLoader"]
