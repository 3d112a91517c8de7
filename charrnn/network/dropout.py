"""Dropout whose masks follow from the seed and the step alone.

Keras's dropout layers give every replica the same masks. These are drawn for the global batch, and
each replica takes its rows, so a run is the same on one device as on several.
"""

from dataclasses import dataclass
from typing import Protocol

from keras import KerasTensor as Tensor


class Masks(Protocol):
    """Each call draws a new one: 0 for what is dropped, and 1 / (1 - rate) for the rest."""

    def for_rows(self, values: Tensor, rate: float) -> Tensor: ...
    def for_weights(self, matrix: Tensor, rate: float) -> Tensor: ...


@dataclass(frozen=True)
class Dropout:
    """One step's. Rates are the share that is dropped. Outside training it drops nothing."""

    masks: Masks | None = None
    embedding_rate: float = 0.0
    input_rate: float = 0.0
    output_rate: float = 0.0
    weight_rate: float = 0.0

    def embedding(self, values: Tensor) -> Tensor:
        return self._drop(values, self.embedding_rate)

    def input(self, values: Tensor) -> Tensor:
        return self._drop(values, self.input_rate)

    def output(self, values: Tensor) -> Tensor:
        return self._drop(values, self.output_rate)

    def weights(self, matrix: Tensor) -> Tensor:
        """Drop from a recurrent matrix, once for the whole batch, which fast kernels allow."""
        rate = self.weight_rate
        return matrix * self.masks.for_weights(matrix, rate) if self.masks and rate else matrix

    def _drop(self, values: Tensor, rate: float) -> Tensor:
        """From [B, T, H], anew at every time step."""
        return values * self.masks.for_rows(values, rate) if self.masks and rate else values


NO_DROPOUT = Dropout()
