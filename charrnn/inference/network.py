"""The interface of a network for inference, and functions of its logits.

In shapes, B is the batch size, T the number of time steps, V the size of the vocabulary and H the
hidden size.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.errors import CharRNNError

StepFn = Callable[[Ints], Floats]


class Network(ABC):
    """Every forward pass updates the caller's state, [layers, parts, B, H], in place."""

    vocab_size: int

    @abstractmethod
    def zero_state(self, batch_size: int) -> Floats: ...

    def state_from(self, start: Floats | None, batch_size: int) -> Floats:
        """Return a batch in which each row has the state `start` [layers, parts, H], or zeros."""
        state = self.zero_state(batch_size)
        if start is not None:
            state[...] = start[:, :, None]
        return state

    @abstractmethod
    def forward(self, ids: Ints, state: Floats) -> Floats:
        """Return the logits [B, T, V] for the ids [B, T]."""

    def step_fn(self, state: Floats) -> StepFn:
        """Return a function from ids [B] to logits [B, V]. Each call may overwrite the logits that
        the call before it returned."""
        return lambda ids: self.forward(ids[:, None], state)[:, 0]

    def step(self, ids: Ints, state: Floats) -> Floats:
        return self.step_fn(state)(ids)

    def probe(self) -> Floats:
        """Return the logits for a fixed input. They serve as the network's fingerprint."""
        ids = (np.arange(32) * 7 % min(self.vocab_size, 30))[None]
        return self.forward(ids, self.zero_state(1))[0, :, :64]


def finite_logits(forward: Callable[..., Floats], *inputs: Ints | Floats) -> Floats:
    """Run a forward pass, and refuse an overflow, which would make text and scores meaningless."""
    with np.errstate(all="ignore"):
        logits = forward(*inputs)
    # Only the largest logit is checked, because a network may forbid tokens with -inf.
    if not (np.abs(logits.max(axis=-1)) < 1e30).all():
        raise CharRNNError(
            "The network overflowed: its logits are huge or NaN. Use an earlier checkpoint, or "
            "train with a lower --learning_rate or a cell whose state is bounded."
        )
    return logits


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def token_log_probs(logits: Floats, ids: Ints) -> Floats:
    """Return log_softmax(logits) at the given ids, without computing it for the other tokens."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    chosen = shifted.reshape(ids.size, -1)[np.arange(ids.size), ids.ravel()].reshape(ids.shape)
    return chosen - np.log(np.exp(shifted, out=shifted).sum(axis=-1))
