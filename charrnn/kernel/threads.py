"""Sharing work among the processor's cores."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import TypeVar

import numpy as np

from charrnn.arrays import Floats

Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Threads:
    def __init__(self, count: int) -> None:
        self.count = count

    def split(self, length: int, unit: int = 1) -> list[slice]:
        """Nearly equal shares of `length`, in whole units, and at most one for each thread."""
        units = math.ceil(length / unit)
        shares = max(min(self.count, units), 1)
        borders = [min(length, units * k // shares * unit) for k in range(shares + 1)]
        return list(itertools.starmap(slice, itertools.pairwise(borders)))

    def run(self, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        """The caller's own thread takes the first."""
        others = [_helpers(self.count, os.getpid()).submit(job) for job in jobs[1:]]
        return [jobs[0](), *(other.result() for other in others)]

    def map(self, work: Callable[[slice], Result], shares: Sequence[slice]) -> list[Result]:
        def quietly(share: slice) -> Result:
            with np.errstate(all="ignore"):  # the training loop reports what is not finite
                return work(share)

        return self.run([partial(quietly, share) for share in shares])


@cache
def _helpers(count: int, _process: int) -> ThreadPoolExecutor:
    """A forked process inherits a pool but none of its threads, so each process has its own."""
    return ThreadPoolExecutor(max(count - 1, 1), "charrnn-kernel")


def add_up(shares: Iterable[list[Floats]]) -> list[Floats]:
    """Add each thread's arrays to the first's, in a fixed order, so that runs repeat exactly."""
    others = iter(shares)
    totals = next(others)
    for share in others:
        for total, array in zip(totals, share, strict=True):
            total += array
    return totals
