"""What train.py's function gets in a trial, as its job and as its run. It only validates."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from charrnn.backends.base import BaseDevices, BaseTrainer
from charrnn.backends.devices import Trainer
from charrnn.data.loader import Loader
from charrnn.network import BaseModel
from charrnn.options import RunConfig
from charrnn.training.defaults import scheduled_rate
from charrnn.training.evaluation import Evaluator
from charrnn.training.fine_tuning import transfer_weights
from charrnn.training.inputs import RunInputs


class TrialJob:
    report_is_due = checkpoint_is_due = False

    def __init__(self, inputs: RunInputs, devices: BaseDevices) -> None:
        self._inputs, self._config, self.devices = inputs, inputs.config, devices
        self.step, self._steps, self.best_loss = 0, inputs.config.max_steps or 0, math.inf

    def resolve_config(self) -> tuple[RunConfig, RunInputs]:
        return self._config, self._inputs

    def make_trainer(self, config: RunConfig, model: BaseModel) -> BaseTrainer:
        return Trainer(config, model, self.devices)

    @contextmanager
    def start_run(
        self, config: RunConfig, inputs: RunInputs, loader: Loader, trainer: BaseTrainer
    ) -> Iterator[Self]:
        self._loader, self._evaluator = loader, Evaluator(inputs, trainer)
        if inputs.start:
            fresh, tokenizer = trainer.weights(), inputs.tokenizer
            trainer.set_weights(transfer_weights(inputs.start, fresh, tokenizer, warns=False))
        self._pretrained = trainer.weights() if config.recipe else None
        yield self

    @property
    def is_over(self) -> bool:
        return self.step == self._steps

    @property
    def validation_is_due(self) -> bool:
        return self.step in (self._steps // 2, self._steps * 3 // 4, self._steps)

    def learning_rate(self) -> float:
        epoch = self.step // self._loader.num_batches
        return scheduled_rate(self._config, self.step, epoch, self.step / self._steps)

    def end_step(self, *_: object) -> None:
        self.step += 1

    def validate(self) -> None:
        loss = self._evaluator.validation_loss()
        if self.is_over and self._pretrained:
            loss = self._evaluator.blend(self._pretrained, loss)
        self.best_loss = min(self.best_loss, loss)  # This ignores a NaN.

    def report(self) -> None:
        """A trial shows nothing."""

    def save_checkpoint(self) -> None:
        """A trial writes nothing."""
