"""The training loop: step, and now and then report, validate and save."""

import math
import time
from collections.abc import Callable
from functools import cached_property

import numpy as np

from charrnn.corpus.batches import Batches
from charrnn.errors import CharRNNError
from charrnn.events import LEARNT_BELOW, Callback, Sampled, Saved, Stepped, Stopped
from charrnn.inference.preview import shown
from charrnn.options import RUN_LENGTHS
from charrnn.options.declaring import Setting
from charrnn.planning.plan import Plan
from charrnn.store.checkpoints import Position, position_of
from charrnn.store.saved_model import SavedModel
from charrnn.training import schedule
from charrnn.training.pace import Pace
from charrnn.training.saving import RunSaver
from charrnn.training.signals import ASKED, StopRequest
from charrnn.training.snapshots import Snapshots
from charrnn.training.trainer import BaseTrainer, StepResult
from charrnn.training.validation import first_losses, mean_loss, unigram_loss

REPORT_EVERY = 10


class DivergedError(CharRNNError):
    pass


class Loop:
    def __init__(
        self,
        plan: Plan,
        trainer: BaseTrainer,
        snapshots: Snapshots,
        saver: RunSaver,
        announce: Callback,
    ) -> None:
        self.plan, self.options = plan, plan.options
        self.trainer, self.devices = trainer, trainer.devices
        self.snapshots, self.saver, self.announce = snapshots, saver, announce
        self.batches = Batches(plan.splits.train, plan.options)
        self.at = position_of(plan.resumed.extras) if plan.resumed else Position()
        self._chars_per_token = plan.splits.train.chars_per_token
        self.clock: Callable[[], float] = time.monotonic

    @property
    def planned_steps(self) -> int:
        """0 if the run goes by the clock."""
        return self.options.max_steps or (self.options.num_epochs or 0) * self.batches.per_epoch

    @property
    def best(self) -> SavedModel:
        return self.saver.best or self.snapshots.take(self.at.step)

    def begin(self) -> None:
        """Make the folder resumable. A trained model is kept until a better one is found."""
        if self.plan.resumed:
            self.trainer.restore(self.plan.resumed.extras.tensors)
            self.saver.take_over()
            if self.plan.resumed.is_longer:
                self._lengthen(self.plan.start.settings if self.plan.start else {})
            else:
                self.saver.mark("running")
            return
        self.saver.start_afresh()
        if self.plan.start:
            self.saver.keep_if_best(self.snapshots.take(0))
            self.validate()
        self.save()

    def _lengthen(self, before: dict[str, Setting]) -> None:
        at, longer = self.at, self.options
        self.options = longer.replace(**{name: before[name] for name in RUN_LENGTHS})
        at.lengthened_at, self.options = (at.step, self._rate()), longer
        at.ended, at.validations_since_best = None, 0
        self.save()

    def run(self, stop: StopRequest, start_up: float = 0.0) -> Stopped:
        at, options = self.at, self.options
        if options.minutes:  # the start-up counts, but a slow one must leave some time to train in
            start_up = min(start_up, max(60 * options.minutes - at.seconds, 0) / 2)
        at.seconds, at.start_up_seconds = at.seconds + start_up, at.start_up_seconds + start_up
        clock_at_zero = self.clock() - at.seconds
        self._pace = Pace(at.step, self.clock())
        saved_at, signal = at.seconds, 0
        while not at.ended and not signal:
            epoch = at.step // self.batches.per_epoch
            rate = self._rate()
            result = self.trainer.step(self.batches.at(at.step), at.step, rate)
            at.step += 1

            # Workers must act on one clock and one signal; asking costs time, so not every step.
            if self.devices.cluster.size == 1 or at.step % REPORT_EVERY == 0:
                views = self.devices.share((self.clock() - clock_at_zero, stop.signal))
                at.seconds, signal = views[0][0], max(view[1] for view in views)
            self._pace.note(at.step, self.clock())
            if self._share_done() >= 1:
                at.ended = "finished"
            validates = at.step % options.val_every == 0 or bool(at.ended)
            if validates or at.step % REPORT_EVERY == 0:
                self._report(result, epoch, rate, validates)
            if self.devices.cluster.size == 1:
                signal = stop.signal  # a callback may just have asked
            overdue = at.seconds - saved_at >= 60 * options.save_minutes
            if at.ended or signal or overdue or at.step % options.save_every == 0:
                self._require_finite(result)
                self.save()
                saved_at = at.seconds
        return self._finish(signal)

    def save(self) -> None:
        model, tensors = self.snapshots.take(self.at.step), self.trainer.tensors()
        self.announce(Saved(self.at.step, self.saver.checkpoint(model, tensors, self.at)))

    def validate(self) -> SavedModel:
        """Measure the weights as they are, and keep them if they are the best so far."""
        at, loss = self.at, None
        if len(self.plan.splits.val) > 1:
            loss = self.devices.share(mean_loss(self.trainer, self.plan.splits.val))[0]
            if not math.isfinite(loss):
                raise self._diverged()
            improved = at.best_val_loss is None or loss < at.best_val_loss
            at.val_loss, at.best_val_loss = loss, loss if improved else at.best_val_loss
            at.validations_since_best = 0 if improved else at.validations_since_best + 1
            if at.validations_since_best == self.options.patience:
                at.ended = at.ended or "patience"
        model = self.snapshots.take(at.step, loss)
        self.saver.keep_if_best(model, anyway=loss is not None and self._replaces_noise())
        return model

    def _replaces_noise(self) -> bool:
        """With little text and many characters, validation can be at its best before the network
        has learnt anything. Such a model gives way to any that has learnt the training text."""
        best, train = self.saver.best, self.plan.splits.train
        if not best or (best.val_loss or 0) < LEARNT_BELOW * self._unigram_loss:
            return False
        train_loss = first_losses(self.trainer, train)[1].mean() / train.chars_per_token
        vocab_size = self.plan.template.architecture.vocab_size
        return bool(train_loss < LEARNT_BELOW * unigram_loss(train, train, vocab_size))

    @cached_property
    def _unigram_loss(self) -> float:
        train, val, _ = self.plan.splits
        return unigram_loss(train, val, self.plan.template.architecture.vocab_size)

    def _report(self, result: StepResult, epoch: int, rate: float, validates: bool) -> None:
        """The only place, saves aside, where the host waits for a value from the device."""
        at = self.at
        at.train_loss = float(result.loss) / self._chars_per_token
        if validates or not math.isfinite(at.train_loss):
            self._require_finite(result)
        validated = self.validate() if validates else None
        pace, (seconds_left, total_steps) = self._pace.recent(), self._outlook()
        batch_tokens = self.options.batch_size * self.options.seq_length
        self.announce(
            Stepped(
                step=at.step,
                total_steps=total_steps,
                epoch=epoch,
                train_loss=at.train_loss,
                val_loss=validated.val_loss if validated else None,
                learning_rate=rate,
                gradient_norm=float(result.gradient_norm),
                chars_per_second=batch_tokens * self._chars_per_token / pace,
                seconds=at.seconds,
                seconds_left=seconds_left,
                seconds_per_step=pace,
                validates=validates,
            )
        )
        if validated and self.devices.cluster.is_chief:
            texts = self.snapshots.sample(validated, seed=at.step, chars=200)
            self.announce(Sampled(at.step, shown(validated, texts), validated.val_loss))

    def _finish(self, signal: int) -> Stopped:
        at, best, test_loss = self.at, self.best, None
        if at.ended and len(self.plan.splits.test) > 1:
            self.trainer.set_weights(best.weights)
            test_loss = mean_loss(self.trainer, self.plan.splits.test)
        texts = self.snapshots.sample(best, self.options.seed or 0, 400) if at.ended else []
        return Stopped(
            reason=at.ended or ("callback" if signal == ASKED else "signal"),
            step=at.step,
            seconds=at.seconds,
            best_step=best.step,
            best_val_loss=best.val_loss,
            train_loss=at.train_loss,
            val_loss=at.val_loss,
            test_loss=test_loss,
            sample=shown(best, texts),
            quoted=self.snapshots.text.quoted(texts) if texts else None,
            unigram_loss=self._unigram_loss if len(self.plan.splits.val) > 1 else None,
            val_losses={
                row["step"]: row["val_loss"]
                for row in self.saver.folder.metrics.read()
                if "val_loss" in row
            },
            signal=0 if signal == ASKED else signal,
        )

    def _rate(self) -> float:
        at, epoch = self.at, self.at.step // self.batches.per_epoch
        rate = schedule.learning_rate(self.options, at.step, epoch, self._share_done())
        if at.lengthened_at:
            return schedule.eased(self.options, rate, at.step, at.lengthened_at)
        return rate

    def _share_done(self) -> float:
        if self.options.minutes:
            start_up = self.at.start_up_seconds
            return (self.at.seconds - start_up) / (60 * self.options.minutes - start_up)
        return self.at.step / self.planned_steps

    def _outlook(self) -> tuple[float, int]:
        """Seconds left, and steps in all."""
        at, pace = self.at, self._pace.overall()
        if not self.options.minutes:
            return (self.planned_steps - at.step) * pace, self.planned_steps
        left = max(60 * self.options.minutes - at.seconds, 0)
        return left, at.step + math.ceil(left / pace)

    def _require_finite(self, result: StepResult) -> None:
        """Weights can be finite and yet so large that the logits overflow."""
        losses = first_losses(self.trainer, self.plan.splits.train)[1]
        figures = [np.array(float(result.loss)), losses, *self.trainer.weights().values()]
        if not all(np.isfinite(each).all() for each in figures):
            raise self._diverged()

    def _diverged(self) -> CharRNNError:
        return DivergedError(
            f"The loss is not finite (NaN or infinite) at step {self.at.step}, so training "
            f"stopped; what was saved before stands. Lower --learning_rate from "
            f"{self.options.learning_rate:g}."
        )
