"""One training step on PyTorch: loss, gradients, clipping, update. step.py is its twin."""

import torch
from torch import Tensor

from charrnn.arrays import Floats, Ints
from charrnn.corpus.batches import Batch
from charrnn.devices.keras_network import to_floats
from charrnn.devices.on_torch.masks import seeded_masks
from charrnn.devices.on_torch.placement import Devices
from charrnn.training.trainer import LOSS_SCALE_GROWTH, BaseTrainer, StepResult


class Trainer(BaseTrainer):
    devices: Devices
    _state: Tensor  # [layers, parts, B, H], carried from step to step

    def step(self, batch: Batch, step: int, learning_rate: float) -> StepResult:
        with self._stepping():
            loss, gradients = self._gradients(batch, step)
            with torch.no_grad():
                norm = torch.stack([each.norm() for each in gradients]).norm()
                is_sound = not self._mixed or bool(norm.isfinite())  # or float16 overflowed
                if is_sound:
                    clipping = self.options.grad_clip / norm.clamp(min=self.options.grad_clip)
                    self.optimizer.learning_rate.assign(learning_rate)
                    self.optimizer.apply([each * clipping for each in gradients])
                if self._mixed:
                    self.loss_scale.assign(
                        self.loss_scale * (LOSS_SCALE_GROWTH if is_sound else 0.5)
                    )
        return StepResult(loss, norm)

    def _gradients(self, batch: Batch, step: int) -> tuple[Tensor, list[Tensor]]:
        x, y, carry = (torch.as_tensor(each, device=self.devices.device) for each in batch)
        state = self._state * carry[:, None].to(self._state.dtype)
        with seeded_masks(self.options.seed or 0, step, self.devices.device) as masks:
            loss, state = self.model.mean_loss(x, y, state, self._dropout(masks))
        self._state = state.detach()
        weights = [variable.value for variable in self.model.trainable_variables]
        scale = self.loss_scale.value if self._mixed else 1.0
        objective = self._with_penalties(loss) * scale
        gradients = torch.autograd.grad(objective, weights, materialize_grads=True)
        return loss.detach(), [each / scale for each in gradients] if self._mixed else [*gradients]

    @torch.no_grad()
    def _score(self, ids: Ints, state: Tensor) -> tuple[Tensor, Tensor]:
        row = torch.as_tensor(ids, device=self.devices.device)
        logits, state = self.model(row[:, :-1], state)
        return -logits.log_softmax(-1).gather(-1, row[:, 1:, None].long())[..., 0], state

    def _get_state(self) -> Floats:
        return to_floats(self._state)

    def _set_state(self, state: Floats) -> None:
        dtype = torch.float16 if self._mixed else torch.float32
        self._state = torch.tensor(state, dtype=dtype, device=self.devices.device)
