"""Computes the output layer, the softmax, the loss and their gradients together.

With a vocabulary of thousands of tokens, the logits of a batch take tens of megabytes. Here only
one block of them exists at a time.
"""

from functools import cache, partial

import numpy as np

from charrnn.arrays import Floats, Ints, aligned
from charrnn.kernel.codegen import Array, Code, exp
from charrnn.kernel.compiler import Compiled, host_cpu
from charrnn.kernel.products import Job, Products, biases_for

_BLOCK_LOGITS = 1 << 22
_MIN_LOGITS_PER_JOB = 5000


def mean_loss_and_gradients(
    products: Products, features: Floats, kernel: Floats, bias: Floats, targets: Ints
) -> list[Floats]:
    """Return the loss for targets [N], and its gradients for features [N, H], kernel and bias."""
    jobs, matmul, count = list[Job](), products.matmul, len(targets)
    panels, transposed = products.packing(kernel, jobs), products.packing(kernel.T, jobs)
    products.run(jobs)
    losses, d_features = aligned(count), aligned(*features.shape)
    block = aligned(min(max(_BLOCK_LOGITS // len(bias), 64), count), len(bias))

    def run(first: int, part: slice) -> Floats:
        """Turn these rows of the block into the logits' gradient, and return the bias's."""
        rows, logits = slice(first + part.start, first + part.stop), block[part]
        matmul(logits, biases_for(logits, bias), features[rows], panels)
        largest = logits.max(axis=1)
        at_targets = np.arange(len(logits)), targets[rows]
        target_logits, exps = logits[at_targets] - largest, logits
        shifted_exp()(exps, largest)
        totals = exps.sum(axis=1)
        losses[rows] = np.log(totals) - target_logits
        exps[at_targets] -= totals
        exps *= 1 / (count * totals[:, None])
        matmul(d_features[rows], biases_for(d_features[rows]), exps, transposed)
        return exps.sum(axis=0)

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
def shifted_exp() -> Compiled:
    """Compile rows = exp(rows - shifts[:, None]), which NumPy computes several times as slowly."""

    def emit(code: Code, rows: Array, shifts: Array) -> None:
        for row in code.range(0, rows.shape[0]):
            for column, lanes in code.vectors(rows.shape[1], 2 * host_cpu().tile.lanes):
                shifted = rows[row].load(column, lanes) - shifts.broadcast(row, lanes)
                rows[row].store(column, exp(shifted))

    return Compiled(emit, [2, 1], host_cpu())
