"""The devices and the trainer of the back end that Keras is running on."""

import logging
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

import keras
import numpy as np

from charrnn.architecture import Architecture
from charrnn.backends.base import BaseDevices, BaseTrainer, DeviceError
from charrnn.backends.cluster import Cluster
from charrnn.cells import Cell
from charrnn.kernel.compiler import host_cpu
from charrnn.network.reference import Reference
from charrnn.options import RunConfig, TrainOptions

Devices: Callable[[TrainOptions, Cell, Cluster], BaseDevices]
Trainer: Callable[..., BaseTrainer]
failures_explained: Callable[[Cluster, bool], AbstractContextManager[None]]

if keras.backend.backend() == "torch":
    from charrnn.backends.torch import Devices, Trainer, failures_explained
else:
    from charrnn.backends.tensorflow import Devices, Trainer, failures_explained

log = logging.getLogger(__name__)

_PRETRAINED_WIDTH = 384


def working_devices(
    options: TrainOptions, cell: Cell, cluster: Cluster
) -> tuple[BaseDevices, TrainOptions]:
    """Return the devices for a run, and the options adjusted to them.

    --device auto uses the CPU if a tiny training step fails on the GPU, or if the GPU is slower.
    """
    may_change = options.device == "auto" and cluster.size == 1
    devices, reason = None, None
    try:
        with failures_explained(cluster, not options.device.startswith("cpu")):
            devices = Devices(options, cell, cluster)
            if devices.on_gpu and may_change:
                tiny = Architecture(cell, rnn_size=8, num_layers=1, vocab_size=4)
                _time_steps(options.replace(batch_size=2, seq_length=3), tiny, devices, steps=1)
                if _is_cpu_faster(options, cell, devices):
                    reason = f"The CPU is faster than this GPU for the cell {cell.name}."
    except DeviceError as error:
        if not may_change:
            raise
        reason = str(error)
    if reason or not devices:
        log.warning("%s\nTraining will use the CPU.", reason)
        if devices:
            devices.release()
        options = options.replace(precision=_cpu_precision(options), kernel="auto")
        devices = Devices(options.replace(device="cpu"), cell, cluster)
    is_native = devices.on_gpu or (devices.kernel == "fused" and host_cpu().is_mixed("auto"))
    if options.precision == "mixed" and not is_native:
        log.warning(
            "--precision mixed is slower here. It needs a GPU, or the fused kernel on an AMD CPU "
            "that has AVX-512 BF16."
        )
    return devices, options


def _cpu_precision(options: TrainOptions) -> str:
    """`mixed` was meant for the GPU, but `float32` holds on any device."""
    return "auto" if options.precision == "mixed" else options.precision


def _is_cpu_faster(options: TrainOptions, cell: Cell, gpu: BaseDevices) -> bool:
    """Without cuDNN a step can be thousands of operations, and the CPU has the fused kernel."""
    if "cuDNN" in gpu.kernel or options.kernel == "keras":
        return False

    def speed(options: TrainOptions, devices: BaseDevices) -> float:
        if options.minutes and options.rnn_size is None:  # The size will suit the device.
            return measure_flops_per_second(options, cell, devices)
        is_pretrained = cell.standard == "lstm" and not options.from_scratch
        width = options.rnn_size or (_PRETRAINED_WIDTH if is_pretrained else RunConfig.rnn_size)
        architecture = Architecture(cell, width, options.num_layers, vocab_size=100)
        return 1 / min(_time_steps(options, architecture, devices, steps=3))

    gpu_speed = speed(options, gpu)
    on_cpu = options.replace(device="cpu", precision=_cpu_precision(options))
    cpu = Devices(on_cpu, cell, gpu.cluster)
    try:
        return speed(on_cpu, cpu) > gpu_speed
    finally:
        cpu.release()


def measure_flops_per_second(options: TrainOptions, cell: Cell, devices: BaseDevices) -> float:
    """Time real training steps of a model that has a typical size for the devices."""
    width, batch_size = (512, 200) if devices.on_gpu else (128, 50)
    options = options.as_class(RunConfig, batch_size=batch_size * devices.replicas, seq_length=50)
    architecture = Architecture(
        cell, width, num_layers=2, vocab_size=100, skip_connections=options.skip_connections
    )
    seconds = _time_steps(options, architecture, devices, steps=6)
    flops = architecture.flops_per_token * options.batch_size * options.seq_length
    return flops / statistics.median(seconds[1:])  # The first step includes compilation.


def _time_steps(
    options: TrainOptions, architecture: Architecture, devices: BaseDevices, steps: int
) -> list[float]:
    """Train the standard network on random ids, and return the seconds that each step took."""
    options = options.as_class(RunConfig)
    trainer = Trainer(options, devices.build_model(Reference, architecture, options), devices)
    shape = options.batch_size, options.seq_length
    ids = np.random.default_rng(0).integers(architecture.vocab_size, size=shape, dtype=np.int32)
    keep_state = np.ones(options.batch_size, np.float32)
    seconds = []
    for step in range(steps):
        start_time = time.perf_counter()
        result = trainer.step(ids, ids, keep_state, step, 0.0)
        float(result.gradient_norm)  # Reading a value waits until the GPU has finished.
        seconds.append(time.perf_counter() - start_time)
    return seconds
