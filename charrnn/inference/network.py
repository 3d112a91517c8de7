"""What generating and scoring need of a network, however it is computed."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.errors import CharRNNError

Stepper = Callable[[Ints], Floats]


class Network(ABC):
    """All ways to run it update the caller's state, [layers, parts, B, H], in place."""

    vocab_size: int

    @abstractmethod
    def zero_state(self, rows: int) -> Floats: ...

    @abstractmethod
    def read(self, ids: Ints, state: Floats) -> Floats:
        """Read ids [B, T] and return logits [B, T, V]."""

    def stepper(self, state: Floats) -> Stepper:
        """A function that reads one token in each row, ids [B], and returns logits [B, V]. Those
        hold until its next call."""
        return lambda ids: self.read(ids[:, None], state)[:, 0]

    def step(self, ids: Ints, state: Floats) -> Floats:
        return self.stepper(state)(ids)

    def suited_to(self, rows: int, steps: int, *, writing: bool = False) -> "Network":
        """The same network, in the form that is the first to finish a job of this size."""
        return self

    def probe(self) -> Floats:
        """The logits for a fixed input, by which a network can be told from another."""
        ids = (np.arange(32) * 7 % min(self.vocab_size, 30))[None]
        return self.read(ids, self.zero_state(1))[0, :, :64]


def finite_logits(forward: Callable[..., Floats], *inputs: Ints | Floats) -> Floats:
    """Call the network. After an overflow, its text and its scores would be meaningless."""
    with np.errstate(all="ignore"):
        logits = forward(*inputs)
    if not (np.abs(logits.max(axis=-1)) < 1e30).all():  # A network may forbid tokens with -inf.
        raise CharRNNError(
            "The network overflowed: its logits are huge or NaN. Use an earlier checkpoint, or "
            "train with a lower --learning_rate or a cell whose state is bounded."
        )
    return logits


def log_chance(logits: Floats, ids: Ints) -> Floats:
    """log_softmax(logits)[..., id], for one id in each row, without working out the others."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    chosen = shifted.reshape(ids.size, -1)[np.arange(ids.size), ids.ravel()].reshape(ids.shape)
    return chosen - np.log(np.exp(shifted, out=shifted).sum(axis=-1))


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
