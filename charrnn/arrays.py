"""The types of NumPy array that the package uses, and how their memory is allocated."""

import ctypes
import math
import platform
import sys

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Weights = dict[str, Floats]

FLOATS_PER_CACHE_LINE = 16
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # These numbers are from glibc's malloc.h.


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


def count_values(values: Ints) -> Ints:
    """Return np.bincount(values). Counting bytes in pairs takes half of the time."""
    if values.dtype != np.uint8:
        return np.bincount(values)
    even = len(values) // 2 * 2
    size = int(values.max(initial=0)) + 1
    pairs = np.bincount(values[:even].view("<u2"), minlength=256 * size).reshape(size, 256)
    return pairs.sum(axis=0)[:size] + pairs.sum(axis=1) + np.bincount(values[even:], minlength=size)


def keep_freed_memory() -> None:
    """glibc gives large freed blocks back to the system, and getting them again at every training
    step takes a tenth of its time. This raises glibc's two limits, for the whole process."""
    # Elsewhere libc_ver opens sys.executable, which fails for the Microsoft Store's Python.
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
