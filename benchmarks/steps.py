"""One training step in each framework.

A step keeps the recurrent state, clips the gradients, updates the weights and waits for the device.
"""

from typing import NamedTuple

import numpy as np
from rounds import Job

from charrnn.arrays import keep_freed_memory

LAYERS = 2


class Case(NamedTuple):
    cell: str
    width: int
    batch: int = 50
    optimizer: str = "adam"  # This is charrnn's optimizer. PyTorch always uses fused Adam.
    length: int = 50
    vocab: int = 65
    muon_interval: int = 1
    device: str = "cpu"
    precision: str = "float32"
    threads: int | None = None

    def __str__(self) -> str:
        batch = f", batch {self.batch} x {self.length}"
        vocab = "" if self.vocab == 65 else f", {self.vocab:,} characters"
        return f"{LAYERS} x {self.width} {self.cell}{batch}{vocab}, {self.optimizer.title()}"

    @property
    def steps(self) -> int:
        """A timed job has this many steps, so that it includes Muon's costly one."""
        return self.muon_interval if self.optimizer == "muon" else 1

    def ids(self) -> np.ndarray:
        """Return the inputs and the targets as [2, B, T], with the frequencies of Zipf's law."""
        rng, weights = np.random.default_rng(0), 1 / np.arange(1, self.vocab + 1)
        return rng.choice(self.vocab, (2, self.batch, self.length), p=weights / weights.sum())


def charrnn_step(case: Case, kernel: str = "auto", backend: str = "tensorflow") -> Job:
    from charrnn.framework import start_keras

    start_keras(backend)
    from charrnn.architecture import Architecture
    from charrnn.backends.cluster import Cluster
    from charrnn.backends.devices import Devices, Trainer
    from charrnn.network.reference import Reference
    from charrnn.options import RunConfig
    from charrnn.project import find_cell, find_file

    options = RunConfig(
        optimizer=case.optimizer,
        batch_size=case.batch,
        seq_length=case.length,
        device=case.device,
        kernel=kernel,
    )
    options = options.replace(
        muon_interval=case.muon_interval, precision=case.precision, threads=case.threads
    )
    if case.optimizer == "adam":
        options = options.replace(weight_decay=0)
    cell = find_cell(case.cell, find_file("model.py"))
    sizes = Architecture(cell, case.width, LAYERS, case.vocab)
    devices = Devices(options, cell, Cluster())
    trainer = Trainer(options, devices.build_model(Reference, sizes, options), devices)
    (x, y), keep_state = case.ids(), np.ones(case.batch, np.float32)
    return _several(case, lambda: float(trainer.step(x, y, keep_state, 0, 0.002).gradient_norm))


def charrnn_torch_step(case: Case) -> Job:
    return charrnn_step(case, backend="torch")


def charrnn_keras_step(case: Case) -> Job:
    return charrnn_step(case, kernel="keras")


def torch_step(case: Case) -> Job:
    import torch
    from torch import nn

    device, width, ids = "cuda" if case.device == "gpu" else "cpu", case.width, case.ids()
    embedding, head = nn.Embedding(case.vocab, width), nn.Linear(width, case.vocab)
    layers = getattr(nn, case.cell.upper())(width, width, LAYERS, batch_first=True)
    weights = list(nn.ModuleList([embedding, layers, head]).to(device).parameters())
    optimizer, state = torch.optim.Adam(weights, 0.002, fused=True), None
    torch.set_flush_denormal(True)
    keep_freed_memory()  # This helps PyTorch as much as it helps charrnn.

    def step() -> float:
        nonlocal state
        x, y = torch.from_numpy(ids).to(device).long()
        with torch.autocast(device, torch.bfloat16, enabled=case.precision == "mixed"):
            outputs, state = layers(embedding(x), state)
            loss = nn.functional.cross_entropy(head(outputs).flatten(0, 1), y.flatten())
        state = tuple(part.detach() for part in state) if case.cell == "lstm" else state.detach()
        optimizer.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(weights, 5, foreach=True)
        optimizer.step()
        return float(norm)

    return _several(case, step)


def _several(case: Case, step: Job) -> Job:
    return lambda: [step() for _ in range(case.steps)]
