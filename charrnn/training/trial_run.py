"""What train.py's loop gets in place of a run during a trial. It only validates."""

import math

from charrnn.backends.base import BaseTrainer
from charrnn.data.loader import Loader
from charrnn.training.blending import blend
from charrnn.training.defaults import scheduled_rate
from charrnn.training.evaluation import Evaluator
from charrnn.training.fine_tuning import transfer_weights
from charrnn.training.inputs import RunInputs


class TrialRun:
    report_is_due = checkpoint_is_due = False

    def __init__(self, inputs: RunInputs, loader: Loader, trainer: BaseTrainer) -> None:
        self._config, self._loader, self._trainer = inputs.config, loader, trainer
        self.step, self._steps, self.best_loss = 0, inputs.config.max_steps or 0, math.inf
        if inputs.start:
            fresh, tokenizer = trainer.weights(), inputs.tokenizer
            trainer.set_weights(transfer_weights(inputs.start, fresh, tokenizer, warns=False))
        self._pretrained = trainer.weights() if inputs.config.recipe else None
        self._evaluator = Evaluator(inputs, trainer)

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
            loss = blend(self._trainer, self._pretrained, self._evaluator.validation_loss, loss)
        self.best_loss = min(self.best_loss, loss)  # This ignores a NaN.

    def report(self) -> None:
        """A trial shows nothing."""

    def save_checkpoint(self) -> None:
        """A trial writes nothing."""
