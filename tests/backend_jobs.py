"""Work for a process of its own, since Keras takes one back end for good.

python backend_jobs.py BACKEND DEVICE OUT.npz CASE...
"""

import sys
import warnings

import numpy as np

from charrnn.framework import start_keras

CASES = {
    "lstm": {},
    "gru-adamw-clipped": {"cell": "gru", "optimizer": "adamw", "grad_clip": 0.05},
    "nas-adam": {"cell": "nas", "optimizer": "adam"},
    "mingru-keras": {"cell": "mingru", "kernel": "keras"},
    "lstm-keras": {"kernel": "keras"},
    "lstm-operator": {"operator": True},
    "gru-operator": {"cell": "gru", "operator": True},
}


def twenty_steps(device, cell="lstm", operator=False, **options):
    """The losses, the gradients' norms, and the last weights, state and momenta."""
    from helpers import random_model

    from charrnn.corpus.batches import Batch
    from charrnn.devices.cluster import Cluster
    from charrnn.edits.network_file import NetworkFile
    from charrnn.options import TrainOptions
    from charrnn.training.backends import Devices, Trainer

    options, saved = TrainOptions(device=device, batch_size=4, **options), random_model(cell)
    devices = Devices(options, saved.architecture.cell, Cluster())
    if operator and devices.backend == "torch":  # as a GPU has it
        from charrnn.devices.on_torch.kernels import Operators

        devices.fused_kernel = Operators()
    trainer = Trainer(options, saved.architecture, NetworkFile(), devices)
    trainer.set_weights({name: weight / 2 for name, weight in saved.weights.items()})
    rng, figures = np.random.default_rng(0), []
    for step in range(20):
        ids = rng.integers(5, size=(4, 9), dtype=np.int32)
        batch = Batch(ids[:, :-1], ids[:, 1:], np.float32([1, 0, 1, 1]))
        figures.append(list(map(float, trainer.step(batch, step, 0.003))))
    scores = trainer.scorer(4)(ids)
    return {"figures": np.array(figures), "scores": scores} | trainer.weights() | trainer.tensors()


def results(device, names):
    return {
        f"{name}/{key}": value
        for name in names
        for key, value in twenty_steps(device, **CASES[name]).items()
    }


if __name__ == "__main__":
    backend, device, output, *names = sys.argv[1:]
    start_keras(backend)
    warnings.simplefilter("error")
    np.savez(output, **results(device, names))
