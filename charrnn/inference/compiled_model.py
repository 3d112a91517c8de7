"""The standard network on the fused kernel, which is faster for long texts and large batches."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from charrnn.arrays import Floats, Ints, aligned
from charrnn.inference.network import Network, StepFn
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.kernel.compiler import CPU, host_cpu
from charrnn.kernel.matmul import matmul_for
from charrnn.kernel.recurrence import compiled_recurrence
from charrnn.kernel.team import alone
from charrnn.kernel.threads import Threads, usable_cores

# With less work than this, starting a thread's job takes longer than the thread saves.
_MIN_MULTIPLIES_PER_THREAD = 4_000_000
_PIPELINE_STEPS = 256

Call = Callable[[], object]  # an operation that is already bound to its arrays


class CompiledNetwork(Network):
    def __init__(
        self, network: NumpyNetwork, threads: int | None = None, cpu: CPU | None = None
    ) -> None:
        self._network, self.vocab_size = network, network.vocab_size
        self._threads = Threads(threads or usable_cores())
        matmul = matmul_for(cpu or host_cpu(), False)
        cell, width = network.architecture.cell, network.architecture.rnn_size
        self._recurrence, self._multiply = compiled_recurrence(cell, width, matmul), matmul.multiply
        jobs: list[Call] = []
        self._recurrent = [
            self._recurrence.packing(one.recurrent_kernel, jobs) for one in network.layers
        ]
        _run_all(jobs)
        self._kernels = [matmul.pack(layer.kernel) for layer in network.layers[1:]]
        self._head = matmul.pack(network.head)

    def zero_state(self, batch_size: int) -> Floats:
        return self._network.zero_state(batch_size)

    def forward(self, ids: Ints, state: Floats) -> Floats:
        batch_size, steps = ids.shape
        ids = ids.astype(np.int64).clip(0, self.vocab_size - 1)  # The kernel checks no bounds.
        logits = aligned(batch_size, steps, self.vocab_size)
        if batch_size > 1 or self._threads.count == 1:
            self._threads.run(self._thread_jobs(ids, state, logits))
            return logits

        # A single row cannot be split among threads, so the layers form a pipeline: each layer
        # works on one block of time steps while the next layer works on the block before it.
        blocks = []  # [block][layer]
        for start in range(0, steps, _PIPELINE_STEPS):
            span = slice(start, start + _PIPELINE_STEPS)
            blocks.append(self._layer_calls(ids[:, span], state, logits[:, span]))
        num_layers = len(state)
        for turn in range(len(blocks) + num_layers - 1):
            ready = [depth for depth in range(num_layers) if 0 <= turn - depth < len(blocks)]
            self._threads.run([partial(_run_all, blocks[turn - depth][depth]) for depth in ready])
        return logits

    def step_fn(self, state: Floats) -> StepFn:
        batch_size = state.shape[2]
        indices = np.zeros((batch_size, 1), np.int64)
        logits = aligned(batch_size, 1, self.vocab_size)
        jobs = self._thread_jobs(indices, state, logits)
        run = jobs[0] if len(jobs) == 1 else partial(self._threads.run, jobs)
        all_ids, step_ids, step_logits = np.arange(self.vocab_size), indices[:, 0], logits[:, 0]

        def step(ids: Ints) -> Floats:
            all_ids.take(ids, 0, step_ids, "clip")  # This copies and clips the ids in one call.
            run()
            return step_logits

        return step

    def _thread_jobs(self, ids: Ints, state: Floats, logits: Floats) -> list[Call]:
        """Split the batch into one job for each thread that has enough work."""
        multiplies_per_row = ids.shape[1] * self._network.architecture.parameters
        min_rows = math.ceil(_MIN_MULTIPLIES_PER_THREAD / multiplies_per_row)
        jobs: list[Call] = []
        for rows in self._threads.split(len(ids), min_rows):
            layers = self._layer_calls(ids[rows], state[:, :, rows], logits[rows])
            jobs.append(partial(_run_all, [call for calls in layers for call in calls]))
        return jobs

    def _layer_calls(self, ids: Ints, state: Floats, logits: Floats) -> list[list[Call]]:
        """Return each layer's calls. Together they turn ids [B, T] into logits [B, T, V]."""
        (batch_size, steps), width = ids.shape, state.shape[3]
        # The kernel looks up each step's x as a row of `table`. In the first layer the row is the
        # token id, and in later layers it is the position in the batch.
        table, indices, inputs = self._network.input_table, ids, aligned(0)
        layers = []
        for depth, layer in enumerate(self._network.layers):
            calls: list[Call] = []
            if depth:
                table = aligned(ids.size, table.shape[1])
                indices = np.arange(ids.size, dtype=np.int64).reshape(ids.shape)
                bias = np.broadcast_to(layer.bias[0], table.shape)
                flat_inputs, kernel = inputs.reshape(-1, width), self._kernels[depth - 1]
                calls.append(self._multiply.bound(table, bias, flat_inputs, kernel, 0, 0))
            r, outputs = aligned(batch_size, table.shape[1]), aligned(batch_size, steps, width)
            r_bias = np.broadcast_to(layer.bias[1], r.shape)
            arrays = table, indices, state[depth], r, r_bias, self._recurrent[depth], outputs
            place = alone(width)
            pairs = self._recurrence.pairs(place, batch_size)
            calls.append(self._recurrence.forward.bound(*place, pairs, *arrays))
            if layer.has_skip:
                calls.append(partial(np.add, inputs, outputs, outputs))
            inputs = outputs
            layers.append(calls)
        flat_logits, flat_inputs = logits.reshape(-1, self.vocab_size), inputs.reshape(-1, width)
        bias = np.broadcast_to(self._network.head_bias, flat_logits.shape)
        layers[-1].append(self._multiply.bound(flat_logits, bias, flat_inputs, self._head, 0, 0))
        return layers


def _run_all(calls: list[Call]) -> None:
    for call in calls:
        call()
