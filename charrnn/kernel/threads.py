"""Sharing work among the processor's cores."""

import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from queue import SimpleQueue
from typing import TypeVar, cast

import numpy as np

from charrnn.arrays import Floats

Result = TypeVar("Result")
Order = tuple[Callable[[], object], SimpleQueue[object]]  # a job, and where its outcome goes


def usable_cores() -> int:
    """A container's quota counts."""
    import loky  # slow to import

    return int(loky.cpu_count())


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
        replies = [SimpleQueue[object]() for _ in jobs[1:]]
        for order in zip(jobs[1:], replies, strict=True):
            _helpers(self.count - 1, os.getpid()).put(order)
        outcomes = [jobs[0](), *(reply.get() for reply in replies)]
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        return cast(list[Result], outcomes)

    def map(self, work: Callable[[slice], Result], shares: Sequence[slice]) -> list[Result]:
        def quietly(share: slice) -> Result:
            with np.errstate(all="ignore"):  # the training loop reports what is not finite
                return work(share)

        return self.run([partial(quietly, share) for share in shares])


@cache
def _helpers(count: int, _process: int) -> SimpleQueue[Order]:
    """Bare queues, because a future's handover takes as long as a step of sampling. A forked
    process inherits no threads, so each process has its own."""
    orders = SimpleQueue[Order]()

    def serve() -> None:
        while True:
            _carry_out(*orders.get())

    for _ in range(max(count, 1)):
        threading.Thread(target=serve, name="charrnn-kernel", daemon=True).start()
    return orders


def _carry_out(job: Callable[[], object], reply: SimpleQueue[object]) -> None:
    try:
        reply.put(job())
    except BaseException as error:
        reply.put(error)


def add_up(shares: Iterable[list[Floats]]) -> list[Floats]:
    """Add each thread's arrays to the first's, in a fixed order, so that runs repeat exactly."""
    others = iter(shares)
    totals = next(others)
    for share in others:
        for total, array in zip(totals, share, strict=True):
            total += array
    return totals
