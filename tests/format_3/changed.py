"""A changed network: the standard one, with a LayerNormalization before the head."""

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
import keras
from keras import KerasTensor as Tensor
from keras import ops


class Model(BaseModel):
    """`logits, state = model(ids, state)`: from each character, scores for the next one."""

    def create_layers(self, sizes: Architecture) -> None:
        self.embedding = Embedding(sizes.vocab_size, sizes.rnn_size)
        self.stack = [recurrent_layer(sizes.cell, sizes.rnn_size) for _ in range(sizes.num_layers)]
        self.norm = keras.layers.LayerNormalization()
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
        return self.head(self.norm(x)), ops.stack(next_state)  # the logits are [B, T, V]

    def mean_loss(
        self, ids: Tensor, targets: Tensor, state: Tensor, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        """What training lowers: how surprised the network is by the characters that came next."""
        logits, state = self(ids, state, dropout=dropout, training=True)
        return mean_cross_entropy(logits, targets), state
