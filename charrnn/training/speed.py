"""How much arithmetic this device gets through, for --minutes."""

import dataclasses
import statistics
import time

import numpy as np

from charrnn.config import TrainOptions
from charrnn.training import recipe
from charrnn.training.devices import Devices
from charrnn.training.step import Trainer

_TIMED_STEPS = 5
_VOCAB_SIZE = 100


def measure_flops_per_second(options: TrainOptions, devices: Devices) -> float:
    """Time real steps of a model of a usual size for the device, on made-up text."""
    width, rows = (512, 200) if devices.on_gpu else (128, 50)
    rows *= devices.replicas
    probe = dataclasses.replace(
        options, rnn_size=width, num_layers=2, batch_size=rows, seq_length=50
    )
    sizes = recipe.architecture(probe, _VOCAB_SIZE)
    trainer = Trainer(probe, sizes, devices)
    ids = np.random.default_rng(0).integers(_VOCAB_SIZE, size=(rows, 50), dtype=np.int32)
    state = devices.spread(np.zeros(sizes.state_shape(rows)), trainer.model.compute_dtype)
    carry, step, rate = np.ones(rows, np.float32), np.array(0, np.int64), np.array(0, np.float32)
    times = []
    for _ in range(1 + _TIMED_STEPS):  # the first one traces
        began = time.perf_counter()
        result = trainer.step(ids, ids, carry, state, step, rate)
        float(result.gradient_norm)  # reading it waits for a GPU
        times.append(time.perf_counter() - began)
    return recipe.flops_per_char(sizes) * ids.size / statistics.median(times[1:])
