"""The network that train.py trains: characters -> embedding -> LSTM layers -> logits -> loss.

Edit this file to change the cell, the layers or the loss. docs/changing.md has examples.

Shapes: B sequences in a batch, T characters in a sequence, H units in a layer, V characters in the
vocabulary.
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
import keras  # noqa: F401 (This is for your own layers. charrnn.network has started Keras.)
from keras import KerasTensor as Tensor
from keras import ops


@cell(gates=4)
def lstm(x: Gates, r: Gates, h: Units, c: Units) -> tuple[Units, Units]:
    """One time step of an LSTM layer, from the last output `h` and the memory `c` to the next ones.

    Each gate k has its own weights W, U and b. The layer multiplies by them for you, so x[k] is
    W x + b for the layer's input, and r[k] is U h. Their sum is a textbook's W x + U h + b.
    """
    input_gate = sigmoid(x[0] + r[0])  # i = sigmoid(Wi x + Ui h + bi)
    forget_gate = sigmoid(x[1] + r[1])  # f = sigmoid(Wf x + Uf h + bf)
    candidate = tanh(x[2] + r[2])  # g = tanh(Wg x + Ug h + bg)
    output_gate = sigmoid(x[3] + r[3])  # o = sigmoid(Wo x + Uo h + bo)
    c = forget_gate * c + input_gate * candidate
    h = output_gate * tanh(c)
    return h, c


class Model(BaseModel):
    """`logits, state = model(ids, state)` gives the scores of the character after each id."""

    def create_layers(self, sizes: Architecture) -> None:
        """`sizes.cell` is the `lstm` above, unless --model names another cell."""
        self.embedding = Embedding(sizes.vocab_size, sizes.rnn_size)
        self.stack = [recurrent_layer(sizes.cell, sizes.rnn_size) for _ in range(sizes.num_layers)]
        self.head = Head(sizes.vocab_size)

    def zero_state(self, batch_size: int) -> Tensor:
        """The state is [layers, parts, B, H]. An LSTM's two parts are h and c."""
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
        return self.head(x), ops.stack(next_state)  # The logits are [B, T, V].

    def mean_loss(
        self, ids: Tensor, targets: Tensor, state: Tensor, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        """The loss that training minimises: the mean of -log P(the character that came next)."""
        logits, state = self(ids, state, dropout=dropout, training=True)
        return mean_cross_entropy(logits, targets), state


@cell(gates=3)
def coupled(x: Gates, r: Gates, h: Units, c: Units) -> tuple[Units, Units]:
    """An example of another cell: python train.py --model coupled

    It is an LSTM with one gate fewer, which forgets exactly as much as it writes.
    """
    input_gate = sigmoid(x[0] + r[0])
    c = (1 - input_gate) * c + input_gate * tanh(x[1] + r[1])
    return sigmoid(x[2] + r[2]) * tanh(c), c
