"""Muon's Newton-Schulz rounds, in under half of their arithmetic.

A round is X = Q X, where Q = a + b A + c A A and A = X X'. A layer's matrix is several times as
wide as it is high, so the rounds are done on the small square A alone, and X is multiplied once.
"""

import numpy as np

from charrnn.arrays import Floats

_BLOCK = 96


def orthogonalise(x: Floats, rounds: int, a: float, b: float, c: float) -> Floats:
    if len(x) > x.shape[1]:
        return orthogonalise(x.T, rounds, a, b, c).T

    def polynomial(gram: Floats) -> Floats:
        q = c * _symmetric_product(gram, gram) + b * gram
        q.flat[:: len(q) + 1] += a
        return q

    with np.errstate(all="ignore"):  # the training loop reports what is not finite
        gram: Floats = x @ x.T
        scale = 1 / (np.sqrt(gram.trace()) + np.float32(1e-7))  # the trace is the norm's square
        gram *= scale * scale
        q = polynomial(gram)
        all_rounds = q * scale
        for _ in range(rounds - 1):
            gram = _symmetric_product(_symmetric_product(q, q), gram)
            q = polynomial(gram)
            all_rounds = _symmetric_product(q, all_rounds)
        return all_rounds @ x


def _symmetric_product(left: Floats, right: Floats) -> Floats:
    """Polynomials in one symmetric matrix have a symmetric product, so half of it is enough."""
    if len(left) < 2 * _BLOCK:
        return left @ right
    product = np.empty_like(left)
    for start in range(0, len(left), _BLOCK):
        stop = start + _BLOCK
        np.matmul(left[start:stop], right[:, start:], out=product[start:stop, start:])
        product[stop:, start:stop] = product[start:stop, stop:].T
    return product
