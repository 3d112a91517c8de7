"""The large matrix products of a training step, cut into jobs for the threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from charrnn.arrays import Floats
from charrnn.kernel.compiler import CPU
from charrnn.kernel.matmul import biases_for, matmul_for
from charrnn.kernel.threads import Threads

Job = Callable[[], object]


class Products:
    """All parts of the kernel share one of these, which sets their threads and their precision."""

    def __init__(self, threads: Threads, cpu: CPU, is_mixed: bool = False) -> None:
        self.threads, self.matmul = threads, matmul_for(cpu, is_mixed)

    @contextmanager
    def in_float32(self) -> Iterator[None]:
        own, self.matmul = self.matmul, matmul_for(self.matmul.cpu, False)
        try:
            yield
        finally:
            self.matmul = own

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
        parts = self.threads.split(max(out.shape), self.matmul.tile.columns, share)
        product = self.matmul.product
        if len(out) > out.shape[1]:
            return [partial(product, left[part], right, out[part]) for part in parts]
        return [partial(product, left, right[:, part], out[:, part]) for part in parts]
