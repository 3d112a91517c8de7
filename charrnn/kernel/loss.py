"""Computes the output layer, the softmax, the loss and their gradients together.

With a vocabulary of thousands of tokens, the logits of a batch take tens of megabytes. Here only
one block of them exists at a time.
"""

import operator
from functools import cache, partial

import numpy as np

from charrnn.arrays import Floats, Ints, aligned
from charrnn.kernel.codegen import Array, Code, Value, Variable, exp
from charrnn.kernel.compiler import Compiled, host_cpu
from charrnn.kernel.matmul import biases_for
from charrnn.kernel.products import Job, Products

_BLOCK_LOGITS = 1 << 22
_MIN_LOGITS_PER_JOB = 5000


def mean_loss_and_gradients(
    products: Products, features: Floats, kernel: Floats, bias: Floats, targets: Ints
) -> list[Floats]:
    """Return the loss for targets [N], and its gradients for features [N, H], kernel and bias."""
    jobs, matmul, count = list[Job](), products.matmul, len(targets)
    panels, transposed = products.packing(kernel, jobs), products.packing(kernel.T, jobs)
    products.run(jobs)
    losses, d_features, size = aligned(count), aligned(*features.shape), len(bias)
    lanes = host_cpu().tile.elementwise_lanes
    padded = aligned(min(max(_BLOCK_LOGITS // size, 64), count), size + -size % lanes)
    block, scale = padded[:, :size], np.array([1 / count], np.float32)

    def run(first: int, part: slice) -> Floats:
        """Turn these rows of the block into the logits' gradient, and return the bias's."""
        rows, logits = slice(first + part.start, first + part.stop), block[part]
        matmul(logits, biases_for(logits, bias), features[rows], panels)
        padded[part, size:], at_targets = -np.inf, (np.arange(len(logits)), targets[rows])
        target_logits, found = logits[at_targets], aligned(2, len(logits), lanes)
        sums = np.zeros(padded.shape[1], np.float32)
        softmax()(padded[part], *found, sums, scale)
        losses[rows] = np.log(found[1, :, 0]) - (target_logits - found[0, :, 0])
        logits[at_targets] -= scale
        matmul(d_features[rows], biases_for(d_features[rows]), logits, transposed)
        return sums[:size] - np.bincount(targets[rows], minlength=size) * scale

    d_kernel, d_bias = aligned(*kernel.shape), np.zeros_like(bias)
    for first in range(0, count, len(block)):
        x, more = (
            features[first : first + len(block)],
            aligned(*kernel.shape) if first else d_kernel,
        )
        parts = products.threads.split(len(x), min_size=_MIN_LOGITS_PER_JOB // len(bias))
        d_bias += sum(products.threads.map(partial(run, first), parts))
        products.run(products.product(more, x.T, block[: len(x)]))
        if first:
            d_kernel += more
    return [np.asarray(losses.mean(), np.float32), d_features, d_kernel, d_bias]


@cache
def softmax() -> Compiled:
    """Compile rows = scale * softmax(rows), in three passes over a row while it is cached.

    `largest` and `totals` [N, lanes] get each row's maximum and its sum of exponentials after
    subtracting that, in every lane. `sums` adds up the rows. Their length is a multiple of lanes.
    """
    lanes = host_cpu().tile.elementwise_lanes

    def emit(
        code: Code, rows: Array, largest: Array, totals: Array, sums: Array, scale: Array
    ) -> None:
        for index in code.range(0, rows.shape[0]):
            row = rows[index]
            so_far = Variable(row.load(0, lanes))
            for column in code.range(0, row.shape[0], lanes):
                so_far.set(so_far.get().maximum(row.load(column, lanes)))
            largest[index].store(0, shift := so_far.get().reduce(Value.maximum))
            so_far.set(shift.like(0))
            for column in code.range(0, row.shape[0], lanes):
                row.store(column, power := exp(row.load(column, lanes) - shift))
                so_far.set(so_far.get() + power)
            totals[index].store(0, total := so_far.get().reduce(operator.add))
            factor = scale.broadcast(0, lanes) / total
            for column in code.range(0, row.shape[0], lanes):
                row.store(column, scaled := row.load(column, lanes) * factor)
                sums.store(column, sums.load(column, lanes) + scaled)

    return Compiled(emit, [2, 2, 2, 1, 1], host_cpu())
