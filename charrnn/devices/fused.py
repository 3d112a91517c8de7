"""The fused kernel as differentiable TensorFlow operations."""

from collections.abc import Callable, Sequence
from functools import partial

import tensorflow as tf

from charrnn.cells import Cell
from charrnn.kernel.layer import FusedLayer
from charrnn.kernel.loss import mean_loss_and_gradients
from charrnn.kernel.processor import this_processor
from charrnn.kernel.recurrence import compiled_recurrence
from charrnn.kernel.threads import Threads
from charrnn.network.shortcuts import Lookup, Product, origin_of


class FusedKernel:
    """Shapes must be known when a function is traced; each trace gets buffers of its own."""

    def __init__(self, threads: int) -> None:
        self.threads, self.processor = Threads(threads), this_processor()

    def layer(
        self, cell: Cell, inputs: tf.Tensor, state: tf.Tensor, weights: dict[str, tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """From inputs [B, T, any] and the state [parts, B, H], the outputs and the next state."""
        (batch, steps), width = inputs.shape[:2], state.shape[-1]
        recurrence = compiled_recurrence(cell, width, self.processor)
        layer, gates = FusedLayer(recurrence, self.threads, batch, steps), cell.gates * width
        lookup, ids = origin_of(inputs, Lookup), []
        # A table that is smaller than one thread's share of the batch is the less work.
        if lookup and lookup.table.shape[0] * len(self.threads.split(batch)) < batch * steps:
            inputs, ids = lookup.table, [lookup.ids]

        @tf.custom_gradient
        def run(*tensors: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., list[tf.Tensor]]]:
            def gradients(*upstream: tf.Tensor) -> list[tf.Tensor]:
                arguments = [*upstream, tensors[0], *tensors[2:4], *ids]
                return _call(layer.backward, arguments, [each.shape for each in tensors])

            shapes = [(batch, steps, width), state.shape]
            return _call(layer.forward, [*tensors, *ids], shapes), gradients

        recurrent_kernel = weights.get("recurrent_kernel", tf.zeros([0, gates]))
        bias = tf.reshape(weights.get("bias", tf.zeros([0])), [cell.biases, gates])
        both_biases = tf.pad(bias, [[0, 2 - cell.biases], [0, 0]])
        arguments = inputs, state, weights["kernel"], recurrent_kernel, both_biases
        outputs, last_state = run(*map(tf.convert_to_tensor, arguments))
        return outputs, last_state

    def mean_loss(self, logits: Product, targets: tf.Tensor) -> tf.Tensor:
        compute = partial(mean_loss_and_gradients, self.threads)

        @tf.custom_gradient
        def run(*tensors: tf.Tensor) -> tuple[tf.Tensor, Callable[..., list[tf.Tensor]]]:
            shapes = [(), *(each.shape for each in tensors)]
            loss, *gradients = _call(compute, [*tensors, tf.reshape(targets, [-1])], shapes)
            return loss, lambda d_loss: [d_loss * gradient for gradient in gradients]

        features = tf.reshape(logits.features, [-1, logits.features.shape[-1]])
        return run(features, *map(tf.convert_to_tensor, (logits.kernel, logits.bias)))


def _call(
    function: Callable[..., object], tensors: list[tf.Tensor], shapes: Sequence[Sequence[int]]
) -> list[tf.Tensor]:
    results = tf.numpy_function(function, tensors, [tf.float32] * len(shapes))
    return [tf.ensure_shape(result, shape) for result, shape in zip(results, shapes, strict=True)]
