"""The network that train.py trains: characters -> embedding -> recurrent layers -> logits.

This is the place to change it, or to write a cell of your own; docs/changing.md shows how. The
LSTM's equations are in charrnn/cells/builtin.py.

Shapes: B rows in a batch, T characters in a row, H units in a layer, V characters known.
"""

from charrnn.cells import Gates, Units, cell, sigmoid, tanh
from charrnn.network import (
    NO_DROPOUT,
    Architecture,
    BaseModel,
    Dropout,
    Embedding,
    Head,
    mean_cross_entropy,
    recurrent_layer,
)

# isort: split
import keras  # noqa: F401 (for your own layers; charrnn.network has started it)
from keras import KerasTensor as Tensor
from keras import ops


class Model(BaseModel):
    """`logits, state = model(ids, state)`: from each character, scores for the next one."""

    def create_layers(self, sizes: Architecture) -> None:
        self.embedding = Embedding(sizes.vocab_size, sizes.rnn_size)
        self.stack = [recurrent_layer(sizes.cell, sizes.rnn_size) for _ in range(sizes.num_layers)]
        self.head = Head(sizes.vocab_size)

    def zero_state(self, batch_size: int) -> Tensor:
        """[layers, parts, B, H], where the parts are the cell's: h, and for an LSTM also c."""
        parts, width = self.architecture.cell.state_parts, self.architecture.rnn_size
        return ops.zeros((len(self.stack), parts, batch_size, width), self.compute_dtype)

    def call(
        self, ids: Tensor, state: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        if state is None:
            state = self.zero_state(ops.shape(ids)[0])
        x = dropout.embedding(self.embedding(ids))  # [B, T] -> [B, T, H]
        next_state = []
        for depth, layer in enumerate(self.stack):
            outputs, layer_state = layer(dropout.input(x), state[depth], dropout=dropout)
            outputs = dropout.output(outputs)
            x = x + outputs if self.architecture.skips(depth) else outputs
            next_state.append(layer_state)
        return self.head(x), ops.stack(next_state)  # the logits are [B, T, V]

    def mean_loss(
        self, ids: Tensor, targets: Tensor, state: Tensor, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        """What training lowers: how surprised the network is by the characters that came next."""
        logits, state = self(ids, state, dropout=dropout, training=True)
        return mean_cross_entropy(logits, targets), state


@cell(gates=3)
def coupled(x: Gates, r: Gates, h: Units, c: Units) -> tuple[Units, Units]:
    """A cell to copy and change: python train.py --model coupled

    It is an LSTM with one gate fewer, which forgets just as much as it writes. x[k] comes from the
    layer's input and r[k] from its last output h, each through learnt weights.
    """
    write, new, show = (x[k] + r[k] for k in range(3))
    c = (1 - sigmoid(write)) * c + sigmoid(write) * tanh(new)
    return sigmoid(show) * tanh(c), c
