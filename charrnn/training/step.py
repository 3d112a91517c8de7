"""One training step: loss, gradients, clipping, update. The same on one device or on many.

This is the only part of training that knows TensorFlow. NumPy's arrays go in and out.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple, SupportsFloat

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Ints, Weights
from charrnn.corpus.batches import Batch
from charrnn.devices.keras_network import seeded
from charrnn.devices.masks import SeededMasks
from charrnn.devices.placement import Devices
from charrnn.edits.network_file import NetworkFile
from charrnn.network import Dropout
from charrnn.options import TrainOptions
from charrnn.training.optimizers import make_optimizer, named_slots

_FIRST_LOSS_SCALE = 2.0**15
_LOSS_SCALE_GROWTH = 2 ** (1 / 1000)


class StepResult(NamedTuple):
    """They stay on the device until they are read."""

    loss: SupportsFloat
    gradient_norm: SupportsFloat


class Trainer:
    _state: Tensor  # [layers, parts, B, H], carried from step to step

    def __init__(
        self, options: TrainOptions, sizes: Architecture, network: NetworkFile, devices: Devices
    ) -> None:
        self.options, self.devices = options, devices
        self._mixed = options.precision == "mixed"
        self._is_changed, model_class = bool(network.changed_source), network.model_class
        with devices.strategy.scope(), seeded(options.seed or 0):
            self.model = model_class(sizes, dtype="mixed_float16" if self._mixed else "float32")
            self.optimizer = make_optimizer(options, devices.fused_kernel)
            self.optimizer.build(self.model.trainable_variables)
            self.loss_scale = tf.Variable(_FIRST_LOSS_SCALE, trainable=False)
        self.model.use(devices.fused_kernel)
        self.parameters: int = self.model.count_params()
        self._set_state(np.asarray(self.model.zero_state(options.batch_size)))
        # No XLA: it can't compile cuDNN's operations, and is slower than the fused kernel.
        self.traced_step = tf.function(self._step, autograph=False, jit_compile=False)
        self._traced_losses = tf.function(self._losses, autograph=False)

    def step(self, batch: Batch, step: int, learning_rate: float) -> StepResult:
        """Learn from one batch. Its last state is the next one's first."""
        scalars = np.array(step, np.int64), np.array(learning_rate, np.float32)
        with self.devices.fused_kernel.running() if self.devices.fused_kernel else nullcontext():
            loss, norm, self._state = self.traced_step(batch, self._state, *scalars)
        return StepResult(loss, norm)

    def _step(self, batch: Batch, state: Tensor, step: Tensor, rate: Tensor) -> tuple[Tensor, ...]:
        strategy = self.devices.strategy
        *figures, gradients, state = strategy.run(self._gradients, (batch, state, step))
        loss, norm = strategy.experimental_local_results(figures)[0]  # all replicas have the same
        self.optimizer.learning_rate.assign(rate)
        update = partial(strategy.run, self._update, (gradients,))
        if self._mixed:
            # Small gradients vanish in float16, so the loss is scaled up as far as it will go.
            # Keras's LossScaleOptimizer does this too, but can't clip after the replicas' sum.
            finite = tf.math.is_finite(norm)
            tf.cond(finite, update, lambda: None)
            self.loss_scale.assign(self.loss_scale * tf.where(finite, _LOSS_SCALE_GROWTH, 0.5))
        else:
            update()
        return loss, norm, state

    def _gradients(self, batch: Batch, state: Tensor, step: Tensor) -> tuple[Tensor, ...]:
        """Runs on each replica, for its own rows of the batch."""
        context = tf.distribute.get_replica_context()
        replica, replicas = context.replica_id_in_sync_group, context.num_replicas_in_sync
        x, y, carry = (tf.reshape(t, [replicas, -1, *t.shape[1:]])[replica] for t in batch)
        state *= tf.cast(carry[:, None], state.dtype)
        dropout = self._dropout(SeededMasks(self.options.seed or 0, step, replica, replicas))
        with tf.GradientTape() as tape:
            loss, state = self.model.mean_loss(x, y, state, dropout)
            loss /= replicas
            scaled = loss * self.loss_scale if self._mixed else loss
        weights = [variable.value for variable in self.model.trainable_variables]
        gradients = tape.gradient(scaled, weights, unconnected_gradients="zero")
        # Dense, since a sparse gradient's norm is taken without adding up repeated characters.
        gradients = list(map(tf.convert_to_tensor, gradients))
        if replicas > 1:
            loss, *gradients = context.all_reduce("SUM", [loss, *gradients])
        if self._mixed:
            gradients = [gradient / self.loss_scale for gradient in gradients]
        gradients, norm = tf.clip_by_global_norm(gradients, self.options.grad_clip)
        return loss, norm, gradients, state

    def _update(self, gradients: list[Tensor]) -> None:
        # Keras adds up the replicas' gradients, and ours are sums already.
        replicas = self.devices.strategy.num_replicas_in_sync
        self.optimizer.apply([each / replicas for each in gradients] if replicas > 1 else gradients)

    def _dropout(self, masks: SeededMasks) -> Dropout:
        options = self.options
        return Dropout(
            masks,
            embedding_rate=1 - options.output_keep_prob,
            input_rate=1 - options.input_keep_prob,
            output_rate=1 - (1 - options.dropout) * options.output_keep_prob,
            weight_rate=options.weight_dropout,
        )

    def scorer(self, rows: int) -> Callable[[Ints], Floats]:
        """From ids [B, T + 1] to losses [B, T]. Each call goes on from the last one's state."""
        state = self.model.zero_state(rows)

        def losses_of(ids: Ints) -> Floats:
            nonlocal state
            losses, state = self._traced_losses(ids, state)
            return np.asarray(losses)

        return losses_of

    def _losses(self, ids: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        logits, state = self.model(ids[:, :-1], state)
        return tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], logits), state

    def weights(self) -> Weights:
        return self.model.named_weights()

    def set_weights(self, weights: Weights) -> None:
        self.model.set_named_weights(weights)

    def tensors(self) -> dict[str, np.ndarray]:
        """All but the weights that an exact resume needs. In a cluster, every worker must ask."""
        values = {name: np.asarray(each.numpy()) for name, each in self._variables().items()}
        return values | {"state": self.devices.gather(self._state)}

    def restore(self, tensors: dict[str, np.ndarray]) -> None:
        for name, variable in self._variables().items():
            variable.assign(tensors[name])
        self._set_state(tensors["state"])

    def _set_state(self, state: Floats) -> None:
        self._state = self.devices.spread(state, self.model.compute_dtype)

    def _variables(self) -> dict[str, tf.Variable]:
        # A Keras dropout layer that the user has added keeps a generator.
        weights = set(map(id, self.model.weights))
        others = [v for v in self.model.variables if self._is_changed and id(v) not in weights]
        generators = {f"generator.{index}": each for index, each in enumerate(others)}
        slots = named_slots(self.optimizer, self.model.named_variables())
        return {"loss_scale": self.loss_scale, **slots, **generators}
