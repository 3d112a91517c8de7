"""Muon and Adam for PyTorch on a GPU, where starting an operation takes longer than running it.

Each operation here handles all the weights at once. The rules and the state are those of
kernel/optimizer.py.
"""

from collections import defaultdict
from collections.abc import Collection

import keras
import numpy as np
import torch
from torch import Tensor

from charrnn.kernel.newton_schulz import orthogonalizer
from charrnn.kernel.optimizer import MOMENTUM, Rule, muon_scale


class TorchOptimizer:
    """Updates the weights named in `matrices` with Muon, and the others with Adam."""

    def __init__(
        self, shapes: dict[str, tuple[int, ...]], matrices: Collection[str], rule: Rule
    ) -> None:
        self._rule, self._others = rule, [name for name in shapes if name not in matrices]
        self._groups = defaultdict[tuple[int, ...], list[str]](list)  # matrices of one shape
        for name in filter(matrices.__contains__, shapes):
            self._groups[shapes[name]].append(name)
        slots = rule.empty_state(shapes, matrices)
        self._iterations = slots.pop("iterations")  # It stays on the host, which branches on it.
        self._slots = {name: keras.Variable(slot, trainable=False) for name, slot in slots.items()}
        self.state: dict[str, keras.Variable | np.ndarray] = {"iterations": self._iterations}
        self.state |= self._slots

    def update(self, weights: dict[str, Tensor], gradients: dict[str, Tensor], rate: float) -> None:
        """The gradients are already clipped."""
        rule, step = self._rule, int(self._iterations)
        if rule.weight_decay:
            torch._foreach_mul_([*weights.values()], 1 - rate * rule.weight_decay)
        if names := self._others:
            own = [gradients[name] for name in names]
            momenta, velocities = self._slot("momentum", names), self._slot("velocity", names)
            torch._foreach_lerp_(momenta, own, 1 - MOMENTUM)
            torch._foreach_mul_(velocities, rule.beta_2)
            torch._foreach_addcmul_(velocities, own, own, 1 - rule.beta_2)
            roots = torch._foreach_sqrt(velocities)
            torch._foreach_add_(roots, rule.epsilon)
            factor = -rule.adam_rate(rate, step)
            torch._foreach_addcdiv_([weights[name] for name in names], momenta, roots, factor)
        for shape, names in self._groups.items():
            changes = self._muon_changes(names, [gradients[name] for name in names], step)
            own = [weights[name] for name in names]
            torch._foreach_sub_(own, changes.unbind(), alpha=rate * muon_scale(shape))
        self._iterations += 1

    def _muon_changes(self, names: list[str], gradients: list[Tensor], step: int) -> Tensor:
        momenta = self._slot("momentum", names)
        torch._foreach_mul_(momenta, MOMENTUM)
        torch._foreach_add_(momenta, gradients)
        ahead = torch.stack(torch._foreach_add(gradients, momenta, alpha=MOMENTUM))
        is_tall = ahead.shape[1] > ahead.shape[2]
        ahead = ahead.mT if is_tall else ahead  # [matrices, H, any]
        if self._rule.refreshes(step):
            identity = torch.eye(ahead.shape[1], device=ahead.device)
            matrices = orthogonalizer(ahead @ ahead.mT, _norms(ahead), identity)
            changes = torch.bmm(matrices, ahead)
            if self._rule.muon_interval > 1:
                torch._foreach_copy_(self._slot("orthogonalizer", names), matrices.unbind())
                torch._foreach_copy_(
                    self._slot("update_norm", names), _norms(changes).flatten().unbind()
                )
        else:
            # A matrix that had no gradient at its last refresh rests until the next one.
            changes = torch.bmm(torch.stack(self._slot("orthogonalizer", names)), ahead)
            targets = torch.stack(self._slot("update_norm", names)).view(-1, 1, 1)
            changes *= targets / (_norms(changes) + 1e-12)
        return changes.mT if is_tall else changes

    def _slot(self, slot: str, names: list[str]) -> list[Tensor]:
        return [self._slots[f"{name}.{slot}"].value for name in names]


def _norms(matrices: Tensor) -> Tensor:
    return torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
