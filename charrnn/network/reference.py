"""The standard network in Keras. To change the network that you train, edit the top-level model.py.

An edited model.py is compared with this one, and a run that began with the standard network resumes
on it.
"""

from keras import KerasTensor as Tensor
from keras import ops

from charrnn.architecture import Architecture
from charrnn.network.base import BaseModel
from charrnn.network.layers import (
    NO_DROPOUT,
    Dropout,
    Embedding,
    Head,
    mean_cross_entropy,
    recurrent_layer,
)


class Reference(BaseModel):
    def create_layers(self, sizes: Architecture) -> None:
        self.embedding = Embedding(sizes.vocab_size, sizes.rnn_size)
        self.stack = [recurrent_layer(sizes.cell, sizes.rnn_size) for _ in range(sizes.num_layers)]
        self.head = Head(sizes.vocab_size)

    def zero_state(self, batch_size: int) -> Tensor:
        return ops.zeros(self.architecture.state_shape(batch_size), self.compute_dtype)

    def call(
        self, ids: Tensor, state: Tensor | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        state = self.zero_state(ops.shape(ids)[0]) if state is None else state
        x, last_states = dropout.embedding(self.embedding(ids)), []  # x is [B, T, H].
        for depth, layer in enumerate(self.stack):
            h, last_state = layer(dropout.input(x), state[depth], dropout=dropout)
            x = x + dropout.output(h) if self.architecture.skips(depth) else dropout.output(h)
            last_states.append(last_state)
        return self.head(x), ops.stack(last_states)

    def mean_loss(
        self, ids: Tensor, targets: Tensor, state: Tensor, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        logits, state = self(ids, state, dropout=dropout, training=True)
        return mean_cross_entropy(logits, targets), state
