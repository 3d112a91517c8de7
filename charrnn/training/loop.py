"""The training loop: step, and now and then report, validate and save."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data.corpus import Splits
from charrnn.data.loader import TextLoader
from charrnn.errors import CharRNNError
from charrnn.inference.preview import preview
from charrnn.store.model_file import Extras, SavedModel
from charrnn.training import schedule
from charrnn.training.events import Listener, Sampled, Saved, Stepped, Stopped
from charrnn.training.keeper import Keeper
from charrnn.training.pace import Pace
from charrnn.training.signals import StopRequest
from charrnn.training.step import StepResult, Trainer
from charrnn.training.validation import Validator

REPORT_EVERY = 10


@dataclass
class Position:
    """How far a run has come. With the trainer's tensors, this is all that a resume needs."""

    step: int = 0
    seconds: float = 0.0
    start_up_seconds: float = 0.0  # the part of `seconds` that the schedule doesn't span
    train_loss: float | None = None
    val_loss: float | None = None
    best_val_loss: float | None = None
    validations_since_best: int = 0
    ended: str | None = None  # "finished" or "patience"


class Loop:
    def __init__(
        self,
        trainer: Trainer,
        splits: Splits,
        keeper: Keeper,
        announce: Listener,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.trainer, self.splits, self.keeper = trainer, splits, keeper
        self.plan, self.devices = trainer.plan, trainer.devices
        self.announce, self.clock = announce, clock
        self.loader = TextLoader.for_training(splits.train, self.plan)
        self.validator = Validator(trainer.model)
        self.at = Position()
        zeros = np.zeros(trainer.model.architecture.state_shape(self.plan.batch_size))
        self._state = self._spread(zeros)

    @property
    def planned_steps(self) -> int:
        """0 if the run goes by the clock."""
        return self.plan.max_steps or (self.plan.num_epochs or 0) * self.loader.num_batches

    def begin(self, from_trained_weights: bool) -> None:
        """Make the folder resumable. A trained model is kept until a better one is found."""
        if from_trained_weights:
            self.keeper.offer(self._snapshot())
            self.validate()
        self.save()

    def restore(self, extras: Extras) -> None:
        self.at = Position(**extras.values["position"])
        self.trainer.set_optimizer_tensors(extras.tensors)
        self._state = self._spread(extras.tensors["state"])

    def run(self, stop: StopRequest, start_up: float = 0.0) -> Stopped:
        at, plan = self.at, self.plan
        if plan.minutes:  # the start-up counts, but a slow one must leave some time to train in
            start_up = min(start_up, max(60 * plan.minutes - at.seconds, 0) / 2)
        at.seconds, at.start_up_seconds = at.seconds + start_up, at.start_up_seconds + start_up
        clock_at_zero = self.clock() - at.seconds
        self._pace = Pace(at.step, self.clock())
        saved_at, signal = at.seconds, 0
        inputs = self._prefetched_inputs()
        while not at.ended and not signal:
            rate = schedule.learning_rate(plan, at.step, self._epoch(at.step), self._share_done())
            scalars = np.array(at.step, np.int64), np.array(rate, np.float32)
            result = self.trainer.step(*next(inputs), self._state, *scalars)
            self._state, at.step = result.state, at.step + 1

            # Workers must act on one clock and one signal; asking costs time, so not every step.
            if self.devices.cluster.size == 1 or at.step % REPORT_EVERY == 0:
                views = self.devices.share([self.clock() - clock_at_zero, stop.signal])
                at.seconds, signal = views[0][0], max(view[1] for view in views)
            self._pace.note(at.step, self.clock())
            if self._share_done() >= 1:
                at.ended = "finished"
            validates = at.step % plan.val_every == 0 or bool(at.ended)
            if validates or at.step % REPORT_EVERY == 0:
                self._report(result, rate, validates)
            overdue = at.seconds - saved_at >= 60 * plan.save_minutes
            if at.ended or signal or overdue or at.step % plan.save_every == 0:
                self._require_finite(result)
                self.save()
                saved_at = at.seconds
        inputs.close()
        return self._finish(signal)

    def save(self) -> None:
        state = self.devices.gather(self._state)
        extras = Extras(
            self.trainer.optimizer_tensors() | {"state": state},
            {"position": dataclasses.asdict(self.at)},
        )
        self.announce(Saved(self.at.step, self.keeper.checkpoint(self._snapshot(), extras)))

    def validate(self) -> float | None:
        """Measure the weights as they are, and keep them if they are the best so far."""
        at, loss = self.at, None
        if len(self.splits.val) > 1:
            loss = self.devices.share(self.validator.loss(self.splits.val))[0]
            if not math.isfinite(loss):
                raise self._diverged()
            improved = at.best_val_loss is None or loss < at.best_val_loss
            at.val_loss, at.best_val_loss = loss, loss if improved else at.best_val_loss
            at.validations_since_best = 0 if improved else at.validations_since_best + 1
            if at.validations_since_best == self.plan.patience:
                at.ended = at.ended or "patience"
        self.keeper.offer(self._snapshot(loss))
        return loss

    def _report(self, result: StepResult, rate: float, validates: bool) -> None:
        """The only place, saves aside, where the host waits for a value from the device."""
        at = self.at
        at.train_loss = float(result.loss)
        if validates or not math.isfinite(at.train_loss):
            self._require_finite(result)
        val_loss = self.validate() if validates else None
        pace, (seconds_left, total_steps) = self._pace.recent(), self._outlook()
        self.announce(
            Stepped(
                step=at.step,
                total_steps=total_steps,
                epoch=self._epoch(at.step - 1),
                train_loss=at.train_loss,
                val_loss=val_loss,
                learning_rate=rate,
                gradient_norm=float(result.gradient_norm),
                chars_per_second=self.plan.batch_size * self.plan.seq_length / pace,
                seconds=at.seconds,
                seconds_left=seconds_left,
                seconds_per_step=pace,
                validates=validates,
            )
        )
        if validates and self.devices.cluster.is_chief:
            self.announce(Sampled(at.step, preview(self._snapshot(), at.step), val_loss))

    def _finish(self, signal: int) -> Stopped:
        at, test_loss = self.at, None
        best = self.keeper.best or self._snapshot()
        if at.ended and len(self.splits.test) > 1:
            self.trainer.model.set_named_weights(best.weights)
            test_loss = self.validator.loss(self.splits.test)
        reason = at.ended or "signal"
        return Stopped(
            reason, at.step, at.seconds, best, at.train_loss, at.val_loss, test_loss, signal
        )

    def _prefetched_inputs(self) -> Generator[tuple[Ints, Ints, Floats], None, None]:
        """Each step's batch is made while the step before it runs."""
        with ThreadPoolExecutor(1, "charrnn-batches") as pool:
            upcoming = pool.submit(self._inputs, self.at.step)
            for step in itertools.count(self.at.step + 1):
                ready, upcoming = upcoming.result(), pool.submit(self._inputs, step)
                yield ready

    def _inputs(self, step: int) -> tuple[Ints, Ints, Floats]:
        x, y, continues = self.loader.batch_at(step)
        # Sampling starts from a zero state, so the model should meet one more than once an epoch.
        draws = np.random.default_rng([self.plan.seed or 0, step, 1]).random(len(x))
        return x, y, (continues & (draws >= self.plan.state_reset)).astype(np.float32)

    def _epoch(self, step: int) -> int:
        return step // self.loader.num_batches

    def _share_done(self) -> float:
        if self.plan.minutes:
            start_up = self.at.start_up_seconds
            return (self.at.seconds - start_up) / (60 * self.plan.minutes - start_up)
        return self.at.step / self.planned_steps

    def _outlook(self) -> tuple[float, int]:
        """Seconds left, and steps in all."""
        at, pace = self.at, self._pace.overall()
        if not self.plan.minutes:
            return (self.planned_steps - at.step) * pace, self.planned_steps
        left = max(60 * self.plan.minutes - at.seconds, 0)
        return left, at.step + math.ceil(left / pace)

    def _spread(self, state: Floats) -> Any:
        return self.devices.spread(state, self.trainer.model.compute_dtype)

    def _snapshot(self, val_loss: float | None = None) -> SavedModel:
        weights = self.trainer.model.named_weights()
        return dataclasses.replace(
            self.keeper.template, weights=weights, step=self.at.step, val_loss=val_loss
        )

    def _require_finite(self, result: StepResult) -> None:
        weights = self.trainer.model.get_weights()
        finite = np.isfinite(result.loss) and all(np.isfinite(each).all() for each in weights)
        if not (finite and self.validator.is_finite_on(self.splits.train)):
            raise self._diverged()

    def _diverged(self) -> CharRNNError:
        return CharRNNError(
            f"The loss is not finite (NaN or infinite) at step {self.at.step}, so training "
            f"stopped; what was saved before stands. Lower --learning_rate from "
            f"{self.plan.learning_rate:g}."
        )
