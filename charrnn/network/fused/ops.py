"""The fused code as differentiable TensorFlow operations."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from charrnn.architecture import GATES
from charrnn.network.fused.loss import mean_loss_and_gradients
from charrnn.network.fused.sweep import Sweep
from charrnn.network.fused.threads import Threads
from charrnn.network.fused.vector import LANES


class FusedKernel:
    """Shapes must be known when a function is traced; each trace gets buffers of its own."""

    def __init__(self, cell: str, threads: int) -> None:
        self.cell, self.threads = cell, Threads(threads)

    def compile(self) -> float:
        """Have Numba compile the kernels, or load them from its cache; return the seconds taken."""
        began = time.monotonic()
        gates = GATES[self.cell] * LANES
        table, kernel, bias = (
            np.zeros(s, np.float32) for s in [(2, LANES), (LANES, gates), (2, gates)]
        )
        state = np.zeros((2, 2, LANES), np.float32)
        sweep = Sweep(self.cell, self.threads, list(state.shape), steps=2)
        sweep.backward(*sweep.forward(table, state, kernel, kernel, bias, np.zeros((2, 2), int)))
        return time.monotonic() - began

    def gains_from_lookup(self, vocab_size: int, ids: tf.Tensor) -> bool:
        """Whether the embedding table has fewer rows than one thread's share of the batch."""
        batch, steps = ids.shape
        return bool(vocab_size * len(self.threads.split(batch)) < batch * steps)

    def layer(
        self,
        inputs: tf.Tensor,  # [B, T, H]; or [V, H] if `ids` [B, T] picks rows from it
        state: tf.Tensor,  # [parts, B, H]
        weights: list[tf.Tensor],  # kernel, recurrent kernel and bias, as Keras holds them
        ids: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        kernel, recurrent_kernel, bias = map(tf.convert_to_tensor, weights)
        bias = tf.reshape(bias, [-1, kernel.shape[1]])
        width = state.shape[-1]
        spare = -width % LANES
        if not spare:
            return self._sweep(ids, inputs, state, kernel, recurrent_kernel, bias)

        # Fill the last vector with units whose weights are zero. They stay zero and feed nothing.
        def widen(tensor: tf.Tensor, rows: int = 0) -> tf.Tensor:
            by_gate = tf.reshape(tensor, [*tensor.shape[:-1], -1, width])
            padding = [[0, rows]] + [[0, 0]] * (len(tensor.shape) - 1) + [[0, spare]]
            padded = tf.pad(by_gate, padding)
            return tf.reshape(padded, [*padded.shape[:-2], -1])

        matrices = widen(kernel, spare), widen(recurrent_kernel, spare)
        outputs, state = self._sweep(ids, widen(inputs), widen(state), *matrices, widen(bias))
        return outputs[..., :width], state[..., :width]

    def _sweep(self, ids: tf.Tensor | None, *arguments: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        inputs, state = arguments[:2]
        batch, steps = inputs.shape[:2] if ids is None else ids.shape
        sweep = Sweep(self.cell, self.threads, list(state.shape), steps)
        lookup = [] if ids is None else [ids]

        @tf.custom_gradient
        def run(*tensors: tf.Tensor) -> Any:
            def gradients(*upstream: tf.Tensor) -> list[tf.Tensor]:
                return _call(sweep.backward, list(upstream), [each.shape for each in tensors])

            shapes = [(batch, steps, state.shape[-1]), state.shape]
            return _call(sweep.forward, [*tensors, *lookup], shapes), gradients

        outputs, last_state = run(*arguments)
        return outputs, last_state

    def mean_loss(
        self, features: tf.Tensor, weights: list[tf.Tensor], targets: tf.Tensor
    ) -> tf.Tensor:
        """Cross-entropy of targets [B, T], from features [B, T, H] and the output's weights."""
        compute = partial(mean_loss_and_gradients, self.threads)

        @tf.custom_gradient
        def run(*tensors: tf.Tensor) -> Any:
            shapes = [(), *(each.shape for each in tensors)]
            loss, *gradients = _call(compute, [*tensors, tf.reshape(targets, [-1])], shapes)
            return loss, lambda d_loss: [d_loss * gradient for gradient in gradients]

        flat = tf.reshape(features, [-1, features.shape[-1]])
        return run(flat, *map(tf.convert_to_tensor, weights))


def _call(function: Callable[..., Any], tensors: list[Any], shapes: list[Any]) -> list[tf.Tensor]:
    results = tf.numpy_function(function, tensors, [tf.float32] * len(shapes))
    return [tf.ensure_shape(result, shape) for result, shape in zip(results, shapes, strict=True)]
