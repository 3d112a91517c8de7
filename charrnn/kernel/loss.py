"""Computes the output layer, the softmax, the loss and their gradients in one pass.

With a vocabulary of thousands of tokens, the logits of a batch take tens of megabytes. Here only
one block of them exists at a time, and that block fits in the CPU's cache.
"""

from collections.abc import Iterable

import numpy as np

from charrnn.arrays import Floats, Ints, aligned
from charrnn.kernel.threads import Threads

_BLOCK_LOGITS = 1 << 21


def mean_loss_and_gradients(
    threads: Threads, features: Floats, kernel: Floats, bias: Floats, targets: Ints
) -> list[Floats]:
    """Return the loss for targets [N], and its gradients for features [N, H], kernel and bias."""
    d_features = aligned(*features.shape)
    block_rows = max(_BLOCK_LOGITS // len(bias), 64)
    per_target = np.float32(1 / len(targets))

    def run_block(rows: slice) -> list[Floats]:
        x = features[rows]
        # The logits are [V, rows], because NumPy's reductions are then fast for any V.
        logits = kernel.T @ x.T
        logits += bias[:, None]
        logits -= logits.max(axis=0)
        at_targets = targets[rows], np.arange(len(x))
        target_logits = logits[at_targets]
        exps = np.exp(logits, out=logits)
        totals = exps.sum(axis=0)
        loss = (np.log(totals) - target_logits).sum(keepdims=True) * per_target

        # d_logits = (exps - totals * one_hot) * scale. It is cheaper to scale the smaller arrays.
        exps[at_targets] -= totals
        scale = per_target / totals
        np.multiply(exps.T @ kernel.T, scale[:, None], out=d_features[rows])
        return [loss, (x.T * scale) @ exps.T, exps @ scale]

    def run(rows: slice) -> list[Floats]:
        starts = range(rows.start, rows.stop, block_rows)
        blocks = (slice(start, min(start + block_rows, rows.stop)) for start in starts)
        return _sum_in_order(map(run_block, blocks))

    loss, d_kernel, d_bias = _sum_in_order(threads.map(run, threads.split(len(targets))))
    return [loss.reshape(()), d_features, d_kernel, d_bias]


def _sum_in_order(results: Iterable[list[Floats]]) -> list[Floats]:
    """Add all results to the first one, in a fixed order, so that runs are reproducible."""
    remaining = iter(results)
    totals = next(remaining)
    for result in remaining:
        for total, array in zip(totals, result, strict=True):
            total += array
    return totals
