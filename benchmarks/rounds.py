"""Times several contenders in turn, and keeps the rounds that were disturbed least.

Each contender has its own process, which sleeps while the others run. In a round, each one runs for
a short time. Ratios are computed within a round, so a drift in the machine's speed cancels out.
"""

import itertools
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import psutil

Job = Callable[[], object]
Contender = Callable[..., Job]  # It takes a case and returns the job to time.

_MATRIX = 1536
_MAX_BUSY_CORES = 0.4  # cores in use while all contenders sleep
_TRIES = 2  # per requested round


class Round(NamedTuple):
    seconds: list[float]  # of each contender's job
    matrix_seconds: list[float]  # before and after
    busy_cores: float

    @property
    def matrix_rate(self) -> float:
        return 2 * _MATRIX**3 / statistics.mean(self.matrix_seconds)


def quiet_rounds(one_round: Callable[[], Round], count: int) -> list[Round]:
    """Return the `count` rounds in which the contenders and the matmul were nearest their best."""
    rounds = [one_round() for _ in range(_TRIES * count)]
    idle = [result for result in rounds if result.busy_cores <= _MAX_BUSY_CORES]
    if len(idle) < count:
        raise SystemExit(
            f"Only {len(idle)} of {len(rounds)} rounds were undisturbed, so there is no "
            "result. Stop other programs, and try again."
        )
    times = np.array([result.seconds + result.matrix_seconds for result in idle])
    slowdowns = (times / times.min(axis=0)).max(axis=1)
    return [idle[index] for index in slowdowns.argsort()[:count]]


@contextmanager
def contest(
    contenders: Sequence[Contender], count: int, turn: float
) -> Iterator[Callable[[object], list[Round]]]:
    """Yield a function that returns `quiet_rounds` for a case. The processes end on exit."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        gauge, *pools = (
            stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(1 + len(contenders))
        )

        def turns(case: object, seconds: float) -> list[float]:
            pairs = zip(pools, contenders, strict=True)
            return [pool.submit(_take_turn, make, case, seconds).result() for pool, make in pairs]

        def matrix_seconds() -> float:
            return gauge.submit(_take_turn, _matmul, None, 0.2).result()

        def one_round(case: object) -> Round:
            busy_cores = sum(psutil.cpu_percent(0.2, percpu=True)) / 100
            before, seconds = matrix_seconds(), turns(case, turn)
            return Round(seconds, [before, matrix_seconds()], busy_cores)

        def measure(case: object) -> list[Round]:
            turns(case, 0)  # This warm-up builds and compiles the models.
            return quiet_rounds(lambda: one_round(case), count)

        yield measure


def times_of(rounds: Sequence[Round]) -> np.ndarray:
    """Return the seconds as [contender, round]."""
    return np.transpose([result.seconds for result in rounds])


def with_range(ratios: np.ndarray) -> str:
    return f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"


def _take_turn(contender: Contender, case: object, seconds: float) -> float:
    """Return the seconds of the fastest call, because a disturbance can only add time."""
    job, marks = _job(contender, case), [time.perf_counter()]
    while len(marks) < 2 or marks[-1] - marks[0] < seconds:
        job()
        marks.append(time.perf_counter())
    time.sleep(0.2)  # Idle thread pools spin for a while, and would disturb the next turn.
    return min(b - a for a, b in itertools.pairwise(marks))


@cache
def _job(contender: Contender, case: object) -> Job:
    job = contender(case)
    job()
    return job


def _matmul(_: None) -> Job:
    matrix = np.ones((_MATRIX, _MATRIX), np.float32)
    return lambda: matrix @ matrix
