"""The large matrix products of a training step, cut into jobs for the threads."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from charrnn.arrays import Floats
from charrnn.kernel.compiler import CPU
from charrnn.kernel.matmul import matmul_for
from charrnn.kernel.threads import Threads

Job = Callable[[], object]


class Products:
    """All parts of the kernel share one of these, which sets their threads and their precision."""

    def __init__(self, threads: Threads, cpu: CPU, is_mixed: bool = False) -> None:
        self.threads, self.matmul = threads, matmul_for(cpu, is_mixed)

    def run(self, jobs: Sequence[Job]) -> None:
        self.threads.map(lambda job: job(), jobs)

    def packing(self, weights: Floats, jobs: list[Job]) -> Floats:
        """Return the weights' panels, and add the jobs that will fill them."""
        panels, width = self.matmul.empty_panels(*weights.shape), self.matmul.tile.columns
        for part in self.threads.split(len(panels), per_thread=0.5):
            columns = weights[:, part.start * width : part.stop * width]
            jobs.append(partial(self.matmul.pack, columns, panels[part]))
        return panels

    def projection(
        self, out: Floats, bias: Floats | None, inputs: Floats, panels: Floats
    ) -> list[Job]:
        """Return short jobs that compute out = inputs @ weights + bias."""
        biases = biases_for(out, bias)
        blocks = self.threads.split(len(out), self.matmul.tile.rows, per_thread=2, min_size=8)
        return [
            partial(self.matmul, out[rows], biases[rows], inputs[rows], panels) for rows in blocks
        ]

    def product(self, out: Floats, left: Floats, right: Floats, share: float = 1) -> list[Job]:
        """Return long jobs that compute out = left @ right, for this `share` of the threads.

        Each job packs one operand whole, so the other one, which is the larger, is divided.
        """
        parts = self.threads.split(max(out.shape), 16, share)
        if len(out) > out.shape[1]:
            return [partial(self.multiply, out[part], left[part], right) for part in parts]
        return [partial(self.multiply, out[:, part], left, right[:, part]) for part in parts]

    def multiply(self, out: Floats, left: Floats, right: Floats) -> None:
        """Compute out = left @ right in this thread, for operands that are used only once."""
        if self.matmul.is_mixed:
            self.matmul(out, biases_for(out), np.ascontiguousarray(left), self.matmul.pack(right))
        else:
            np.matmul(left, right, out=out)


def biases_for(out: Floats, bias: Floats | None = None) -> Floats:
    return np.broadcast_to(np.zeros(out.shape[1], np.float32) if bias is None else bias, out.shape)
