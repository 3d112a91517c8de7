"""The devices and the trainer of the back end that Keras has started on."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager

import keras
import numpy as np

from charrnn.architecture import Architecture
from charrnn.cells import Cell
from charrnn.corpus.batches import Batch
from charrnn.devices.base import BaseDevices, DeviceError
from charrnn.devices.cluster import Cluster
from charrnn.edits.network_file import NetworkFile
from charrnn.options import TrainOptions
from charrnn.training.trainer import BaseTrainer

Devices: Callable[[TrainOptions, Cell, Cluster], BaseDevices]
Trainer: Callable[..., BaseTrainer]
failures_explained: Callable[[Cluster], AbstractContextManager[None]]

if keras.backend.backend() == "torch":
    from charrnn.devices.on_torch.placement import Devices, failures_explained
    from charrnn.training.torch_step import Trainer
else:
    from charrnn.devices.on_tensorflow.failures import failures_explained
    from charrnn.devices.on_tensorflow.placement import Devices
    from charrnn.training.step import Trainer

log = logging.getLogger(__name__)


def working_devices(
    options: TrainOptions, cell: Cell, cluster: Cluster
) -> tuple[BaseDevices, TrainOptions]:
    """A GPU that we chose must get through a small step, or the run goes to the processor."""
    devices = Devices(options, cell, cluster)
    if devices.on_gpu and options.device == "auto" and cluster.size == 1:
        try:
            with failures_explained(cluster):
                _try_a_step(options, cell, devices)
        except DeviceError as error:
            log.warning("%s\nTraining on the processor.", error)
            devices.release()
            options = options.replace(precision="float32", kernel="auto")
            devices = Devices(options.replace(device="cpu"), cell, cluster)
    if options.precision == "mixed" and not devices.on_gpu:
        log.warning("--precision mixed is for GPUs. On the processor it is several times slower.")
    return devices, options


def _try_a_step(options: TrainOptions, cell: Cell, devices: BaseDevices) -> None:
    trainer = Trainer(
        options.replace(batch_size=2), Architecture(cell, 8, 1, 4), NetworkFile(), devices
    )
    ids = np.zeros((2, 3), np.int32)
    float(trainer.step(Batch(ids, ids, np.ones(2, np.float32)), 0, 0.0).gradient_norm)
