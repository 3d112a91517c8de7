"""Where TensorFlow trains: the processor, GPUs, or several machines."""

import json
from contextlib import AbstractContextManager, nullcontext, suppress

import numpy as np
import tensorflow as tf

from charrnn.arrays import Floats
from charrnn.cells import Cell
from charrnn.devices.base import BaseDevices, Json
from charrnn.devices.cluster import Cluster, wait_for_workers
from charrnn.devices.on_tensorflow.fused import FusedKernel
from charrnn.errors import CharRNNError
from charrnn.options import TrainOptions

_ROWS_AXIS = 2  # of the state


class Devices(BaseDevices):
    backend = "tensorflow"
    fused_kernel: FusedKernel | None

    def __init__(self, options: TrainOptions, cell: Cell, cluster: Cluster) -> None:
        super().__init__(options, cluster)
        found, count = tf.config.list_physical_devices("GPU"), len(self._indices)
        self.on_gpu = self._takes_gpus(len(found))
        gpus = [found[index] for index in self._indices] if self.on_gpu else []
        fused = self._wants_fused()
        self.kernel = "fused" if fused else "keras"
        if gpus and cell.standard in ("lstm", "gru"):
            self.kernel = "keras (cuDNN)"

        self._configure(gpus, count, fused)
        self.strategy = self._make_strategy(gpus, count, fused)
        self.replicas = self.strategy.num_replicas_in_sync
        self.fused_kernel = FusedKernel(max(self.threads // count, 1)) if fused else None

        details = map(tf.config.experimental.get_device_details, gpus)
        self.description = self._describe([str(each.get("device_name")) for each in details])
        if self.replicas > 1:
            self.description += f", {self.replicas} replicas in {cluster.size} process(es)"

    def scope(self) -> AbstractContextManager[object]:
        """A GPU stays in sight once it has been used, as by a run that failed on it."""
        avoids_gpu = not self.on_gpu and tf.config.get_visible_devices("GPU")
        return tf.device("CPU") if avoids_gpu else nullcontext()

    def release(self) -> None:
        if self.fused_kernel:
            self.fused_kernel.release()

    def spread(self, state: Floats, dtype: str) -> tf.Tensor:
        """Give each replica its rows of the global state."""
        shares = np.split(state, self.replicas, _ROWS_AXIS)
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(shares[context.replica_id_in_sync_group], dtype)
        )

    def gather(self, state: tf.Tensor) -> Floats:
        """The global state. In a cluster, every worker must call this."""
        return np.asarray(self.strategy.gather(state, _ROWS_AXIS), np.float32)

    def share(self, value: Json) -> list[Json]:
        if self.cluster.size == 1:
            return [value]
        line = tf.constant(list(json.dumps(value).encode() + b"\n"), tf.int64)
        lines = self.strategy.experimental_distribute_values_from_function(lambda _: line)
        joined = bytes(self.strategy.gather(lines, axis=0).numpy().tolist())
        return list(map(json.loads, joined.splitlines()))[:: self.replicas // self.cluster.size]

    def _configure(self, gpus: list[tf.config.PhysicalDevice], count: int, fused: bool) -> None:
        # All this is fixed once TensorFlow has run anything, as it may have in a notebook.
        with suppress(RuntimeError):
            # Keras takes cuDNN whenever it sees a GPU, so those we don't use must be hidden.
            tf.config.set_visible_devices(gpus, "GPU")
            for gpu in gpus:
                tf.config.experimental.set_memory_growth(gpu, True)
        with suppress(RuntimeError):
            if not gpus and count > 1:
                (cpu,) = tf.config.list_physical_devices("CPU")
                logical = [tf.config.LogicalDeviceConfiguration()] * count
                tf.config.set_logical_device_configuration(cpu, logical)
            elif not gpus and self.cluster.size == 1:
                # Beside the fused kernel TensorFlow has only many small operations to run.
                within, between = (1, self.threads) if fused else (self.threads, 1)
                tf.config.threading.set_intra_op_parallelism_threads(within)
                tf.config.threading.set_inter_op_parallelism_threads(between)

    def _make_strategy(
        self, gpus: list[tf.config.PhysicalDevice], count: int, fused: bool
    ) -> tf.distribute.Strategy:
        if self.cluster.size > 1:
            wait_for_workers(self.cluster)
            return tf.distribute.MultiWorkerMirroredStrategy()
        if fused and count == 1:
            return tf.distribute.get_strategy()
        found = tf.config.list_logical_devices("GPU" if self.on_gpu else "CPU")
        if len(found) < count or tf.config.get_visible_devices("GPU")[: len(gpus) or None] != gpus:
            raise CharRNNError("TensorFlow has started on other devices. Restart Python to change.")
        if count == 1:
            return tf.distribute.get_strategy()
        return tf.distribute.MirroredStrategy(found[:count])
