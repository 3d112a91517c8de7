"""Times several contenders in turn.

Each contender has its own process, which sleeps while the others run. In a round, each one runs for
a short time. Ratios are computed within a round, so a drift in the machine's speed cancels out.
"""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np

Job = Callable[[], object]
Contender = Callable[..., Job]  # It takes a case and returns the job to time.


@contextmanager
def contest(
    contenders: Sequence[Contender], rounds: int, turn: float
) -> Iterator[Callable[[object], np.ndarray]]:
    """Yield a function that returns a case's seconds as [contender, round]."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in contenders]

        def turns(case: object, seconds: float) -> list[float]:
            pairs = zip(pools, contenders, strict=True)
            return [pool.submit(_take_turn, make, case, seconds).result() for pool, make in pairs]

        def measure(case: object) -> np.ndarray:
            turns(case, 0)  # This warm-up builds and compiles the models.
            return np.transpose([turns(case, turn) for _ in range(rounds)])

        yield measure


def with_range(ratios: np.ndarray) -> str:
    return f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"


def _take_turn(contender: Contender, case: object, seconds: float) -> float:
    """Return the mean seconds of a call."""
    job, calls, start = _job(contender, case), 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not calls:
        job()
        calls += 1
    time.sleep(0.1)  # Idle thread pools spin for a while, and would disturb the next turn.
    return elapsed / calls


@cache
def _job(contender: Contender, case: object) -> Job:
    return contender(case)
