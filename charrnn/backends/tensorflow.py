"""Training with TensorFlow, on the CPU, on one or more GPUs, or on several machines."""

import ctypes
import json
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from charrnn.arrays import Floats, Ints
from charrnn.backends.base import (
    LOSS_SCALE_GROWTH,
    BaseDevices,
    BaseTrainer,
    Batch,
    DeviceError,
    Json,
    StepResult,
    gpu_error,
    out_of_memory_error,
)
from charrnn.backends.cluster import Cluster, wait_for_workers
from charrnn.backends.tensorflow_ops import FusedKernel
from charrnn.cells import Cell
from charrnn.errors import CharRNNError, message_lines
from charrnn.kernel.optimizer import FusedOptimizer
from charrnn.network import BaseModel
from charrnn.options import RunConfig, TrainOptions

_STATE_BATCH_AXIS = 2


class Trainer(BaseTrainer):
    """A step computes the loss and its gradients, clips the gradients and updates the weights."""

    devices: "Devices"
    _state: Tensor  # [layers, parts, B, H]

    def __init__(self, options: RunConfig, model: BaseModel, devices: "Devices") -> None:
        super().__init__(options, model, devices)
        if not isinstance(self.optimizer, FusedOptimizer):
            _disable_all_reduce(self.optimizer, devices.replicas)
        self._own: dict[str, tuple[Tensor, Floats]] = {}  # a weight's tensor, and its memory
        self._graphs: dict[tuple[int, ...], Callable[..., tuple[Tensor, ...]]] = {}
        # XLA is off because it cannot compile cuDNN's operations, and the fused kernel is faster.
        self.traced_step = tf.function(self._step, autograph=False, jit_compile=False)
        self._traced_losses = tf.function(self._losses, autograph=False)

    def step(
        self, x: Ints, y: Ints, keep_state: Floats, step: int, learning_rate: float
    ) -> StepResult:
        batch = Batch.of(x, y, keep_state)
        scalars = np.array(step, np.int64), np.array(learning_rate, np.float32)
        with self._step_scope():
            # Finding the graph that suits the arguments would take a millisecond in every step.
            # With several replicas, the state's type changes after the first step.
            arguments, shape = (batch, self._state, *scalars), batch.x.shape
            if self.devices.replicas == 1 and shape not in self._graphs:
                self._graphs[shape] = self.traced_step.get_concrete_function(*arguments)
            loss, result, self._state = self._graphs.get(shape, self.traced_step)(*arguments)
            if not isinstance(self.optimizer, FusedOptimizer):
                return StepResult(loss, result)
            pairs = zip(self._trained, result[0], strict=True)
            weights = {name: self._writable(name, tensor) for name, tensor in pairs}
            gradients = dict(zip(weights, map(_view, result[1]), strict=True))
            norm = self.optimizer.update(weights, gradients, learning_rate)
        return StepResult(loss, norm)

    def _writable(self, name: str, tensor: Tensor) -> Floats:
        """Return the memory of a weight's `tensor`. TensorFlow may share it with other tensors, so
        a weight that has been assigned to first gets a copy of its own."""
        current = np.asarray(memoryview(tensor))
        if name not in self._own or not np.may_share_memory(self._own[name][1], current):
            own = tf.raw_ops.Empty(shape=current.shape, dtype=tf.float32)
            self._own[name] = own, _view(own)
            self._own[name][1][...] = current
            tf.raw_ops.AssignVariableOp(resource=self._trained[name].value.handle, value=own)
        return self._own[name][1]

    def _step(
        self, batch: Batch, state: Tensor, step: Tensor, learning_rate: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the loss, the gradients' norm and the state.

        The fused optimizer runs outside the graph, where no tensor has to be copied. In place of
        the norm it gets the weights and their gradients.
        """
        if isinstance(self.optimizer, FusedOptimizer):
            loss, gradients, state = self._gradients(batch, state, step)
            weights = [weight.value.value() for weight in self._trained.values()]
            return loss, (weights, gradients), state
        strategy = self.devices.strategy
        *metrics, gradients, state = strategy.run(self._clipped_gradients, (batch, state, step))
        loss, norm = strategy.experimental_local_results(metrics)[0]  # All replicas agree.
        self.optimizer.learning_rate.assign(learning_rate)
        update = partial(strategy.run, self.optimizer.apply, (gradients,))
        if self.is_half:
            # Keras's LossScaleOptimizer also skips an overflow, but cannot clip after all-reduce.
            finite = tf.math.is_finite(norm)
            tf.cond(finite, update, lambda: None)
            self.loss_scale.assign(self.loss_scale.value * tf.where(finite, LOSS_SCALE_GROWTH, 0.5))
        else:
            update()
        return loss, norm, state

    def _clipped_gradients(self, batch: Batch, state: Tensor, step: Tensor) -> tuple[Tensor, ...]:
        loss, gradients, state = self._gradients(batch, state, step)
        gradients, norm = tf.clip_by_global_norm(gradients, self.options.grad_clip)
        return loss, norm, gradients, state

    def _gradients(self, batch: Batch, state: Tensor, step: Tensor) -> tuple[Tensor, ...]:
        """Each replica runs this on its own shard of the batch."""
        context = tf.distribute.get_replica_context()
        replica, replicas = context.replica_id_in_sync_group, context.num_replicas_in_sync
        x, y, keep_state = (tf.reshape(t, [replicas, -1, *t.shape[1:]])[replica] for t in batch)
        state *= tf.cast(keep_state[:, None], state.dtype)
        dropout = self._dropout(SeededMasks(self.options.seed or 0, step, replica, replicas))
        with tf.GradientTape() as tape:
            loss, state = self.model.mean_loss(x, y, state, dropout)
            objective = self._with_penalties(loss) / replicas
            loss /= replicas
            scaled = objective * self.loss_scale.value if self.is_half else objective
        weights = [variable.value for variable in self.model.trainable_variables]
        gradients = tape.gradient(scaled, weights, unconnected_gradients="zero")
        # The embedding's gradient must be dense, or its norm is wrong when a token repeats.
        gradients = list(map(tf.convert_to_tensor, gradients))
        if replicas > 1:
            loss, *gradients = context.all_reduce("SUM", [loss, *gradients])
        if self.is_half:
            gradients = [gradient / self.loss_scale.value for gradient in gradients]
        return loss, gradients, state

    def _score(self, ids: Ints, state: Tensor) -> tuple[Tensor, Tensor]:
        return self._traced_losses(ids, state)

    def _losses(self, ids: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        logits, state = self.model(ids[:, :-1], state)
        return tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], logits), state

    def _get_state(self) -> Floats:
        return np.asarray(self.devices.strategy.gather(self._state, _STATE_BATCH_AXIS), np.float32)

    def _set_state(self, state: Floats) -> None:
        shards = np.split(state, self.devices.replicas, _STATE_BATCH_AXIS)
        dtype = self.model.compute_dtype
        self._state = self.devices.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(shards[context.replica_id_in_sync_group], dtype)
        )


def _view(tensor: Tensor) -> Floats:
    """Return a writable array that shares the tensor's memory. The caller must keep the tensor."""
    array = np.asarray(memoryview(tensor))
    floats = (ctypes.c_float * array.size).from_address(array.ctypes.data)
    return np.ndarray(array.shape, np.float32, memoryview(floats))


def _disable_all_reduce(optimizer: keras.optimizers.Optimizer, replicas: int) -> None:
    """The step sums the replicas' gradients before it clips them, so Keras must not sum again.

    Keras has no public setting for this.
    """
    if replicas > 1 and not hasattr(optimizer, "_all_reduce_sum_gradients"):
        raise CharRNNError(
            f"charrnn cannot train on several devices with Keras {keras.__version__}. "
            "Use one device, or install an older Keras."
        )
    optimizer._all_reduce_sum_gradients = list


@dataclass
class SeededMasks:
    """The dropout masks of one step, which depend only on the seed and the step."""

    seed: int
    step: Tensor | int
    replica: Tensor | int = 0
    replicas: int = 1
    count: int = 0  # the number of masks so far

    def for_activations(self, values: Tensor, rate: float) -> Tensor:
        return self._sample([self.replicas, *values.shape], rate, values.dtype)[self.replica]

    def for_weights(self, matrix: Tensor, rate: float) -> Tensor:
        return self._sample(matrix.shape, rate, matrix.dtype)

    def _sample(self, shape: list[int], rate: float, dtype: tf.DType) -> Tensor:
        self.count += 1
        key = tf.constant((self.count << 32) + self.seed, tf.int64)
        noise = tf.random.stateless_uniform(shape, [key, tf.cast(self.step, tf.int64)])
        return tf.cast(noise >= rate, dtype) * (1 / (1 - rate))


class Devices(BaseDevices):
    backend = "tensorflow"
    fused_ops: FusedKernel | None

    def __init__(self, options: TrainOptions, cell: Cell, cluster: Cluster) -> None:
        super().__init__(options, cluster)
        available, count = tf.config.list_physical_devices("GPU"), len(self._indices)
        self.on_gpu = self._should_use_gpus(len(available))
        gpus = [available[index] for index in self._indices] if self.on_gpu else []
        fused = self._should_use_fused_kernel()
        self.kernel = "fused" if fused else "keras"
        if gpus and cell.standard in ("lstm", "gru") and options.kernel != "keras":
            self.kernel = "keras (cuDNN)"

        self._configure(gpus, count, fused)
        self.strategy = self._make_strategy(gpus, count, fused)
        self.replicas = self.strategy.num_replicas_in_sync
        self.fused_ops = FusedKernel(self.products) if fused else None

        details = map(tf.config.experimental.get_device_details, gpus)
        self._gpu_names = [str(gpu.get("device_name")) for gpu in details]

    def scope(self) -> AbstractContextManager[object]:
        # TensorFlow cannot hide a GPU that it has used, for example in a run that failed on it.
        must_avoid_gpu = not self.on_gpu and tf.config.get_visible_devices("GPU")
        return tf.device("CPU") if must_avoid_gpu else nullcontext()

    def variable_scope(self) -> AbstractContextManager[object]:
        return self.strategy.scope()

    def all_gather(self, value: Json) -> list[Json]:
        if self.cluster.size == 1:
            return [value]
        line = tf.constant(list(json.dumps(value).encode() + b"\n"), tf.int64)
        lines = self.strategy.experimental_distribute_values_from_function(lambda _: line)
        joined = bytes(self.strategy.gather(lines, axis=0).numpy().tolist())
        replicas_per_worker = self.replicas // self.cluster.size
        return list(map(json.loads, joined.splitlines()[::replicas_per_worker]))

    def release(self) -> None:
        if self.fused_ops:
            self.fused_ops.release()

    def _configure(self, gpus: list[tf.config.PhysicalDevice], count: int, fused: bool) -> None:
        # These settings raise RuntimeError once TensorFlow has run anything, as in a notebook.
        with suppress(RuntimeError):
            # Keras uses cuDNN whenever it sees a GPU, so the unused GPUs must be hidden.
            tf.config.set_visible_devices(gpus, "GPU")
            for gpu in gpus:
                tf.config.experimental.set_memory_growth(gpu, True)
        with suppress(RuntimeError):
            if not gpus and count > 1:
                (cpu,) = tf.config.list_physical_devices("CPU")
                logical = [tf.config.LogicalDeviceConfiguration()] * count
                tf.config.set_logical_device_configuration(cpu, logical)
            elif not gpus and self.cluster.size == 1:
                # The fused kernel leaves TensorFlow only many small operations to run in parallel.
                tf.config.threading.set_intra_op_parallelism_threads(1 if fused else self.threads)
                tf.config.threading.set_inter_op_parallelism_threads(self.threads if fused else 1)

    def _make_strategy(
        self, gpus: list[tf.config.PhysicalDevice], count: int, fused: bool
    ) -> tf.distribute.Strategy:
        if self.cluster.size > 1:
            wait_for_workers(self.cluster)
            return tf.distribute.MultiWorkerMirroredStrategy()
        if fused and count == 1:
            return tf.distribute.get_strategy()
        logical = tf.config.list_logical_devices("GPU" if self.on_gpu else "CPU")
        visible_gpus = tf.config.get_visible_devices("GPU")[: len(gpus) or None]
        if len(logical) < count or visible_gpus != gpus:
            raise CharRNNError(
                "TensorFlow has already started on other devices. Restart Python to change them."
            )
        if count == 1:
            return tf.distribute.get_strategy()
        return tf.distribute.MirroredStrategy(logical[:count])


@contextmanager
def failures_explained(cluster: Cluster, on_gpu: bool) -> Iterator[None]:
    """Turn the failure of a device or of a worker into a short error message."""
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise out_of_memory_error(on_gpu and not isinstance(error, MemoryError)) from error
    except tf.errors.OpError as error:
        if cluster.size > 1:
            advice = "If a worker has died, start all of them again with --resume."
            raise DeviceError(f"TensorFlow failed: {_cause(error)}\n{advice}") from error
        if on_gpu:
            raise gpu_error(_cause(error), "tensorflow") from error
        raise


def _cause(error: tf.errors.OpError) -> str:
    """Skip the traceback and the operation names that TensorFlow puts around the cause."""
    text = re.sub(r"\{\{.*?\}\}|\[\[.*?\]\]|\[Op:.*", "", error.message)
    noise = r"\s*(Graph execution error|Detected at node|File \"|\d+ root error|Node: )"
    lines = (line for line in message_lines(text) if not re.match(noise, line))
    return next(lines, type(error).__name__)[:300]
