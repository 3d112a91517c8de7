"""The standard network on the fused kernel, for long texts and many samples."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from charrnn.arrays import Floats, Ints, aligned
from charrnn.inference.network import Network, Stepper
from charrnn.kernel.processor import Processor, this_processor
from charrnn.kernel.product import compiled_product, pack
from charrnn.kernel.recurrence import compiled_recurrence
from charrnn.kernel.threads import Threads, usable_cores

if TYPE_CHECKING:
    from charrnn.inference.numpy_network import NumpyNetwork

Call = Callable[[], object]

# A thread's share must take well over the time to hand it over: so many multiplications.
_LEAST_SHARE = 4_000_000
_PIPELINE_STEPS = 256


class CompiledNetwork(Network):
    def __init__(
        self, plain: "NumpyNetwork", threads: int | None = None, processor: Processor | None = None
    ) -> None:
        self._plain, self.vocab_size = plain, plain.vocab_size
        self._threads = Threads(threads or usable_cores())
        sizes, processor = plain.architecture, processor or this_processor()
        width, tile = sizes.rnn_size, processor.tile
        self._forward = compiled_recurrence(sizes.cell, width, processor).forward
        self._project = compiled_product(width, sizes.cell.gates * width, processor)
        self._score = compiled_product(width, sizes.vocab_size, processor)
        self._panels = [[pack(matrix, tile) for matrix in layer[:2]] for layer in plain.layers]
        self._head_panels = pack(plain.head, tile)

    def zero_state(self, rows: int) -> Floats:
        return self._plain.zero_state(rows)

    def stepper(self, state: Floats) -> Stepper:
        rows = state.shape[2]
        picks, logits = np.zeros((rows, 1), np.int64), aligned(rows, 1, self.vocab_size)
        jobs, column, result = self._by_rows(picks, state, logits), picks[:, 0], logits[:, 0]
        run = jobs[0] if len(jobs) == 1 else partial(self._threads.run, jobs)
        every_id = np.arange(self.vocab_size)

        def step(ids: Ints) -> Floats:
            every_id.take(ids, 0, column, "clip")  # the kernel checks no index
            run()
            return result

        return step

    def read(self, ids: Ints, state: Floats) -> Floats:
        (rows, steps), picks = ids.shape, ids.astype(np.int64).clip(0, self.vocab_size - 1)
        logits = aligned(rows, steps, self.vocab_size)
        if rows > 1 or self._threads.count == 1:
            self._threads.run(self._by_rows(picks, state, logits))
            return logits
        # One row can't be shared out, but a layer can read one block while the next layer reads
        # the block before.
        blocks = [slice(at, at + _PIPELINE_STEPS) for at in range(0, steps, _PIPELINE_STEPS)]
        stages = [self._by_layers(picks[:, block], state, logits[:, block]) for block in blocks]
        layers = len(state)
        for turn in range(len(blocks) + layers - 1):
            ready = [depth for depth in range(layers) if 0 <= turn - depth < len(blocks)]
            self._threads.run([partial(_in_order, stages[turn - at][at]) for at in ready])
        return logits

    def _by_rows(self, picks: Ints, state: Floats, logits: Floats) -> list[Call]:
        """A job for each thread that has enough to do."""
        work = picks.shape[1] * self._plain.architecture.parameters  # for one row
        jobs: list[Call] = []
        for rows in self._threads.split(len(picks), math.ceil(_LEAST_SHARE / work)):
            layers = self._by_layers(picks[rows], state[:, :, rows], logits[rows])
            jobs.append(partial(_in_order, [call for calls in layers for call in calls]))
        return jobs

    def _by_layers(self, picks: Ints, state: Floats, logits: Floats) -> list[list[Call]]:
        """Each layer's calls, from ids [B, T] to logits [B, T, V]."""
        plain, (rows, steps), width = self._plain, picks.shape, state.shape[3]
        products, x, stages = plain.first_products, aligned(0), []
        for depth, (layer, panels) in enumerate(zip(plain.layers, self._panels, strict=True)):
            calls: list[Call] = []
            if depth:
                products = aligned(picks.size, products.shape[1])
                picks = np.arange(picks.size, dtype=np.int64).reshape(picks.shape)
                bias = np.broadcast_to(layer.bias[0], products.shape)
                calls.append(self._project.bound(products, bias, x.reshape(-1, width), panels[0]))
            r, outputs = aligned(rows, products.shape[1]), aligned(rows, steps, width)
            r_bias = np.broadcast_to(layer.bias[1], r.shape)
            arrays = products, picks, state[depth], r, r_bias, panels[1], outputs
            calls.append(self._forward.bound(*arrays))
            if layer.skips:
                calls.append(partial(np.add, x, outputs, outputs))
            x = outputs
            stages.append(calls)
        flat = logits.reshape(-1, self.vocab_size)
        bias = np.broadcast_to(plain.head_bias, flat.shape)
        stages[-1].append(self._score.bound(flat, bias, x.reshape(-1, width), self._head_panels))
        return stages


def _in_order(calls: list[Call]) -> None:
    for call in calls:
        call()
