"""A matrix product for a few rows at a time, over weights that were packed once.

BLAS would pack the weights again at every time step, which costs as much as the product.
"""

import numpy as np
from numba import njit

from charrnn.arrays import Floats, aligned
from charrnn.network.fused.vector import LANES, load, store

# Five rows of sums, the weights and one input fill 13 of AVX2's 16 registers.
TILE_ROWS = 5


def pack(weights: Floats) -> Floats:
    """Cut [depth, columns] into [columns / LANES, depth, LANES]: the order they are read in."""
    depth, columns = weights.shape
    panels = aligned(columns // LANES, depth, LANES)
    panels[...] = weights.reshape(depth, -1, LANES).swapaxes(0, 1)
    return panels


@njit(nogil=True, cache=True)
def add_product(out: Floats, inputs: Floats, panels: Floats) -> None:
    """out += inputs @ weights, where panels = pack(weights)."""
    last = len(inputs) - 1
    for index in range(len(panels)):
        panel, column = panels[index], index * LANES
        for r0 in range(0, len(inputs), TILE_ROWS):
            # A short tile repeats its last row, which only stores the same sum again.
            r1, r2 = min(r0 + 1, last), min(r0 + 2, last)
            r3, r4 = min(r0 + 3, last), min(r0 + 4, last)
            sum0, sum1 = load(out, r0, column), load(out, r1, column)
            sum2, sum3 = load(out, r2, column), load(out, r3, column)
            sum4 = load(out, r4, column)
            # Unsigned indices spare Numba's check for negative ones.
            u0, u1, u2 = np.uintp(r0), np.uintp(r1), np.uintp(r2)
            u3, u4 = np.uintp(r3), np.uintp(r4)
            for k in range(np.uintp(len(panel))):
                weights = load(panel, k, 0)
                sum0 = sum0 + inputs[u0, k] * weights
                sum1 = sum1 + inputs[u1, k] * weights
                sum2 = sum2 + inputs[u2, k] * weights
                sum3 = sum3 + inputs[u3, k] * weights
                sum4 = sum4 + inputs[u4, k] * weights
            store(out, r0, column, sum0)
            store(out, r1, column, sum1)
            store(out, r2, column, sum2)
            store(out, r3, column, sum3)
            store(out, r4, column, sum4)
