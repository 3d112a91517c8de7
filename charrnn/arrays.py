"""The types of NumPy array that the package uses."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Weights = dict[str, Floats]

FLOATS_PER_CACHE_LINE = 16


def aligned(*shape: int) -> Floats:
    """Return an empty float32 array that starts on a cache line, which speeds up vector loads."""
    size = math.prod(shape)
    buffer = np.empty(size + FLOATS_PER_CACHE_LINE, np.float32)
    start = -buffer.ctypes.data // buffer.itemsize % FLOATS_PER_CACHE_LINE
    return buffer[start : start + size].reshape(shape)


def look_up(table: Ints, ids: Ints) -> Ints:
    """Return `table[ids]` for ids [N]. For bytes, `translate` is several times faster."""
    if not table.dtype == ids.dtype == np.uint8:
        return table.take(ids)
    return np.frombuffer(ids.tobytes().translate(table[:256].tobytes().ljust(256)), np.uint8)
