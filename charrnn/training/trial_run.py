"""What train.py's function gets in a trial, as its job and as its run. It only validates."""

from collections.abc import Iterator, Sequence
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
from charrnn.training.inputs import HeadStart, RunInputs


class TrialJob:
    report_is_due = checkpoint_is_due = False
    result: HeadStart  # It exists once the run is over.

    def __init__(self, inputs: RunInputs, devices: BaseDevices, marks: Sequence[int]) -> None:
        """It validates after the steps in `marks`, and stops after the last of them."""
        self._inputs, self._config, self.devices = inputs, inputs.config, devices
        self.step, self._marks, self._losses = 0, marks, list[float]()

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
        yield self
        # The user's train.py may have left its loop early, or may not validate.
        missing = [self._evaluator.validation_loss() for _ in self._marks[len(self._losses) :]]
        losses = [*self._losses, *missing][-len(self._marks) :]
        self.result = HeadStart(self.step, losses, trainer.weights(), trainer.tensors())

    @property
    def is_over(self) -> bool:
        return self.step >= self._marks[-1]

    @property
    def validation_is_due(self) -> bool:
        return self.step in self._marks

    def learning_rate(self) -> float:
        epoch = self.step // self._loader.num_batches
        return scheduled_rate(
            self._config, self.step, epoch, self.step / (self._config.max_steps or 1)
        )

    def end_step(self, *_: object) -> None:
        self.step += 1

    def validate(self) -> None:
        self._losses.append(self._evaluator.validation_loss())

    def report(self) -> None:
        """A trial shows nothing."""

    def save_checkpoint(self) -> None:
        """A trial writes nothing."""
