"""Simulate a training step on more cores than this computer has.

    python benchmarks/cores.py

The jobs of each parallel section run one after another, and are timed. The section then counts as
long as it would take if a free core always took the next job. Waking threads, barriers, Python's
lock and the memory's bandwidth cost nothing in this simulation, so real cores gain less.
"""

import heapq
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from unittest.mock import patch

import numpy as np
from common import print_header, print_row
from step import CASES
from steps import charrnn_step

from charrnn.kernel.team import Bind, Team
from charrnn.kernel.threads import Threads

COUNTS, ROUNDS = (2, 8), 5


class Simulation:
    def __init__(self) -> None:
        self.real = self.simulated = 0.0  # the seconds in parallel sections

    def section(self, cores: int, jobs: Iterable[Callable[[], object]]) -> list[object]:
        results, busy_until = [], [0.0] * cores
        for job in jobs:
            start = time.perf_counter()
            results.append(job())
            seconds = time.perf_counter() - start
            heapq.heapreplace(busy_until, busy_until[0] + seconds)
            self.real += seconds
        self.simulated += max(busy_until)
        return results

    def patched(self) -> Iterable[object]:
        def share(
            threads: Threads, function: Callable[..., object], items: Sequence[object]
        ) -> object:
            return self.section(threads.count, (partial(function, item) for item in items))

        def loop(team: Team, bind: Bind) -> None:
            """Each member computes its units without waiting, so the values are meaningless."""
            job, counter = team.place()
            counter[0] = 1 << 62
            self.section(job[0], [bind(slice(None), (job, counter))] * job[0])

        return patch.object(Threads, "map", share), patch.object(Team, "run", loop)

    def step_seconds(self, job: Callable[[], object], steps: int) -> tuple[float, float]:
        """Return a step's simulated time, and its serial part."""
        self.real, self.simulated, start = 0.0, 0.0, time.perf_counter()
        job()
        serial = time.perf_counter() - start - self.real
        return (serial + self.simulated) / steps, serial / steps


def main() -> None:
    print_header("Network", *(f"{count} threads, ms (serial)" for count in COUNTS), "8 over 2")
    simulation = Simulation()
    for case in CASES[0], CASES[-1]:
        jobs = [charrnn_step(case._replace(threads=count)) for count in COUNTS]
        sharing, looping = simulation.patched()
        with sharing, looping, np.errstate(all="ignore"):
            turns = itertools.chain(*[jobs] * (1 + ROUNDS))
            seconds = [simulation.step_seconds(job, case.steps) for job in turns]
        rounds = np.reshape(seconds, (-1, len(COUNTS), 2))[1:]  # The first one compiles.
        cells = (
            f"{1000 * step:.0f} ({1000 * serial:.0f})" for step, serial in np.median(rounds, 0)
        )
        print_row(case, *cells, f"{np.median(rounds[:, 1, 0] / rounds[:, 0, 0]):.2f}")


if __name__ == "__main__":
    main()
