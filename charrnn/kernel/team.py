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

Place = tuple[Ints, Ints]  # a thread's `job`, and the `counter` that its team shares


class Member:
    """The generated code's view of one thread. `job` and `counter` come from `Team.run`."""

    def __init__(self, code: Code, job: Array, counter: Array) -> None:
        self._code, self._counter, self._arrivals = code, counter, Variable(code.index(0))
        fields = (job[index].load_index() for index in range(4))
        self.first_unit, self.last_unit, self._size, self._give_way = fields

    def wait(self) -> None:
        """Wait until all members have got here."""
        with self._code.when(self._size.compare(">", 1)):
            self._arrivals.set(self._arrivals.get() + self._size)
            self._code.barrier(self._counter, self._arrivals.get(), self._give_way)


def alone(width: int) -> Place:
    """The place of a thread that computes all the units of its rows."""
    return np.array([0, width, 1, 0], np.int64), np.zeros(1, np.int64)


Bind = Callable[[slice, Place], Callable[[], None]]  # It binds a thread's kernel to these rows.


class Team:
    def __init__(self, threads: Threads, rows: Sequence[slice], units: Sequence[slice]) -> None:
        self._threads, self._rows, self._units = threads, rows, units
        self._seconds = {False: 0.0, True: 0.0}  # of the last call, apart and together

    def works_together(self) -> bool:
        return self._seconds[True] < self._seconds[False]

    def run(self, bind: Bind) -> None:
        together, counter = self.works_together(), np.zeros(1, np.int64)
        if together:
            jobs = ([own.start, own.stop, len(self._units), _give_way()] for own in self._units)
            calls = [bind(slice(None), (np.array(job, np.int64), counter)) for job in jobs]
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
