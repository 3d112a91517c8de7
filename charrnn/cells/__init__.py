"""A recurrent cell is one short function; builtin.py has the LSTM's and the others'.

`@cell` calls the function once, on symbols, and keeps the list of operations that it did. Keras,
the fused kernel, NumPy, ONNX, the page and the model file all read that list.
"""

from charrnn.cells.equations import Cell
from charrnn.cells.tracing import Gates, Units, cell, relu, sigmoid, tanh

__all__ = ["Cell", "Gates", "Units", "cell", "relu", "sigmoid", "tanh"]
