"""Muon's Newton-Schulz iteration, with less than half of the usual arithmetic.

One step is X = Q X, where Q = a I + b A + c A A and A = X X'. A layer's matrix is several times as
wide as it is high, so the steps work on the small square matrix A, and X is multiplied only once.
"""

import numpy as np

from charrnn.arrays import Floats

_BLOCK = 96


def orthogonalize(x: Floats, steps: int, a: float, b: float, c: float) -> Floats:
    if len(x) > x.shape[1]:
        return orthogonalize(x.T, steps, a, b, c).T

    def polynomial(gram: Floats) -> Floats:
        q = c * _symmetric_matmul(gram, gram) + b * gram
        q.flat[:: len(q) + 1] += a
        return q

    with np.errstate(all="ignore"):  # The training loop reports values that are not finite.
        gram: Floats = x @ x.T
        scale = 1 / (np.sqrt(gram.trace()) + np.float32(1e-7))  # The trace is the squared norm.
        gram *= scale * scale
        q = polynomial(gram)
        all_steps = q * scale
        for _ in range(steps - 1):
            gram = _symmetric_matmul(_symmetric_matmul(q, q), gram)
            q = polynomial(gram)
            all_steps = _symmetric_matmul(q, all_steps)
        return all_steps @ x


def _symmetric_matmul(left: Floats, right: Floats) -> Floats:
    """Compute one triangle only. A product of polynomials in a symmetric matrix is symmetric."""
    if len(left) < 2 * _BLOCK:
        return left @ right
    product = np.empty_like(left)
    for start in range(0, len(left), _BLOCK):
        stop = start + _BLOCK
        np.matmul(left[start:stop], right[:, start:], out=product[start:stop, start:])
        product[stop:, start:stop] = product[start:stop, stop:].T
    return product
