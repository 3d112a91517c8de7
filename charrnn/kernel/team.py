"""Lets several threads share each time step of a recurrent layer.

Threads that only divide a batch's rows never wait, but each of them reads all the weights at every
step, and with few rows that takes longer than the arithmetic. In a team, each thread computes its
own units for all rows, and their weights can stay in its core's cache. The price is a barrier in
every step, which is high on a busy computer. Both ways give the same bits, so a clock decides.
"""

import ctypes
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from charrnn.arrays import Ints
from charrnn.kernel.codegen import Array, Code, Variable
from charrnn.kernel.threads import Threads

_FORGETTING = 0.98  # The slower way is tried again after a while, and later if it was much slower.
_ABANDONED = 1 << 62

# A team's `job` has its size, the address of `_give_way`, and the borders of its members' units.
# Its `counter` has the arrivals at barriers, and the members that have started.
Place = tuple[Ints, Ints]


class Member:
    """The generated code's view of one thread. `job` and `counter` come from `Team.run`."""

    def __init__(self, code: Code, job: Array, counter: Array) -> None:
        self._code, self._counter, self._arrivals = code, counter, Variable(code.index(0))
        self._size, self._give_way = job[0].load_index(), job[1].load_index()
        self.rank = counter[1].count_up().replace_where(self._size.compare("==", 1), 0)
        self.first_unit, self.last_unit = (job[self.rank + k].load_index() for k in (2, 3))

    def wait(self) -> None:
        """Wait until all members have got here."""
        with self._code.when(self._size.compare(">", 1)):
            self._arrivals.set(self._arrivals.get() + self._size)
            self._code.barrier(self._counter, self._arrivals.get(), self._give_way)


def alone(width: int) -> Place:
    """The place of a thread that computes all the units of its rows."""
    return np.array([1, 0, 0, width], np.int64), np.zeros(2, np.int64)


Bind = Callable[[slice, Place], Callable[[], None]]  # It binds a thread's kernel to these rows.


class Team:
    def __init__(self, threads: Threads, rows: Sequence[slice], units: Sequence[slice]) -> None:
        self._threads, self._rows, self._units = threads, rows, units
        self._seconds = {False: 0.0, True: 0.0}  # of the last call, apart and together

    def place(self) -> Place:
        job = len(self._units), _give_way(), 0, *(units.stop for units in self._units)
        return np.array(job, np.int64), np.zeros(2, np.int64)

    def works_together(self) -> bool:
        return self._seconds[True] < self._seconds[False]

    def run(self, bind: Bind) -> None:
        together, (job, counter) = self.works_together(), self.place()
        if together:
            calls = [bind(slice(None), (job, counter))] * len(self._units)
        else:
            calls = [bind(rows, alone(self._units[-1].stop)) for rows in self._rows]
        start_time = time.perf_counter()
        try:
            self._threads.run(calls)
        finally:
            counter[0] = _ABANDONED  # After a Ctrl-C, nobody may wait for this thread.
        self._seconds[together] = time.perf_counter() - start_time
        self._seconds[not together] *= _FORGETTING


@cache
def _give_way() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
