"""Timing contenders in turn, and keeping only the rounds that nothing disturbed.

Each contender lives in a process of its own and sleeps while the others run. A round gives each a
short turn, so a machine whose speed drifts treats them alike; ratios are taken within a round.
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
Contender = Callable[..., Job]  # from a case to the job that is timed

_MATRIX = 1536
_MOST_BUSY = 0.4  # cores at work while all of ours sleep
_MOST_SLOWED = 1.25  # over the same contender's, or the matrix product's, quickest turn
_MOST_TRIES = 10  # for each round that is wanted


class Round(NamedTuple):
    seconds: list[float]  # of each contender's job
    matrix_seconds: list[float]  # before and after
    busy_cores: float

    @property
    def matrix_rate(self) -> float:
        return 2 * _MATRIX**3 / statistics.mean(self.matrix_seconds)


def undisturbed(rounds: Sequence[Round]) -> list[Round]:
    """A neighbour shows in an idle moment, in the matrix rate, or in one contender's time."""
    quickest = np.min([each.seconds for each in rounds], axis=0)
    quickest_matrix = min(min(each.matrix_seconds) for each in rounds)
    return [
        each
        for each in rounds
        if each.busy_cores <= _MOST_BUSY
        and max(each.matrix_seconds) <= _MOST_SLOWED * quickest_matrix
        and (each.seconds <= _MOST_SLOWED * quickest).all()
    ]


def quiet_rounds(one_round: Callable[[], Round], count: int) -> tuple[list[Round], int]:
    """So many undisturbed rounds, and how many others were rejected."""
    rounds = [one_round()]
    while len(kept := undisturbed(rounds)) < count:
        if len(rounds) == _MOST_TRIES * count:
            raise SystemExit(
                f"Only {len(kept)} of {len(rounds)} rounds were undisturbed, so there is no "
                "result. Stop other programs, and try again."
            )
        rounds.append(one_round())
    return kept, len(rounds) - len(kept)


@contextmanager
def contest(
    contenders: Sequence[Contender], count: int, turn: float
) -> Iterator[Callable[[object], tuple[list[Round], int]]]:
    """Gives a function from a case to its `quiet_rounds`. The processes end with the block."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        gauge, *pools = (
            stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(1 + len(contenders))
        )

        def turns(case: object, seconds: float) -> list[float]:
            pairs = zip(pools, contenders, strict=True)
            return [pool.submit(_take_turn, each, case, seconds).result() for pool, each in pairs]

        def matrix_seconds() -> float:
            return gauge.submit(_take_turn, _matrix_product, None, 0.2).result()

        def one_round(case: object) -> Round:
            busy_cores = sum(psutil.cpu_percent(0.2, percpu=True)) / 100
            before, seconds = matrix_seconds(), turns(case, turn)
            return Round(seconds, [before, matrix_seconds()], busy_cores)

        def measure(case: object) -> tuple[list[Round], int]:
            turns(case, 0)  # building and compiling
            return quiet_rounds(lambda: one_round(case), count)

        yield measure


def times_of(rounds: Sequence[Round]) -> np.ndarray:
    """[contender, round]"""
    return np.transpose([each.seconds for each in rounds])


def with_range(ratios: np.ndarray) -> str:
    return f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"


def _take_turn(contender: Contender, case: object, seconds: float) -> float:
    """The seconds of its quickest job, since a disturbance only ever adds time."""
    job, marks = _job(contender, case), [time.perf_counter()]
    while len(marks) < 2 or marks[-1] - marks[0] < seconds:
        job()
        marks.append(time.perf_counter())
    time.sleep(0.2)  # thread pools spin for a while, and would disturb the next turn
    return min(b - a for a, b in itertools.pairwise(marks))


@cache
def _job(contender: Contender, case: object) -> Job:
    job = contender(case)
    job()
    return job


def _matrix_product(_: None) -> Job:
    matrix = np.ones((_MATRIX, _MATRIX), np.float32)
    return lambda: matrix @ matrix
