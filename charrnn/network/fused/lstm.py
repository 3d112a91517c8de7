"""The LSTM through time, forward and backward. Gates are in Keras's order: i, f, g, o.

Arrays are time-major, for B rows and H units:

    gates    [T, B, 4H]      the input's product; then the gates; then their gradients
    states   [2, T + 1, B, H]   h and c, starting with the carried ones
"""

from numba import njit

from charrnn.arrays import Floats
from charrnn.network.fused.product import add_product
from charrnn.network.fused.vector import LANES, load, sigmoid, store, tanh


@njit(nogil=True, cache=True)
def forward(
    gates: Floats, _recurrent: Floats, states: Floats, panels: Floats, bias: Floats
) -> None:
    _, _, rows, width = states.shape
    for t in range(len(gates)):
        z, old_c, new_h, new_c = gates[t], states[1, t], states[0, t + 1], states[1, t + 1]
        add_product(z, states[0, t], panels)
        for row in range(rows):
            for unit in range(0, width, LANES):
                at_f, at_g, at_o = unit + width, unit + 2 * width, unit + 3 * width
                i = sigmoid(load(z, row, unit) + load(bias, 0, unit))
                f = sigmoid(load(z, row, at_f) + load(bias, 0, at_f))
                g = tanh(load(z, row, at_g) + load(bias, 0, at_g))
                o = sigmoid(load(z, row, at_o) + load(bias, 0, at_o))
                store(new_c, row, unit, f * load(old_c, row, unit) + i * g)
                store(z, row, unit, i)
                store(z, row, at_f, f)
                store(z, row, at_g, g)
                store(z, row, at_o, o)
            # A loop of its own: two short chains of arithmetic overlap better than one long one.
            for unit in range(0, width, LANES):
                o = load(z, row, unit + 3 * width)
                store(new_h, row, unit, o * tanh(load(new_c, row, unit)))


@njit(nogil=True, cache=True)
def backward(
    gates: Floats,
    _recurrent: Floats,
    states: Floats,
    panels: Floats,  # of the transposed recurrent kernel
    d_outputs: Floats,  # [B, T, H]
    d_state: Floats,  # [2, B, H]: comes in for the last state and leaves for the first
) -> None:
    _, _, rows, width = states.shape
    d_h, d_c = d_state[0], d_state[1]
    for t in range(len(gates) - 1, -1, -1):
        z, old_c, new_c, d_output = gates[t], states[1, t], states[1, t + 1], d_outputs[:, t]
        for row in range(rows):
            for unit in range(0, width, LANES):
                at_f, at_g, at_o = unit + width, unit + 2 * width, unit + 3 * width
                i, f = load(z, row, unit), load(z, row, at_f)
                g, o = load(z, row, at_g), load(z, row, at_o)
                squashed = tanh(load(new_c, row, unit))
                dh = load(d_h, row, unit) + load(d_output, row, unit)
                dc = load(d_c, row, unit) + dh * o * (1.0 - squashed * squashed)
                store(z, row, unit, dc * g * i * (1.0 - i))
                store(z, row, at_f, dc * load(old_c, row, unit) * f * (1.0 - f))
                store(z, row, at_g, dc * i * (1.0 - g * g))
                store(z, row, at_o, dh * squashed * o * (1.0 - o))
                store(d_c, row, unit, dc * f)
                store(d_h, row, unit, 0.0)
        add_product(d_h, z, panels)
