"""How the layers hand their work to the fused kernel, whatever model.py does between them.

A layer notes on its result what that was made from. The next one can then take a shortcut past it,
and the back end drops what is left unused. Any edit in between makes a new tensor, which has no
note, so a shortcut never skips an edit.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

from keras import KerasTensor as Tensor

from charrnn.cells import Cell


class Lookup(NamedTuple):
    """Embeddings are table[ids]."""

    table: Tensor  # [V, H]
    ids: Tensor  # [B, T]


class Product(NamedTuple):
    """Logits are features @ kernel + bias."""

    features: Tensor  # [B, T, H]
    kernel: Tensor
    bias: Tensor
    mean_loss: "FusedLoss"


FusedLoss = Callable[[Product, Tensor], Tensor]  # of the targets [B, T]


class Fused(Protocol):
    @property
    def mean_loss(self) -> FusedLoss | None:
        """It pays only where the back end drops the logits that go unused."""

    def layer(
        self, cell: Cell, inputs: Tensor, state: Tensor, weights: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]: ...

    def orthogonalise(self, matrix: Tensor, rounds: int, *coefficients: float) -> Tensor: ...


Origin = TypeVar("Origin", Lookup, Product)


def note_origin(tensor: Tensor, origin: Lookup | Product) -> Tensor:
    tensor.charrnn_origin = origin
    return tensor


def origin_of(tensor: Tensor, kind: type[Origin]) -> Origin | None:
    origin = getattr(tensor, "charrnn_origin", None)
    return origin if isinstance(origin, kind) else None
