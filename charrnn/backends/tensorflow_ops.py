"""Wraps the fused kernel in differentiable TensorFlow operations."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import tensorflow as tf
from tensorflow import Tensor

from charrnn.cells import Cell
from charrnn.errors import CharRNNError
from charrnn.kernel.layer import FusedLayer
from charrnn.kernel.loss import mean_loss_and_gradients
from charrnn.kernel.products import Products
from charrnn.network.fusion import Lookup, Projection, get_origin

Result = TypeVar("Result")


class FusedKernel:
    """Implements `FusedOps`. Shapes must be static, because each trace gets its own buffers."""

    def __init__(self, products: Products) -> None:
        self._products = products
        # TensorFlow never frees a custom gradient, and older versions never free a NumPy function.
        # Either would keep the graph with its weights and buffers alive, so `release` drops them.
        self._gradient_names: set[str] = set()
        self._functions: list[Callable[..., object]] = []

    def release(self) -> None:
        self._functions.clear()
        while self._gradient_names:
            del _gradient_registry()[self._gradient_names.pop()]

    def layer(
        self, cell: Cell, inputs: Tensor, state: Tensor, weights: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        (batch_size, steps), width = inputs.shape[:2], state.shape[-1]
        layer = FusedLayer(cell, self._products, batch_size, steps, width)
        lookup, ids = get_origin(inputs, Lookup), []
        if lookup:
            inputs, ids = lookup.table, [lookup.ids]

        @tf.custom_gradient
        def run(*tensors: Tensor) -> tuple[list[Tensor], Callable[..., list[Tensor]]]:
            def gradients(*upstream: Tensor) -> list[Tensor]:
                return self._call(layer.backward, upstream, [tensor.shape for tensor in tensors])

            shapes = [(batch_size, steps, width), state.shape]
            return self._call(layer.forward, [*tensors, *ids], shapes), gradients

        gates = cell.gates * width
        recurrent_kernel = weights.get("recurrent_kernel", tf.zeros([0, gates]))
        bias = tf.reshape(weights.get("bias", tf.zeros([0])), [cell.biases, gates])
        both_biases = tf.pad(bias, [[0, 2 - cell.biases], [0, 0]])
        tensors = inputs, state, weights["kernel"], recurrent_kernel, both_biases
        outputs, last_state = self._apply(run, tensors)
        return outputs, last_state

    def mean_loss(self, logits: Projection, targets: Tensor) -> Tensor:
        compute = partial(mean_loss_and_gradients, self._products)

        @tf.custom_gradient
        def run(*tensors: Tensor) -> tuple[Tensor, Callable[..., list[Tensor]]]:
            shapes = [(), *(tensor.shape for tensor in tensors)]
            loss, *gradients = self._call(compute, [*tensors, tf.reshape(targets, [-1])], shapes)
            return loss, lambda d_loss: [d_loss * gradient for gradient in gradients]

        features = tf.reshape(logits.features, [-1, logits.features.shape[-1]])
        return self._apply(run, [features, logits.kernel, logits.bias])

    def _apply(self, function: Callable[..., Result], tensors: Sequence[Tensor]) -> Result:
        """Call a function that has a custom gradient, and remember what TensorFlow registers."""
        before = set(_gradient_registry())
        result = function(*map(tf.convert_to_tensor, tensors))
        added = set(_gradient_registry()) - before
        self._gradient_names |= {name for name in added if name.startswith("CustomGradient")}
        return result

    def _call(
        self,
        function: Callable[..., object],
        tensors: Sequence[Tensor],
        shapes: Sequence[Sequence[int]],
    ) -> list[Tensor]:
        """Call a NumPy function as a stateful operation, so that the calls keep their order."""
        functions, index = self._functions, len(self._functions)
        functions.append(function)
        types = [tf.float32] * len(shapes)
        results = tf.numpy_function(lambda *arrays: functions[index](*arrays), list(tensors), types)
        return list(map(tf.ensure_shape, results, shapes))


def _gradient_registry() -> dict[str, object]:
    """Return TensorFlow's private table of gradients. No public function can remove an entry."""
    try:
        from tensorflow.python.framework.ops import gradient_registry

        return gradient_registry._registry
    except (ImportError, AttributeError) as error:
        raise CharRNNError(
            f"The fused kernel does not work with TensorFlow {tf.__version__}. "
            "Use --kernel keras, or install an older TensorFlow."
        ) from error
