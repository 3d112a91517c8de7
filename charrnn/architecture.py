"""The sizes of a network, and the names and shapes of its weights."""

import math
from dataclasses import dataclass
from typing import Any, Self

GATES = {"lstm": 4, "gru": 3, "rnn": 1, "nas": 8}


@dataclass(frozen=True)
class Architecture:
    model: str
    rnn_size: int
    num_layers: int
    vocab_size: int
    skip_connections: bool = False

    def __post_init__(self) -> None:
        if self.model not in GATES:
            raise ValueError(f"model must be one of {', '.join(GATES)}, not {self.model!r}")

    @classmethod
    def of(cls, args: Any) -> Self:
        skips = getattr(args, "skip_connections", False)
        return cls(args.model, args.rnn_size, args.num_layers, args.vocab_size, skips)

    @property
    def state_parts(self) -> int:
        """The state is h; an LSTM or NAS cell has a memory c besides."""
        return 2 if self.model in ("lstm", "nas") else 1

    def state_shape(self, batch_size: int) -> tuple[int, int, int, int]:
        return self.num_layers, self.state_parts, batch_size, self.rnn_size

    def skips(self, depth: int) -> bool:
        """Whether this layer's input is added to its output."""
        return self.skip_connections and depth > 0

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """In Keras's order and layout."""
        width, gates = self.rnn_size, GATES[self.model] * self.rnn_size
        shapes: dict[str, tuple[int, ...]] = {"embedding": (self.vocab_size, width)}
        for depth in range(self.num_layers):
            shapes[f"layer{depth}.kernel"] = (width, gates)
            shapes[f"layer{depth}.recurrent_kernel"] = (width, gates)
            if self.model != "nas":
                # A GRU has one bias for the input's product and one for the state's.
                shapes[f"layer{depth}.bias"] = (2, gates) if self.model == "gru" else (gates,)
        return shapes | {"head.kernel": (width, self.vocab_size), "head.bias": (self.vocab_size,)}

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for shape in self.weight_shapes().values())
