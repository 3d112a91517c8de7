"""How much arithmetic this device gets through, for --minutes."""

import statistics
import time

import numpy as np

from charrnn.corpus.batches import Batch
from charrnn.devices.base import BaseDevices
from charrnn.edits.network_file import NetworkFile
from charrnn.planning import recipe
from charrnn.planning.plan import Plan
from charrnn.training.backends import Trainer

_TIMED_STEPS = 5
_VOCAB_SIZE = 100


def measure_flops_per_second(plan: Plan, devices: BaseDevices) -> float:
    """Time real steps of a model of a usual size for the device, on made-up text."""
    width, rows = (512, 200) if devices.on_gpu else (128, 50)
    rows *= devices.replicas
    options = plan.options.replace(rnn_size=width, num_layers=2, batch_size=rows, seq_length=50)
    sizes = recipe.architecture(options, plan.template.architecture.cell, _VOCAB_SIZE)
    trainer = Trainer(options, sizes, NetworkFile(), devices)
    ids = np.random.default_rng(0).integers(_VOCAB_SIZE, size=(rows, 50), dtype=np.int32)
    batch, times = Batch(ids, ids, np.ones(rows, np.float32)), []
    for step in range(1 + _TIMED_STEPS):  # the first one traces
        began = time.perf_counter()
        float(trainer.step(batch, step, 0.0).gradient_norm)  # reading it waits for a GPU
        times.append(time.perf_counter() - began)
    return recipe.flops_per_char(sizes) * ids.size / statistics.median(times[1:])
