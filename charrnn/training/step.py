"""One training step: loss, gradients, clipping, update. The same on one device or on many."""

from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Ints
from charrnn.config import TrainOptions
from charrnn.network.dropout import Dropout
from charrnn.network.model import Model
from charrnn.training.devices import Devices
from charrnn.training.optimizers import make_optimizer

_FIRST_LOSS_SCALE = 2.0**15
_LOSS_SCALE_GROWTH = 2 ** (1 / 1000)


class StepResult(NamedTuple):
    """Tensors that stay on the device until they are read."""

    loss: Any
    gradient_norm: Any
    state: Any  # each replica's own rows


class Trainer:
    def __init__(self, plan: TrainOptions, architecture: Architecture, devices: Devices) -> None:
        self.plan, self.devices = plan, devices
        self._mixed = plan.precision == "mixed"
        keras.utils.set_random_seed(plan.seed or 0)
        with devices.strategy.scope():
            self.model = Model(architecture, dtype="mixed_float16" if self._mixed else "float32")
            self.optimizer = make_optimizer(plan)
            self.optimizer.build(self.model.trainable_variables)
            self.loss_scale = tf.Variable(_FIRST_LOSS_SCALE, trainable=False)
        self.model.fused = devices.fused_kernel
        # No XLA: it can't compile cuDNN's operations, and is slower than the fused kernel.
        self.step = tf.function(self._step, autograph=False, jit_compile=False)

    def _step(
        self, x: Ints, y: Ints, carry: Floats, state: Any, step: Ints, learning_rate: Floats
    ) -> StepResult:
        """x and y are the global batch [B, T]; `carry` [B] is 0 for rows that start afresh."""
        strategy = self.devices.strategy
        *figures, gradients, state = strategy.run(self._gradients, (x, y, carry, state, step))
        loss, norm = strategy.experimental_local_results(figures)[0]  # all replicas have the same
        self.optimizer.learning_rate.assign(learning_rate)
        update = partial(strategy.run, self._update, (gradients,))
        if self._mixed:
            # Small gradients vanish in float16, so the loss is scaled up as far as it will go.
            # Keras's LossScaleOptimizer does this too, but can't clip after the replicas' sum.
            finite = tf.math.is_finite(norm)
            tf.cond(finite, update, lambda: None)
            self.loss_scale.assign(self.loss_scale * tf.where(finite, _LOSS_SCALE_GROWTH, 0.5))
        else:
            update()
        return StepResult(loss, norm, state)

    def _gradients(self, x: Any, y: Any, carry: Any, state: Any, step: Any) -> tuple[Any, ...]:
        """Runs on each replica, for its own rows."""
        context = tf.distribute.get_replica_context()
        replica, replicas = context.replica_id_in_sync_group, context.num_replicas_in_sync
        x, y, carry = (tf.reshape(t, [replicas, -1, *t.shape[1:]])[replica] for t in (x, y, carry))
        state *= tf.cast(carry[:, None], state.dtype)
        with tf.GradientTape() as tape:
            loss, state = self.model.mean_loss(x, y, state, self._dropout(step, replica, replicas))
            loss /= replicas
            scaled = loss * self.loss_scale if self._mixed else loss
        # Dense, since a sparse gradient's norm is taken without adding up repeated characters.
        gradients = list(map(tf.convert_to_tensor, tape.gradient(scaled, self.model.weights)))
        if replicas > 1:
            loss, *gradients = context.all_reduce("SUM", [loss, *gradients])
        if self._mixed:
            gradients = [gradient / self.loss_scale for gradient in gradients]
        gradients, norm = tf.clip_by_global_norm(gradients, self.plan.grad_clip)
        return loss, norm, gradients, state

    def _update(self, gradients: list[Any]) -> None:
        # Keras adds up the replicas' gradients, and ours are sums already.
        replicas = self.devices.strategy.num_replicas_in_sync
        self.optimizer.apply([each / replicas for each in gradients] if replicas > 1 else gradients)

    def _dropout(self, step: Any, replica: Any, replicas: int) -> Dropout:
        plan = self.plan
        return Dropout(
            embedding_rate=1 - plan.output_keep_prob,
            input_rate=1 - plan.input_keep_prob,
            output_rate=1 - (1 - plan.dropout) * plan.output_keep_prob,
            weight_rate=plan.weight_dropout,
            seed=plan.seed or 0,
            step=step,
            replica=replica,
            replicas=replicas,
        )

    def optimizer_tensors(self) -> dict[str, Any]:
        return {name: np.asarray(each.numpy()) for name, each in self._optimizer_state().items()}

    def set_optimizer_tensors(self, tensors: dict[str, Any]) -> None:
        for name, variable in self._optimizer_state().items():
            variable.assign(tensors[name])

    def _optimizer_state(self) -> dict[str, Any]:
        """Under our own names, so that a checkpoint doesn't depend on the order of Keras's."""
        optimizer = self.optimizer
        state = {"optimizer.iterations": optimizer.iterations, "loss_scale": self.loss_scale}
        weights = zip(self.model.architecture.weight_shapes(), self.model.weights, strict=True)
        slots = {variable.name: variable for variable in optimizer.variables}
        for name, weight in weights:
            for slot in ("momentum", "velocity"):
                if (variable := slots.get(f"{weight.path.replace('/', '_')}_{slot}")) is not None:
                    state[f"optimizer.{name}.{slot}"] = variable
        # We add the loss scale, and leave out the learning rate.
        if len(state) != len(optimizer.variables):
            raise RuntimeError("This version of Keras names its optimizer's variables differently.")
        return state
