"""The output layer, the softmax and the loss in one pass, with their gradients.

With thousands of characters a batch's logits fill tens of megabytes. Here they exist only a
block at a time, while that block is in the processor's cache.
"""

import numpy as np

from charrnn.arrays import Floats, Ints, aligned
from charrnn.kernel.threads import Threads, add_up

_BLOCK_LOGITS = 1 << 21


def mean_loss_and_gradients(
    threads: Threads, features: Floats, kernel: Floats, bias: Floats, targets: Ints
) -> list[Floats]:
    """The loss for features [N, H] and targets [N]; its gradients for features, kernel and bias."""
    d_features = aligned(*features.shape)
    block_rows = max(_BLOCK_LOGITS // len(bias), 64)
    per_target = np.float32(1 / len(targets))

    def run_block(rows: slice) -> list[Floats]:
        x = features[rows]
        # [V, rows]: with characters first, NumPy's reductions are fast for any vocabulary.
        logits = kernel.T @ x.T
        logits += bias[:, None]
        logits -= logits.max(axis=0)
        right = targets[rows], np.arange(len(x))
        right_logits = logits[right]
        exps = np.exp(logits, out=logits)
        totals = exps.sum(axis=0)
        loss = (np.log(totals) - right_logits).sum(keepdims=True) * per_target

        # d_logits is (exps - totals at the target) * scale; the scale goes on smaller arrays.
        exps[right] -= totals
        scale = per_target / totals
        np.multiply(exps.T @ kernel.T, scale[:, None], out=d_features[rows])
        return [loss, (x.T * scale) @ exps.T, exps @ scale]

    def run(rows: slice) -> list[Floats]:
        starts = range(rows.start, rows.stop, block_rows)
        return add_up(run_block(slice(at, min(at + block_rows, rows.stop))) for at in starts)

    loss, d_kernel, d_bias = add_up(threads.map(run, threads.split(len(targets))))
    return [loss.reshape(()), d_features, d_kernel, d_bias]
