"""Dropout's masks for one step."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor


class Masks:
    def for_rows(self, values: Tensor, rate: float) -> Tensor:
        noise = torch.rand(values.shape, device=values.device)
        return (noise >= rate).to(values.dtype) * (1 / (1 - rate))

    def for_weights(self, matrix: Tensor, rate: float) -> Tensor:
        return self.for_rows(matrix, rate)


@contextmanager
def seeded_masks(seed: int, step: int, device: str) -> Iterator[Masks]:
    """From PyTorch's global generator, because a Keras dropout layer that the user adds draws from
    that too. The caller gets it back as it was."""
    place = torch.device(device)
    gpu = {"devices": [place.index or 0], "device_type": place.type}
    with torch.random.fork_rng(**({"devices": []} if place.type == "cpu" else gpu)):
        torch.manual_seed(int(np.random.SeedSequence([seed, step]).generate_state(1)[0]))
        yield Masks()
