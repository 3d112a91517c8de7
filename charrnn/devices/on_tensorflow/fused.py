"""The fused kernel as differentiable TensorFlow operations."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import tensorflow as tf
from tensorflow.python.framework.ops import gradient_registry

from charrnn.cells import Cell
from charrnn.kernel.layer import FusedLayer
from charrnn.kernel.loss import mean_loss_and_gradients
from charrnn.kernel.orthogonal import orthogonalise
from charrnn.kernel.processor import this_processor
from charrnn.kernel.recurrence import compiled_recurrence
from charrnn.kernel.threads import Threads
from charrnn.network.shortcuts import Lookup, Product, origin_of

Result = TypeVar("Result")


class FusedKernel:
    """Shapes must be known when a function is traced; each trace gets buffers of its own."""

    def __init__(self, threads: int) -> None:
        self.threads, self.processor = Threads(threads), this_processor()
        self._registered: set[str] = set()
        self._called: list[Callable[..., object]] = []  # older versions keep these for good too

    def release(self) -> None:
        """TensorFlow keeps every custom gradient for good, and through it the whole graph with its
        weights and buffers. It has no public way to let go."""
        self._called.clear()
        while self._registered:
            del gradient_registry._registry[self._registered.pop()]

    def _applied(self, function: Callable[..., Result], *tensors: tf.Tensor) -> Result:
        before = set(gradient_registry.list())
        result = function(*map(tf.convert_to_tensor, tensors))
        new = set(gradient_registry.list()) - before
        self._registered |= {name for name in new if name.startswith("CustomGradient")}
        return result

    def layer(
        self, cell: Cell, inputs: tf.Tensor, state: tf.Tensor, weights: dict[str, tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """From inputs [B, T, any] and the state [parts, B, H], the outputs and the next state."""
        (batch, steps), width = inputs.shape[:2], state.shape[-1]
        recurrence = compiled_recurrence(cell, width, self.processor)
        layer, gates = FusedLayer(recurrence, self.threads, batch, steps), cell.gates * width
        lookup, ids = origin_of(inputs, Lookup), []
        if lookup and layer.gains_by_lookup(lookup.table.shape[0]):
            inputs, ids = lookup.table, [lookup.ids]

        @tf.custom_gradient
        def run(*tensors: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., list[tf.Tensor]]]:
            def gradients(*upstream: tf.Tensor) -> list[tf.Tensor]:
                return self._call(layer.backward, upstream, [each.shape for each in tensors])

            shapes = [(batch, steps, width), state.shape]
            return self._call(layer.forward, [*tensors, *ids], shapes), gradients

        recurrent_kernel = weights.get("recurrent_kernel", tf.zeros([0, gates]))
        bias = tf.reshape(weights.get("bias", tf.zeros([0])), [cell.biases, gates])
        both_biases = tf.pad(bias, [[0, 2 - cell.biases], [0, 0]])
        arguments = inputs, state, weights["kernel"], recurrent_kernel, both_biases
        outputs, last_state = self._applied(run, *arguments)
        return outputs, last_state

    def mean_loss(self, logits: Product, targets: tf.Tensor) -> tf.Tensor:
        compute = partial(mean_loss_and_gradients, self.threads)

        @tf.custom_gradient
        def run(*tensors: tf.Tensor) -> tuple[tf.Tensor, Callable[..., list[tf.Tensor]]]:
            shapes = [(), *(each.shape for each in tensors)]
            loss, *gradients = self._call(compute, [*tensors, tf.reshape(targets, [-1])], shapes)
            return loss, lambda d_loss: [d_loss * gradient for gradient in gradients]

        features = tf.reshape(logits.features, [-1, logits.features.shape[-1]])
        return self._applied(run, features, logits.kernel, logits.bias)

    def orthogonalise(self, matrix: tf.Tensor, rounds: int, *coefficients: float) -> tf.Tensor:
        """It has no state, so TensorFlow runs it for several matrices side by side."""
        result = tf.numpy_function(
            lambda x: orthogonalise(x, rounds, *coefficients), [matrix], tf.float32, stateful=False
        )
        return tf.ensure_shape(result, matrix.shape)

    def _call(
        self,
        function: Callable[..., object],
        tensors: Sequence[tf.Tensor],
        shapes: Sequence[Sequence[int]],
    ) -> list[tf.Tensor]:
        """Such calls count as having state, so TensorFlow keeps them in their order."""
        called, place = self._called, len(self._called)
        called.append(function)
        types = [tf.float32] * len(shapes)
        results = tf.numpy_function(lambda *arrays: called[place](*arrays), list(tensors), types)
        return [tf.ensure_shape(each, shape) for each, shape in zip(results, shapes, strict=True)]
