"""The GRU through time, forward and backward. Gates are in Keras's order: z, r, n.

Arrays are time-major, for B rows and H units:

    gates      [T, B, 3H]   the input's product; then the gates; then the product's gradient
    recurrent  [T, B, 3H]   the state's product, which r scales; then its gradient
    states     [1, T + 1, B, H]   h, starting with the carried one
"""

from numba import njit

from charrnn.arrays import Floats
from charrnn.network.fused.product import add_product
from charrnn.network.fused.vector import LANES, load, sigmoid, store, tanh


@njit(nogil=True, cache=True)
def forward(gates: Floats, recurrent: Floats, states: Floats, panels: Floats, bias: Floats) -> None:
    _, _, rows, width = states.shape
    for t in range(len(gates)):
        x, m, old_h, new_h = gates[t], recurrent[t], states[0, t], states[0, t + 1]
        for row in range(rows):
            for column in range(0, 3 * width, LANES):
                store(m, row, column, load(bias, 1, column))
        add_product(m, old_h, panels)
        for row in range(rows):
            for column in range(0, 2 * width, LANES):  # z and r
                total = load(x, row, column) + load(bias, 0, column) + load(m, row, column)
                store(x, row, column, sigmoid(total))
            for unit in range(0, width, LANES):
                at_n = unit + 2 * width
                z, r = load(x, row, unit), load(x, row, unit + width)
                n = tanh(load(x, row, at_n) + load(bias, 0, at_n) + r * load(m, row, at_n))
                store(x, row, at_n, n)
                store(new_h, row, unit, z * load(old_h, row, unit) + (1.0 - z) * n)


@njit(nogil=True, cache=True)
def backward(
    gates: Floats,
    recurrent: Floats,
    states: Floats,
    panels: Floats,  # of the transposed recurrent kernel
    d_outputs: Floats,  # [B, T, H]
    d_state: Floats,  # [1, B, H]: comes in for the last state and leaves for the first
) -> None:
    _, _, rows, width = states.shape
    d_h = d_state[0]
    for t in range(len(gates) - 1, -1, -1):
        x, m, old_h, d_output = gates[t], recurrent[t], states[0, t], d_outputs[:, t]
        for row in range(rows):
            for unit in range(0, width, LANES):
                at_r, at_n = unit + width, unit + 2 * width
                z, r, n = load(x, row, unit), load(x, row, at_r), load(x, row, at_n)
                dh = load(d_h, row, unit) + load(d_output, row, unit)
                dn = dh * (1.0 - z) * (1.0 - n * n)
                dz = dh * (load(old_h, row, unit) - n) * z * (1.0 - z)
                dr = dn * load(m, row, at_n) * r * (1.0 - r)
                store(x, row, unit, dz)
                store(x, row, at_r, dr)
                store(x, row, at_n, dn)
                store(m, row, unit, dz)
                store(m, row, at_r, dr)
                store(m, row, at_n, dn * r)
                store(d_h, row, unit, dh * z)
        add_product(d_h, m, panels)
