"""Lets the fused kernel combine neighbouring layers, whatever model.py does between them.

A layer records on its output tensor how that tensor was computed. The next layer can then start
from the recorded inputs, and the back end drops the unused output. Any operation between the two
layers makes a new tensor without such a record, so fusion never skips a user's edit.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

from keras import KerasTensor as Tensor

from charrnn.cells import Cell


class Lookup(NamedTuple):
    """Records that embeddings are table[ids]."""

    table: Tensor  # [V, H]
    ids: Tensor  # [B, T]


class Projection(NamedTuple):
    """Records that logits are features @ kernel + bias."""

    features: Tensor  # [B, T, H]
    kernel: Tensor
    bias: Tensor
    mean_loss: "FusedLoss"


FusedLoss = Callable[[Projection, Tensor], Tensor]  # The second argument is the targets [B, T].
Origin = TypeVar("Origin", Lookup, Projection)


class FusedOps(Protocol):
    """The faster operations that a back end offers in place of Keras's own."""

    @property
    def mean_loss(self) -> FusedLoss | None:
        """This is None if the back end would compute the unused logits anyway."""

    def layer(
        self, cell: Cell, inputs: Tensor, state: Tensor, weights: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Map inputs [B, T, any] and a state [parts, B, H] to the outputs and the next state."""


def set_origin(tensor: Tensor, origin: Lookup | Projection) -> Tensor:
    tensor.charrnn_origin = origin
    return tensor


def get_origin(tensor: Tensor, kind: type[Origin]) -> Origin | None:
    origin = getattr(tensor, "charrnn_origin", None)
    return origin if isinstance(origin, kind) else None
