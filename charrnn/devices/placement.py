"""Where training runs: the processor, GPUs, or several machines."""

import json
import logging
import os
import shutil
import subprocess
from contextlib import suppress
from typing import TypeVar

import numpy as np
import tensorflow as tf

from charrnn.arrays import Floats
from charrnn.cells import Cell
from charrnn.devices.cluster import Cluster
from charrnn.devices.fused import FusedKernel
from charrnn.errors import CharRNNError
from charrnn.kernel.threads import usable_cores
from charrnn.options import TrainOptions

log = logging.getLogger(__name__)

GPU_FIX = 'Install its libraries with pip install -e ".[cuda]"; on Windows, do so inside WSL2.'
_ROWS_AXIS = 2  # of the state

Json = TypeVar("Json")


class Devices:
    def __init__(self, options: TrainOptions, cell: Cell, cluster: Cluster) -> None:
        self.cluster = cluster
        self.threads = options.threads or usable_cores()
        kind, _, numbers = options.device.partition(":")
        indices = sorted({int(number) for number in numbers.split(",")}) if numbers else [0]
        gpus = [] if kind == "cpu" else _choose_gpus(indices, required=kind == "gpu")
        self.on_gpu = bool(gpus)
        if options.kernel == "fused" and gpus:
            raise CharRNNError("--kernel fused runs on the processor. Add --device cpu.")
        fused = options.precision == "float32" and not gpus and options.kernel != "keras"
        self.kernel = "fused" if fused else "keras"
        if gpus and cell.standard in ("lstm", "gru"):
            self.kernel = "keras (cuDNN)"

        self._configure(gpus, len(indices), fused)
        self.strategy = self._make_strategy(gpus, len(indices))
        self.replicas: int = self.strategy.num_replicas_in_sync
        threads_each = max(self.threads // len(indices), 1)
        self.fused_kernel = FusedKernel(threads_each) if fused else None

        names = [tf.config.experimental.get_device_details(gpu).get("device_name") for gpu in gpus]
        self.description = f"CPU, {self.threads} thread{'s' * (self.threads > 1)}"
        if gpus:
            self.description = f"GPU ({', '.join(map(str, names))})"
        if self.replicas > 1:
            self.description += f", {self.replicas} replicas in {cluster.size} process(es)"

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
        """Every worker's JSON value, the chief's first. It waits until all have called it."""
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
        self, gpus: list[tf.config.PhysicalDevice], count: int
    ) -> tf.distribute.Strategy:
        if self.cluster.size > 1:
            return tf.distribute.MultiWorkerMirroredStrategy()
        found = tf.config.list_logical_devices("GPU" if self.on_gpu else "CPU")
        if len(found) < count or tf.config.get_visible_devices("GPU")[: len(gpus) or None] != gpus:
            raise CharRNNError("TensorFlow has started on other devices. Restart Python to change.")
        if count == 1:
            return tf.distribute.get_strategy()
        return tf.distribute.MirroredStrategy(found[:count])


def _choose_gpus(indices: list[int], required: bool) -> list[tf.config.PhysicalDevice]:
    gpus = tf.config.list_physical_devices("GPU")
    if indices[-1] < len(gpus):
        return [gpus[index] for index in indices]
    if gpus:
        raise CharRNNError(f"There is no GPU {indices[-1]}. --device takes 0 to {len(gpus) - 1}.")
    card = _nvidia_card()
    problem = f"TensorFlow can't use this machine's {card}." if card else "TensorFlow finds no GPU."
    if required:
        raise CharRNNError(f"{problem} {GPU_FIX} Or use --device cpu.")
    if card:
        log.warning("%s %s Training on the processor.", problem, GPU_FIX)
    return []


def _nvidia_card() -> str:
    """The name of a card that the driver knows, unless the user has hidden it."""
    program = shutil.which("nvidia-smi")
    if not program or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return ""
    with suppress(OSError, subprocess.SubprocessError):
        query = [program, "--query-gpu=name", "--format=csv,noheader"]
        names = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout
        return names.partition("\n")[0].strip()
    return ""
