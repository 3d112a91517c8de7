"""Trains in a separate process, because Keras cannot change its back end after it has started.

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
    "gru-operator": {"cell": "gru", "operator": True, "optimizer": "adamw"},
}


def twenty_steps(device, cell="lstm", operator=False, **options):
    """Return the losses, the gradient norms, and the last weights, state and optimizer state."""
    from helpers import random_model

    from charrnn.backends.cluster import Cluster
    from charrnn.backends.devices import Devices, Trainer
    from charrnn.network.reference import Reference as Model
    from charrnn.options import RunConfig

    options, saved = RunConfig(device=device, batch_size=4, **options), random_model(cell)
    options = options.replace(muon_interval=6, precision="float32")
    devices = Devices(options, saved.architecture.cell, Cluster())
    if operator and devices.backend == "torch":  # A GPU uses these operators.
        from charrnn.backends.torch import NativeOps

        devices.kernel, devices.fused_ops = f"torch.{cell}", NativeOps()
    trainer = Trainer(options, devices.build_model(Model, saved.architecture, options), devices)
    trainer.set_weights({name: weight / 2 for name, weight in saved.weights.items()})
    rng, metrics = np.random.default_rng(0), []
    for step in range(20):
        ids = rng.integers(5, size=(4, 9), dtype=np.int32)
        batch = ids[:, :-1], ids[:, 1:], np.float32([1, 0, 1, 1])
        metrics.append(list(map(float, trainer.step(*batch, step, 0.003))))
    scores = trainer.scorer(4)(ids)
    tensors = {  # An orthogonalizer's values are in the hundreds.
        name: tensor / np.abs(tensor).max() if name.endswith("orthogonalizer") else tensor
        for name, tensor in trainer.tensors().items()
    }
    return {"metrics": np.array(metrics), "scores": scores} | trainer.weights() | tensors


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
