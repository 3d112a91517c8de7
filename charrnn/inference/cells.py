"""One time step of each cell.

A cell gets `x`, the input's product with its bias [B, gates * H], which it may overwrite, and
`m`, the product of its last output. It updates its state [parts, B, H] in place: for one row,
the time goes into calling NumPy and making arrays, not into arithmetic.
"""

from collections.abc import Callable

import numpy as np

from charrnn.arrays import Floats

Cell = Callable[[Floats, Floats, Floats], None]

# sigmoid(v) = (1 + tanh(v / 2)) / 2. With these gates' weights halved, one tanh serves them all.
HALVED_GATES = {"lstm": (0, 1, 3), "gru": (0, 1), "rnn": (), "nas": ()}

_HALF = np.float32(0.5)


def lstm(x: Floats, m: Floats, state: Floats) -> None:
    """c' = f * c + i * g;  h' = o * tanh(c')"""
    h, c, width = state[0], state[1], state.shape[2]
    m += x
    squashed = np.tanh(m, m)
    gates = np.multiply(squashed, _HALF, x)
    gates += _HALF
    c *= gates[:, width : 2 * width]
    c += gates[:, :width] * squashed[:, 2 * width : 3 * width]
    np.multiply(gates[:, 3 * width :], np.tanh(c), h)


def gru(x: Floats, m: Floats, state: Floats) -> None:
    """n = tanh(x + r * m);  h' = z * h + (1 - z) * n"""
    h, width = state[0], state.shape[2]
    gates = np.tanh(x[:, : 2 * width] + m[:, : 2 * width])
    gates *= _HALF
    gates += _HALF
    n = np.tanh(x[:, 2 * width :] + gates[:, width:] * m[:, 2 * width :])
    h -= n
    h *= gates[:, :width]
    h += n


def rnn(x: Floats, m: Floats, state: Floats) -> None:
    """h' = tanh(x + m)"""
    np.tanh(x + m, state[0])


def nas(x: Floats, m: Floats, state: Floats) -> None:
    """The equations are in network/nas.py."""
    x, m = (each.reshape(len(each), 8, -1).swapaxes(0, 1) for each in (x, m))
    s = x + m
    p = np.tanh(_sigmoid(s[0]) * np.maximum(s[1], 0))
    q = np.tanh(_sigmoid(s[2]) + np.maximum(x[3] * m[3], 0))
    r = np.tanh(np.tanh(s[4]) * _sigmoid(s[5]))
    u = _sigmoid(np.tanh(s[6]) + _sigmoid(s[7]))
    state[1] = np.tanh(p + state[1]) * q
    state[0] = np.tanh(state[1] * np.tanh(r + u))


def _sigmoid(values: Floats) -> Floats:
    return _HALF + _HALF * np.tanh(_HALF * values)


CELLS: dict[str, Cell] = {"lstm": lstm, "gru": gru, "rnn": rnn, "nas": nas}
