"""A recurrent layer on a training batch. recurrence.py explains the letters of the shapes."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from charrnn.arrays import Floats, Ints, aligned
from charrnn.cells import Cell
from charrnn.kernel.compiler import host_cpu
from charrnn.kernel.matmul import compiled_matmul, pack
from charrnn.kernel.recurrence import Recurrence, compiled_recurrence
from charrnn.kernel.team import Team
from charrnn.kernel.threads import ONE_THREAD, Threads

_MIN_FLOATS_TO_PACK_IN_PARALLEL = 200_000

Task = Callable[[], object]


class FusedLayer:
    """Runs large matmuls before and after the loop over time, divided among the threads.

    Every training step reuses one buffer, so each `backward` must follow its own `forward`.
    """

    def __init__(self, recurrence: Recurrence, threads: Threads, rows: int, steps: int) -> None:
        self._recurrence, self._threads = recurrence, threads
        self._gates = recurrence.cell.gates * recurrence.width
        self._work = aligned(rows, steps, recurrence.slots * recurrence.width)
        self._r = aligned(rows, self._gates)
        self._positions: Ints = np.arange(rows * steps, dtype=np.int64).reshape(rows, steps)
        self._shards = threads.split(rows)
        self._forward_team, self._backward_team = _teams(recurrence, threads.count, rows, steps)

    def is_lookup_faster(self, vocab_size: int) -> bool:
        """Projecting the table is less work if it is smaller than a thread's shard of the batch."""
        return vocab_size * len(self._shards) < self._positions.size

    def forward(
        self,
        inputs: Floats,
        state: Floats,
        kernel: Floats,
        recurrent_kernel: Floats,
        bias: Floats,
        ids: Ints | None = None,
    ) -> tuple[Floats, Floats]:
        """Return the outputs [B, T, H] and the last state [P, B, H].

        `inputs` is [B, T, any]. If `ids` [B, T] is given, `inputs` is an embedding table [V, any]
        instead, which is projected before the lookup. `bias` [2, G] has rows for `x` and `r`.
        """
        recurrence, work = self._recurrence, self._work
        outputs, last_state = aligned(*work.shape[:2], recurrence.width), aligned(*state.shape)
        last_state[...] = state
        # If `backward` took these as arguments, TensorFlow would copy them again.
        self._arguments = inputs, kernel, recurrent_kernel, ids
        if ids is None:
            projected, indices = _flat(work)[:, : self._gates], self._positions
            self._run(self._projection(work[..., : self._gates], bias[0], inputs, kernel))
        else:
            projected, indices = aligned(len(inputs), self._gates), _check_ids(ids, len(inputs))
            self._run(self._product(projected, inputs, kernel))
            projected += bias[0]
        panels = self._pack(recurrent_kernel)

        def bind(_: int, rows: slice, team: tuple[Ints, Ints]) -> Callable[[], None]:
            r = self._r[rows]
            buffers = last_state[:, rows], r, np.broadcast_to(bias[1], r.shape), panels
            arrays = projected, indices[rows], *buffers, outputs[rows], work[rows]
            return recurrence.forward_for_training.bound(*team, *arrays)

        self._forward_team.run(bind)
        return outputs, last_state

    def backward(self, d_outputs: Floats, d_last_state: Floats) -> list[Floats]:
        """Return the gradients of the first five arguments of `forward`."""
        inputs, kernel, recurrent_kernel, ids = self._arguments
        recurrence, work, gates = self._recurrence, self._work, self._gates
        d_inputs, d_state = aligned(*inputs.shape), aligned(*d_last_state.shape)
        d_state[...] = d_last_state
        panels = self._pack(recurrent_kernel.T)
        # The sums per token give the table's gradient, and the overall sum gives the biases'.
        indices = np.zeros_like(self._positions) if ids is None else _check_ids(ids, len(inputs))
        groups, width = 1 if ids is None else len(inputs), recurrence.width
        sums = aligned(len(self._shards), groups, recurrence.gradient_slots * width)
        sums.fill(0)

        def bind(rank: int, rows: slice, team: tuple[Ints, Ints]) -> Callable[[], None]:
            arrays = work[rows], d_outputs[rows], d_state[:, rows], panels, sums[rank]
            return recurrence.backward.bound(*team, *arrays, indices[rows])

        self._backward_team.run(bind)
        totals = sums.sum(axis=0)
        d_kernel, d_recurrent_kernel = aligned(*kernel.shape), aligned(*recurrent_kernel.shape)
        # The long jobs come first, so that the short ones can even out the threads' times.
        jobs, share = list[Task](), 0.5 if ids is None else 1  # of the threads, for a large product
        if recurrence.is_recurrent:
            h, d_r = _flat(work)[:, -width:], _flat(work)[:, recurrence.first_r_slot * width :]
            jobs += self._product(d_recurrent_kernel, h.T, d_r[:, :gates], share)
        d_x = (_flat(work) if ids is None else totals)[:, :gates]
        jobs += self._product(d_kernel, _flat(inputs).T, d_x, share)
        if ids is None:
            jobs += self._projection(d_inputs, np.zeros(len(kernel), np.float32), d_x, kernel.T)
        else:
            jobs += self._product(d_inputs, d_x, kernel.T)
        self._run(jobs)
        d_bias = np.stack([totals[:, :gates].sum(0), totals[:, -gates:].sum(0)])
        return [d_inputs, d_state, d_kernel, d_recurrent_kernel, d_bias]

    def _projection(self, out: Floats, bias: Floats, inputs: Floats, weights: Floats) -> list[Task]:
        """Return short jobs that compute out [B, T, any] = inputs @ weights + bias."""
        matmul, panels = compiled_matmul(*weights.shape, self._recurrence.cpu), self._pack(weights)
        out, inputs = _flat(out), _flat(inputs)
        biases, tile_rows = np.broadcast_to(bias, out.shape), self._recurrence.cpu.tile.rows
        blocks = self._threads.split(len(out), unit=tile_rows, per_thread=3)
        return [partial(matmul, out[rows], biases[rows], inputs[rows], panels) for rows in blocks]

    def _product(self, out: Floats, left: Floats, right: Floats, share: float = 1) -> list[Task]:
        """Return long jobs that compute out = left @ right. BLAS packs `left` again in each one."""
        shards = self._threads.split(out.shape[1], unit=16, per_thread=share)
        return [partial(np.matmul, left, right[:, part], out=out[:, part]) for part in shards]

    def _run(self, jobs: list[Task]) -> None:
        self._threads.map(lambda job: job(), jobs)

    def _pack(self, matrix: Floats) -> Floats:
        is_large = matrix.size >= _MIN_FLOATS_TO_PACK_IN_PARALLEL
        return pack(matrix, self._recurrence.cpu.tile, self._threads if is_large else ONE_THREAD)


@lru_cache(32)
def _teams(_recurrence: Recurrence, count: int, rows: int, _steps: int) -> tuple[Team, Team]:
    """They keep their timings between layers, because PyTorch makes a new layer at every step."""
    threads = Threads(count)
    return Team(threads, threads.split(rows)), Team(threads, threads.split(rows))


def precompile(cell: Cell, width: int) -> None:
    """Fill the caches with what training will need."""
    cpu, gates = host_cpu(), cell.gates * width
    recurrence = compiled_recurrence(cell, width, cpu)
    _ = recurrence.forward, recurrence.forward_for_training, recurrence.backward
    _ = compiled_matmul(width, gates, cpu), compiled_matmul(gates, width, cpu)


def _flat(array: Floats) -> Floats:
    return array.reshape(-1, array.shape[-1])


def _check_ids(ids: Ints, vocab_size: int) -> Ints:
    """The compiled code does not check indices, so a bad id would read outside the table."""
    if ids.min() < 0 or ids.max() >= vocab_size:
        raise IndexError(f"The ids must be from 0 to {vocab_size - 1}.")
    return ids.astype(np.int64)
