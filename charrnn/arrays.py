"""The kinds of NumPy array that the package passes around."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Weights = dict[str, Floats]

_FLOATS_IN_A_CACHE_LINE = 16


def aligned(*shape: int) -> Floats:
    """An empty float32 array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    room = np.empty(size + _FLOATS_IN_A_CACHE_LINE, np.float32)
    start = -room.ctypes.data // room.itemsize % _FLOATS_IN_A_CACHE_LINE
    return room[start : start + size].reshape(shape)
