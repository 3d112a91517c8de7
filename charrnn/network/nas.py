"""The cell that Zoph and Le (2017) found by neural architecture search."""

from typing import Any

import keras
from keras.ops import matmul, relu, sigmoid, split, tanh


class NASCell(keras.layers.Layer):
    """With a = input @ kernel and m = h @ recurrent_kernel cut into eight, and s = a + m:

    p = tanh(sigmoid(s0) * relu(s1))    q = tanh(sigmoid(s2) + relu(a3 * m3))
    r = tanh(tanh(s4) * sigmoid(s5))    u = sigmoid(tanh(s6) + sigmoid(s7))
    c' = tanh(p + c) * q                h' = tanh(c' * tanh(r + u))
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = self.output_size = units
        self.state_size = [units, units]

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(name="kernel", shape=(input_shape[-1], 8 * self.units))
        self.recurrent_kernel = self.add_weight(
            name="recurrent_kernel", shape=(self.units, 8 * self.units)
        )

    def call(self, inputs: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        h, c = states
        a = split(matmul(inputs, self.kernel), 8, axis=-1)
        m = split(matmul(h, self.recurrent_kernel), 8, axis=-1)
        p = tanh(sigmoid(a[0] + m[0]) * relu(a[1] + m[1]))
        q = tanh(sigmoid(a[2] + m[2]) + relu(a[3] * m[3]))
        r = tanh(tanh(a[4] + m[4]) * sigmoid(a[5] + m[5]))
        u = sigmoid(tanh(a[6] + m[6]) + sigmoid(a[7] + m[7]))
        c = tanh(p + c) * q
        h = tanh(c * tanh(r + u))
        return h, [h, c]
