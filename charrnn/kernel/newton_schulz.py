"""Muon's Newton-Schulz iteration, for the tensors of NumPy, TensorFlow or PyTorch.

One step is X = Q X, where Q = a I + b A + c A A and A = X X'. All steps together therefore multiply
X by one square matrix. That is small, and it changes so slowly that later updates can reuse it.
"""

from typing import Any

_A, _B, _C = 3.4445, -4.7750, 2.0315
_STEPS = 3  # With a higher learning rate, three steps work as well as the usual five.


def orthogonalizer(gram: Any, norm: Any, identity: Any) -> Any:  # noqa: ANN401
    """Return P [H, H] such that P X is nearly orthogonal, given X X' and the norm of X [H, any]."""

    def polynomial(gram: Any) -> Any:  # noqa: ANN401
        return _A * identity + _B * gram + _C * (gram @ gram)

    scale = 1 / (norm + 1e-7)
    gram = gram * (scale * scale)
    q = polynomial(gram)
    all_steps = q * scale
    for _ in range(_STEPS - 1):
        gram = q @ q @ gram  # Polynomials in one matrix commute.
        q = polynomial(gram)
        all_steps = q @ all_steps
    return all_steps
