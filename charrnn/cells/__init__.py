"""A recurrent cell is one short function. builtin.py has the LSTM, the GRU and a few others.

`@cell` traces the function: it calls it once on symbols and records its operations in a list.
Keras, the fused kernel, NumPy, ONNX, the HTML report and the model file all read that list.
"""

from charrnn.cells.equations import Cell, relu, sigmoid, tanh
from charrnn.cells.tracing import Gates, Units, cell

__all__ = ["Cell", "Gates", "Units", "cell", "relu", "sigmoid", "tanh"]
