"""The sizes of a network, and the names and shapes of its weights."""

import math
from dataclasses import dataclass
from typing import Protocol, Self

from charrnn.cells import Cell
from charrnn.cells.builtin import BUILTIN


class Sizes(Protocol):
    """An object such as char-rnn-tensorflow's `args`. It may also have `skip_connections`."""

    @property
    def model(self) -> str | Cell: ...
    @property
    def rnn_size(self) -> int: ...
    @property
    def num_layers(self) -> int: ...
    @property
    def vocab_size(self) -> int: ...


@dataclass(frozen=True)
class Architecture:
    cell: Cell
    rnn_size: int
    num_layers: int
    vocab_size: int
    skip_connections: bool = False

    def __post_init__(self) -> None:
        if min(self.rnn_size, self.num_layers, self.vocab_size) < 1:
            raise ValueError("rnn_size, num_layers and vocab_size must be 1 or more")

    @classmethod
    def of(cls, args: Sizes) -> Self:
        cell = getattr(args, "cell", None) or BUILTIN.get(str(args.model), args.model)
        if not isinstance(cell, Cell):
            raise ValueError(f"model must be a cell or one of {', '.join(BUILTIN)}, not {cell!r}")
        skips = getattr(args, "skip_connections", False)
        return cls(cell, args.rnn_size, args.num_layers, args.vocab_size, skips)

    @property
    def model(self) -> str:
        return self.cell.name

    def state_shape(self, batch_size: int) -> tuple[int, int, int, int]:
        return self.num_layers, self.cell.state_parts, batch_size, self.rnn_size

    def skips(self, depth: int) -> bool:
        """Check whether this layer adds its input to its output (a residual connection)."""
        return self.skip_connections and depth > 0

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shapes by name, in the order and layout that Keras uses."""
        width = self.rnn_size
        shapes: dict[str, tuple[int, ...]] = {"embedding": (self.vocab_size, width)}
        for depth in range(self.num_layers):
            for name, shape in layer_shapes(self.cell, width, width).items():
                shapes[f"layer{depth}.{name}"] = shape
        return shapes | {"head.kernel": (width, self.vocab_size), "head.bias": (self.vocab_size,)}

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for shape in self.weight_shapes().values())

    @property
    def flops_per_token(self) -> int:
        """Each weight outside the embedding costs 2 FLOPs in the forward pass and 4 backward."""
        return 6 * (self.parameters - self.vocab_size * self.rnn_size)


def layer_shapes(cell: Cell, input_width: int, width: int) -> dict[str, tuple[int, ...]]:
    gates = cell.gates * width
    shapes: dict[str, tuple[int, ...]] = {"kernel": (input_width, gates)}
    if cell.reads("r"):
        shapes["recurrent_kernel"] = (width, gates)
    if cell.biases:
        shapes["bias"] = (gates,) if cell.biases == 1 else (2, gates)
    return shapes
