"""One time step of each cell.

A cell is made for a state [parts, B, H] and a buffer `m` [B, G], which will hold the product of
its last output. It returns a step, which takes the input's product `x` [B, G] and updates the
state in place. For one row the time goes into calling NumPy and not into arithmetic, so views and
scratch arrays are made once, ahead of the steps.
"""

from collections.abc import Callable

import numpy as np
from numpy import add, divide, exp, multiply, subtract, tanh

from charrnn.arrays import Floats

Step = Callable[[Floats], None]

# sigmoid(v) = 1 / (1 + exp(-v)) and tanh(v) = 2 sigmoid(2v) - 1. With each gate's weights scaled by
# these factors, one exp serves all gates. It may overflow, which rightly gives a gate of 0.
GATE_SCALES = {"lstm": (-1, -1, -2, -1), "gru": (-1, -1, 1), "rnn": (1,), "nas": (1,) * 8}

_ONE = np.array(1, np.float32)


def lstm(m: Floats, state: Floats) -> Step:
    """c' = f * c + i * g;  h' = o * tanh(c')"""
    (h, c), (i, f, half_g, o) = state, _by_gate(m, 4)

    def step(x: Floats) -> None:
        _sigmoid_of_negated(add(x, m, m))
        g = subtract(add(half_g, half_g, h), _ONE, h)
        add(multiply(f, c, c), multiply(i, g, h), c)
        multiply(o, tanh(c, h), h)

    return step


def gru(m: Floats, state: Floats) -> Step:
    """n = tanh(x + r * m);  h' = z * h + (1 - z) * n"""
    h, cut = state[0], 2 * state.shape[2]
    m_gates, m_new, gates, n = m[:, :cut], m[:, cut:], m[:, :cut].copy(), np.empty_like(h)
    z, r = _by_gate(gates, 2)

    def step(x: Floats) -> None:
        _sigmoid_of_negated(add(x[:, :cut], m_gates, gates))
        tanh(add(x[:, cut:], multiply(r, m_new, n), n), n)
        add(n, multiply(z, subtract(h, n, h), h), h)

    return step


def rnn(m: Floats, state: Floats) -> Step:
    """h' = tanh(x + m)"""

    def step(x: Floats) -> None:
        tanh(x + m, state[0])

    return step


def nas(m: Floats, state: Floats) -> Step:
    """The equations are in network/nas.py."""
    (h, c), recurrent = state, _by_gate(m, 8)

    def step(x: Floats) -> None:
        a = _by_gate(x, 8)
        s = a + recurrent
        p = tanh(_sigmoid(s[0]) * np.maximum(s[1], 0))
        q = tanh(_sigmoid(s[2]) + np.maximum(a[3] * recurrent[3], 0))
        r = tanh(tanh(s[4]) * _sigmoid(s[5]))
        u = _sigmoid(tanh(s[6]) + _sigmoid(s[7]))
        c[:] = tanh(p + c) * q
        h[:] = tanh(c * tanh(r + u))

    return step


def _by_gate(products: Floats, gates: int) -> Floats:
    """A view of [B, gates * H] as [gates, B, H]."""
    return products.reshape(len(products), gates, -1).swapaxes(0, 1)


def _sigmoid_of_negated(values: Floats) -> Floats:
    """In place."""
    return divide(_ONE, add(exp(values, values), _ONE, values), values)


def _sigmoid(values: Floats) -> Floats:
    return _sigmoid_of_negated(-values)


CELLS = {"lstm": lstm, "gru": gru, "rnn": rnn, "nas": nas}
