"""Give each thread some rows of the batch.

Rows never meet inside a layer, so the threads need not wait for each other between time steps.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from charrnn.arrays import Floats
from charrnn.network.fused.product import TILE_ROWS

Part = TypeVar("Part")
Result = TypeVar("Result")


class Threads:
    def __init__(self, count: int) -> None:
        self.count = count
        self._helpers = ThreadPoolExecutor(max(count - 1, 1), "charrnn-kernel")
        self._blas = ThreadpoolController().select(user_api="blas")

    def split(self, rows: int) -> list[slice]:
        """Nearly equal shares of `rows`, in whole tiles."""
        tiles = math.ceil(rows / TILE_ROWS)
        shares = min(self.count, tiles)
        borders = [min(rows, tiles * k // shares * TILE_ROWS) for k in range(shares + 1)]
        return list(itertools.starmap(slice, itertools.pairwise(borders)))

    def map(self, work: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
        def quietly(part: Part) -> Result:
            with np.errstate(all="ignore"):  # the training loop reports what is not finite
                return work(part)

        # Every core has work already; threads inside BLAS would only fight over them.
        with self._blas.limit(limits=1):
            others = [self._helpers.submit(quietly, part) for part in parts[1:]]
            return [quietly(parts[0]), *(other.result() for other in others)]


def add_up(shares: Iterable[list[Floats]]) -> list[Floats]:
    """Add each thread's arrays to the first's, in a fixed order, so that runs repeat exactly."""
    others = iter(shares)
    totals = next(others)
    for share in others:
        for total, array in zip(totals, share, strict=True):
            total += array
    return totals
