"""Lets several threads share each time step of a recurrent layer.

Threads that only divide a batch's rows never wait, but each of them reads all the weights at every
step, and with few rows that takes longer than the arithmetic. In a team, each thread multiplies all
rows by its own part of the weights, which can stay in its core's cache. The price is two barriers
in every step, which is high on a busy computer. Both ways give the same bits, so a clock decides.
"""

import ctypes
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np

from charrnn.arrays import Ints
from charrnn.kernel.codegen import Array, Code, Value, Variable
from charrnn.kernel.compiler import Tile
from charrnn.kernel.matmul import emit_matmul
from charrnn.kernel.threads import Threads

_FORGETTING = 0.98  # The slower way is tried again after a while, and later if it was much slower.
_ABANDONED = 1 << 62


class Member:
    """The generated code's view of one thread. `job` and `counter` come from `Team.run`."""

    def __init__(self, code: Code, job: Array, counter: Array, is_training: bool) -> None:
        self._is_training = is_training
        self._code, self._counter, self._arrivals = code, counter, Variable(code.index(0))
        fields = (job[index].load_index() for index in range(5))
        self._first_row, self._last_row, self._rank, self._size, self._give_way = fields

    def rows(self) -> Iterator[Value]:
        return self._code.range(self._first_row, self._last_row)

    def matmul(self, tile: Tile, shape: tuple[int, int], t: Value, arrays: Sequence[Array]) -> None:
        """Emit this thread's part of step t's product. `emit_matmul` describes the arguments."""
        out, bias, inputs, panels = arrays
        self._wait()
        order = partial(self._panels, panels.shape[0], t)
        emit_matmul(self._code, tile, shape, out, bias, inputs, panels, order, self._is_training)
        self._wait()

    def _panels(self, count: Value, t: Value) -> Iterator[Value]:
        """Every other step goes backwards, to begin with the weights that are still cached."""
        first, last = (count * (self._rank + k) / self._size for k in (0, 1))
        is_odd = (t / 2 * 2).compare("!=", t)
        for index in self._code.range(first, last):
            yield index.replace_where(is_odd, first + last - 1 - index)

    def _wait(self) -> None:
        with self._code.when(self._size.compare(">", 1)):
            self._arrivals.set(self._arrivals.get() + self._size)
            self._code.barrier(self._counter, self._arrivals.get(), self._give_way)


def alone(rows: int) -> tuple[Ints, Ints]:
    """The `job` and `counter` of a thread that does all the work for its rows."""
    return np.array([0, rows, 0, 1, 0], np.int64), np.zeros(1, np.int64)


# This binds a thread's kernel, given its rank, the rows that its arrays cover, and its two arrays.
Bind = Callable[[int, slice, tuple[Ints, Ints]], Callable[[], None]]


class Team:
    def __init__(self, threads: Threads, shards: Sequence[slice]) -> None:
        self._threads, self._shards = threads, shards
        self._seconds = {False: 0.0, True: 0.0}  # of the last call, apart and together

    def works_together(self) -> bool:
        return self._seconds[True] < self._seconds[False]

    def run(self, bind: Bind) -> None:
        together, size = self.works_together(), len(self._shards)
        counter, calls = np.zeros(1, np.int64), []
        for rank, rows in enumerate(self._shards):
            if together:
                job = np.array([rows.start, rows.stop, rank, size, _give_way()], np.int64)
                calls.append(bind(rank, slice(None), (job, counter)))
            else:
                calls.append(bind(rank, rows, alone(rows.stop - rows.start)))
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
