"""One training step on TensorFlow: loss, gradients, clipping, update. It is the same on one device
or on many. NumPy's arrays go in and out. torch_step.py is its twin."""

from contextlib import AbstractContextManager
from functools import partial

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Ints
from charrnn.corpus.batches import Batch
from charrnn.devices.on_tensorflow.masks import SeededMasks
from charrnn.devices.on_tensorflow.placement import Devices
from charrnn.edits.network_file import NetworkFile
from charrnn.options import TrainOptions
from charrnn.training.trainer import LOSS_SCALE_GROWTH, BaseTrainer, StepResult


class Trainer(BaseTrainer):
    devices: Devices
    _state: Tensor  # [layers, parts, B, H], carried from step to step

    def __init__(
        self, options: TrainOptions, sizes: Architecture, network: NetworkFile, devices: Devices
    ) -> None:
        super().__init__(options, sizes, network, devices)
        # No XLA: it can't compile cuDNN's operations, and is slower than the fused kernel.
        self.traced_step = tf.function(self._step, autograph=False, jit_compile=False)
        self._traced_losses = tf.function(self._losses, autograph=False)

    def step(self, batch: Batch, step: int, learning_rate: float) -> StepResult:
        scalars = np.array(step, np.int64), np.array(learning_rate, np.float32)
        with self._stepping():
            loss, norm, self._state = self.traced_step(batch, self._state, *scalars)
        return StepResult(loss, norm)

    def _step(self, batch: Batch, state: Tensor, step: Tensor, rate: Tensor) -> tuple[Tensor, ...]:
        strategy = self.devices.strategy
        *figures, gradients, state = strategy.run(self._gradients, (batch, state, step))
        loss, norm = strategy.experimental_local_results(figures)[0]  # all replicas have the same
        self.optimizer.learning_rate.assign(rate)
        update = partial(strategy.run, self.optimizer.apply, (gradients,))
        if self._mixed:
            # Keras's LossScaleOptimizer does this too, but can't clip after the replicas' sum.
            finite = tf.math.is_finite(norm)
            tf.cond(finite, update, lambda: None)
            self.loss_scale.assign(self.loss_scale.value * tf.where(finite, LOSS_SCALE_GROWTH, 0.5))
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
            objective = self._with_penalties(loss) / replicas
            loss /= replicas
            scaled = objective * self.loss_scale.value if self._mixed else objective
        weights = [variable.value for variable in self.model.trainable_variables]
        gradients = tape.gradient(scaled, weights, unconnected_gradients="zero")
        # Dense, since a sparse gradient's norm is taken without adding up repeated characters.
        gradients = list(map(tf.convert_to_tensor, gradients))
        if replicas > 1:
            loss, *gradients = context.all_reduce("SUM", [loss, *gradients])
        if self._mixed:
            gradients = [gradient / self.loss_scale.value for gradient in gradients]
        gradients, norm = tf.clip_by_global_norm(gradients, self.options.grad_clip)
        return loss, norm, gradients, state

    def _score(self, ids: Ints, state: Tensor) -> tuple[Tensor, Tensor]:
        return self._traced_losses(ids, state)

    def _losses(self, ids: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        logits, state = self.model(ids[:, :-1], state)
        return tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], logits), state

    def _building(self) -> AbstractContextManager[object]:
        return self.devices.strategy.scope()

    def _get_state(self) -> Floats:
        return self.devices.gather(self._state)

    def _set_state(self, state: Floats) -> None:
        self._state = self.devices.spread(state, self.model.compute_dtype)
