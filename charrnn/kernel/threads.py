"""A small thread pool that divides work among the CPU's cores."""

import itertools
import math
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from queue import SimpleQueue
from typing import TypeVar, cast

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")
Task = tuple[Callable[[], object], SimpleQueue[object]]  # a job and the queue for its result


def usable_cores() -> int:
    """Count the physical cores that this process may use, which a container's quota can limit.
    A second thread on one core adds nothing to a matrix product."""
    import loky  # This import is slow.

    with warnings.catch_warnings(action="ignore"):  # It then counts the logical ones.
        return int(loky.cpu_count(only_physical_cores=True))


@dataclass(frozen=True)
class Threads:
    count: int

    def split(
        self, length: int, unit: int = 1, per_thread: float = 1, min_size: int = 1
    ) -> list[slice]:
        """Split `length` into nearly equal shards of whole units, at most `per_thread` each."""
        units = math.ceil(length / unit)
        shards = max(min(math.ceil(self.count * per_thread), units, length // max(min_size, 1)), 1)
        borders = [min(length, units * k // shards * unit) for k in range(shards + 1)]
        return list(itertools.starmap(slice, itertools.pairwise(borders)))

    def run(self, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
        """Run the jobs in parallel. The calling thread runs the first one."""
        if len(jobs) == 1:
            return [jobs[0]()]
        replies = [SimpleQueue[object]() for _ in jobs[1:]]
        tasks, lock = _task_queue(self.count - 1, os.getpid())
        with lock:  # Jobs may wait for each other, so those of two callers must not be mixed.
            for task in zip(jobs[1:], replies, strict=True):
                tasks.put(task)
        outcomes = [jobs[0](), *(reply.get() for reply in replies)]
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        return cast(list[Result], outcomes)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Whichever thread is free takes the next item, because cores can differ in speed."""
        tickets, results = itertools.count(), dict[int, Result]()

        def work() -> None:
            with np.errstate(all="ignore"):  # The training loop reports values that are not finite.
                while (index := next(tickets)) < len(items):
                    results[index] = function(items[index])

        self.run([work] * max(min(self.count, len(items)), 1))
        return [results[index] for index in range(len(items))]


@cache
def _task_queue(count: int, _pid: int) -> tuple[SimpleQueue[Task], "threading.Lock"]:
    """Start worker threads once for each process, because a forked process inherits none.

    They use plain queues, because passing a `Future` takes as long as sampling one token.
    """
    tasks = SimpleQueue[Task]()

    def serve() -> None:
        while True:
            _run_task(*tasks.get())

    for _ in range(max(count, 1)):
        threading.Thread(target=serve, name="charrnn-kernel", daemon=True).start()
    return tasks, threading.Lock()


def _run_task(job: Callable[[], object], reply: SimpleQueue[object]) -> None:
    try:
        reply.put(job())
    except BaseException as error:
        reply.put(error)
