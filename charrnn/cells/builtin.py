"""The cells that --model knows by name. Each computes one time step of one layer.

For gate k, `x[k]` is W_k @ input + b_k and `r[k]` is U_k @ h, so `x[k] + r[k]` is the textbook's
Wx + Uh + b. The remaining arguments are the state, and the function returns the next state. Its
first part is `h`, which is also the layer's output.
"""

from charrnn.cells.equations import Cell, relu, sigmoid, tanh
from charrnn.cells.tracing import Gates, Units, cell
from charrnn.errors import CharRNNError


@cell(gates=4)
def lstm(x: Gates, r: Gates, h: Units, c: Units) -> tuple[Units, Units]:
    """Long short-term memory, with an input gate i, a forget gate f and an output gate o."""
    i, f, g, o = (x[k] + r[k] for k in range(4))
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    return sigmoid(o) * tanh(c), c


@cell(gates=3, biases=2)
def gru(x: Gates, r: Gates, h: Units) -> Units:
    """The gated recurrent unit. As in cuDNN, the reset gate is applied after the matmul."""
    update, reset = sigmoid(x[0] + r[0]), sigmoid(x[1] + r[1])
    return update * h + (1 - update) * tanh(x[2] + reset * r[2])


@cell(gates=1)
def rnn(x: Gates, r: Gates, h: Units) -> Units:
    """The plain (Elman) RNN, which has no gates to protect its state."""
    return tanh(x[0] + r[0])


@cell(gates=8, biases=0)
def nas(x: Gates, r: Gates, h: Units, c: Units) -> tuple[Units, Units]:
    """The cell that Zoph and Le (2017) found by neural architecture search."""
    s = [x[k] + r[k] for k in range(8)]
    p = tanh(sigmoid(s[0]) * relu(s[1]))
    q = tanh(sigmoid(s[2]) + relu(x[3] * r[3]))
    u = tanh(tanh(s[4]) * sigmoid(s[5]))
    v = sigmoid(tanh(s[6]) + sigmoid(s[7]))
    c = tanh(p + c) * q
    return tanh(c * tanh(u + v)), c


@cell(gates=2)
def mingru(x: Gates, r: Gates, h: Units) -> Units:
    """The minimal GRU of Feng and others (2024). It never reads `r`, so it has half the weights."""
    write = sigmoid(x[0])
    return (1 - write) * h + write * x[1]


BUILTIN = {builtin.name: builtin for builtin in (lstm, gru, rnn, nas, mingru)}


def standard_cell(name: str) -> Cell:
    """Return the cell for an older model file, which stores a name instead of the equations."""
    if BUILTIN[name].standard != name:
        raise CharRNNError(
            f"This model needs the standard {name}, which was changed in {__file__}. Undo that."
        )
    return BUILTIN[name]
