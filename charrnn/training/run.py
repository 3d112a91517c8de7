"""A run in progress: its step and learning rate, and how it validates, reports and checkpoints."""

import dataclasses
import math
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from charrnn.arrays import Ints, Weights
from charrnn.backends.base import BaseTrainer, StepResult
from charrnn.data.corpus import preview
from charrnn.data.loader import Loader
from charrnn.errors import CharRNNError
from charrnn.events import LEARNT_BELOW, Callback, Sampled, Saved, Size, Started, Stepped, Stopped
from charrnn.export.html import write_report
from charrnn.options import RUN_LENGTHS, RunConfig
from charrnn.store import checkpoints
from charrnn.store.checkpoints import TrainState
from charrnn.store.model_file import SavedModel
from charrnn.training.checks import small_data_warning
from charrnn.training.defaults import WARMUP_STEPS, scheduled_rate
from charrnn.training.evaluation import Evaluator
from charrnn.training.fine_tuning import transfer_weights
from charrnn.training.inputs import RunInputs
from charrnn.training.logs import RunWriter
from charrnn.training.previews import format_preview
from charrnn.training.signals import StopRequest

REPORT_EVERY = 10  # Reading the loss makes the host wait for the device, so not every step does.
_PATIENCE, _OVERFITTED = 3, 1.02  # validations, and the loss over the best one


class DivergedError(CharRNNError):
    pass


class TrainingRun:
    """In a cluster every worker has one, and only the chief's writes to the folder."""

    stopped: Stopped  # This is the last event. It exists once the run is over.

    def __init__(
        self,
        config: RunConfig,
        inputs: RunInputs,
        loader: Loader,
        trainer: BaseTrainer,
        emit: Callback,
        stop: StopRequest,
    ) -> None:
        self._config, self._inputs, self._loader, self._trainer = config, inputs, loader, trainer
        self._emit, self._stop, self._devices = emit, stop, trainer.devices
        self._writer = RunWriter(inputs, writes=trainer.devices.cluster.is_chief)
        self._state = (
            checkpoints.state_of(inputs.checkpoint.extras) if inputs.checkpoint else TrainState()
        )
        self._has_validation, self._signal = len(inputs.splits.val) > 1, 0
        self._validated: SavedModel | None = None  # This is the current step's snapshot.
        self._result = StepResult(0.0, 0.0)
        if inputs.start:
            trainer.set_weights(transfer_weights(inputs.start, trainer.weights(), inputs.tokenizer))
        self._pretrained: Weights = {}  # The last validation blends these in.
        if inputs.checkpoint:
            self._pretrained = checkpoints.pretrained_of(inputs.checkpoint.extras)
        is_new = not inputs.checkpoint or inputs.checkpoint.is_extended
        if is_new and config.recipe and self._has_validation and not self._pretrained:
            self._pretrained = trainer.weights()
            if inputs.checkpoint and (original := inputs.checkpoint.pretrained):
                fresh = self._pretrained
                self._pretrained = transfer_weights(original, fresh, inputs.tokenizer, warns=False)
        self._evaluator = Evaluator(inputs, trainer, self._writer.record.id)
        self._evaluator.check_network()

    @property
    def step(self) -> int:
        """The number of steps that are done."""
        return self._state.step

    @property
    def is_over(self) -> bool:
        return bool(self._state.ended or self._signal)

    @property
    def validation_is_due(self) -> bool:
        return self.step % self._config.val_every == 0 or bool(self._state.ended)

    @property
    def report_is_due(self) -> bool:
        return self.validation_is_due or self.step % REPORT_EVERY == 0

    @property
    def checkpoint_is_due(self) -> bool:
        is_overdue = self._state.seconds - self._saved_at >= 60 * self._config.save_minutes
        return self.is_over or is_overdue or self.step % self._config.save_every == 0

    @property
    def best(self) -> SavedModel:
        return self._writer.best or self._evaluator.snapshot(self.step)

    def learning_rate(self) -> float:
        """The peak rate is the configuration's, and defaults.py has the schedule."""
        epoch = self.step // self._loader.num_batches
        rate = scheduled_rate(self._config, self.step, epoch, self._progress())
        if self._state.lengthened_at:  # An extended run warms up again from the rate that it had.
            step, old_rate = self._state.lengthened_at
            increase = self._config.learning_rate * (self.step + 1 - step) / WARMUP_STEPS
            return min(rate, old_rate + increase)
        return rate

    def end_step(self, result: StepResult, x: Ints, y: Ints, learning_rate: float) -> None:
        state = self._state
        state.step, state.batch_checksum = state.step + 1, _checksum(x, y)
        self._result, self._rate, self._validated = result, learning_rate, None
        # Workers must act on one clock and one signal. Gathering those costs time.
        if self._devices.cluster.size == 1 or state.step % REPORT_EVERY == 0:
            views = self._devices.all_gather(
                (time.monotonic() - self._clock_zero, self._stop.signal)
            )
            state.seconds, self._signal = views[0][0], max(view[1] for view in views)
        self._timer.tick(state.step)
        if self._progress() >= 1:
            state.ended = "finished"

    def validate(self) -> None:
        """Score the current weights, and keep them if they are the best so far."""
        state, loss = self._state, None
        if state.step:
            self._require_finite()
        if self._has_validation:
            loss = self._evaluator.validation_loss()
            if not math.isfinite(loss):
                raise self._diverged()
            improved = state.best_val_loss is None or loss < state.best_val_loss
            state.val_loss, state.best_val_loss = loss, loss if improved else state.best_val_loss
            state.validations_since_best = 0 if improved else state.validations_since_best + 1
            if state.validations_since_best == self._config.patience or self._is_past_its_best():
                state.ended = state.ended or "patience"
        self._validated = self._evaluator.snapshot(state.step, loss)
        if self._writer.keep_if_best(self._validated, anyway=self._best_has_learnt_nothing()):
            state.best_is_blend = False
        if state.ended and self._pretrained and loss is not None:
            self._try_blends(loss)

    def report(self) -> None:
        """Emit the step's metrics, and after a validation also a sample."""
        state, config, validated = self._state, self._config, self._validated
        chars_per_token = self._inputs.splits.train.chars_per_token
        state.train_loss = float(self._result.loss) / chars_per_token
        if not math.isfinite(state.train_loss):
            raise self._diverged()
        batch_chars = config.batch_size * config.seq_length * chars_per_token
        step_time, (seconds_left, total_steps) = self._timer.recent(), self._eta()
        self._emit(
            Stepped(
                step=state.step,
                total_steps=total_steps,
                epoch=(state.step - 1) // self._loader.num_batches,
                train_loss=state.train_loss,
                val_loss=validated.val_loss if validated else None,
                learning_rate=self._rate,
                gradient_norm=float(self._result.gradient_norm),
                chars_per_second=batch_chars / step_time,
                seconds=state.seconds,
                seconds_left=seconds_left,
                seconds_per_step=step_time,
                validates=validated is not None,
            )
        )
        if validated and self._devices.cluster.is_chief:
            samples = self._evaluator.sample(validated, seed=state.step, chars=200)
            self._emit(Sampled(state.step, format_preview(validated, samples), validated.val_loss))
        if self._devices.cluster.size == 1:
            self._signal = self._stop.signal  # A callback may just have asked for a stop.

    def save_checkpoint(self) -> None:
        self._require_finite()
        self._save()

    @contextmanager
    def running(self, start_up: Callable[[], float]) -> Iterator[None]:
        """Make the folder resumable, and at the end mark how the run stopped.
        `start_up` gives the seconds since the command started."""
        self._begin()
        try:
            self._emit(self._started())
            self._start_clock(start_up())
            first_step = self.step
            yield
            if not self.is_over:  # The user's train.py has left its loop early.
                self._signal = self._stop.BY_CALLBACK
                if self.step > first_step:
                    self.save_checkpoint()
            self.stopped = self._finish()
        except BaseException as error:
            with suppress(CharRNNError):  # A full disk must not hide the first error.
                self._writer.mark("stopped", diverged=isinstance(error, DivergedError))
            raise
        self._writer.record.test_loss = self.stopped.test_loss
        self._writer.mark("stopped")  # It counts as finished only once it has its report.
        if self._devices.cluster.is_chief:
            self._writer.keep_texts()  # This links the index for copies, which is built later.
            text, recites = self._evaluator.text, bool(self.stopped.recited)
            write_report(self._writer.folder, self.best, text, recites=recites)
        if self._state.ended:
            self._writer.mark("finished")

    def _try_blends(self, loss: float) -> None:
        """A blend can become the best model, but the checkpoint keeps the trained weights."""
        trainer, trained = self._trainer, self._trainer.weights()
        blended_loss = self._evaluator.blend(self._pretrained, loss)
        if blended_loss < loss:
            blended = self._evaluator.snapshot(self.step, blended_loss)
            self._state.best_is_blend |= self._writer.keep_if_best(blended)
            trainer.set_weights(trained)
        self._pretrained = {}

    def _begin(self) -> None:
        checkpoint, start = self._inputs.checkpoint, self._inputs.start
        if not checkpoint:
            self._writer.start_afresh()
            if start:  # Trained weights stay the model until better ones are found.
                self.validate()
            if head_start := self._inputs.head_start:
                self._trainer.set_weights(head_start.weights)
                self._trainer.restore(head_start.tensors)
                self._state.step = head_start.step
                self.validate()
            self._save()
            return
        self._check_loader()
        fresh = {} if self._state.has_optimizer else self._trainer.tensors()
        self._trainer.restore(fresh | checkpoint.extras.tensors)
        self._writer.load_best()
        self._writer.keep_texts()
        if not (start and checkpoint.is_extended):
            self._writer.mark("running")
            return
        state, extended = self._state, self._config
        self._config = extended.replace(
            **{name: start.settings[name] for name in [*RUN_LENGTHS, "learning_rate"]}
        )
        state.lengthened_at, self._config = (state.step, self.learning_rate()), extended
        state.ended, state.validations_since_best = None, 0
        self._save()

    def _check_loader(self) -> None:
        if self._state.batch_checksum is None:
            return
        self._loader.seek(self.step - 1)
        if _checksum(*self._loader.next_batch()) != self._state.batch_checksum:
            raise CharRNNError(
                f"TextLoader no longer gives the batch that it gave at step {self.step:,}, so the "
                "run can't resume.\nIts batches must depend only on the seed and the step. Undo "
                "any edit to utils.py, or use --init_from in place of --resume."
            )

    def _start_clock(self, start_up: float) -> None:
        state, minutes = self._state, self._config.minutes
        if minutes:  # The start-up counts, but a slow one must leave some time for training.
            start_up = min(start_up, max(60 * minutes - state.seconds, 0) / 2)
        state.seconds += start_up
        state.start_up_seconds += start_up
        self._clock_zero, self._saved_at = time.monotonic() - state.seconds, state.seconds
        self._timer = StepTimer(state.step)

    def _save(self) -> None:
        model = self._validated or self._evaluator.snapshot(self.step)
        model, tensors = dataclasses.replace(model, val_loss=None), self._trainer.tensors()
        # A new optimizer is as good before the first step, and after the rate has decayed to zero.
        has_decayed = self._state.ended == "finished" and self._config.schedule == "linear"
        self._state.has_optimizer = bool(self.step) and not has_decayed
        if not self._state.has_optimizer:
            tensors = {name: t for name, t in tensors.items() if not name.startswith("optimizer.")}
        tensors |= {checkpoints.PRETRAINED + name: w for name, w in self._pretrained.items()}
        self._emit(Saved(self.step, self._writer.checkpoint(model, tensors, self._state)))
        self._saved_at = self._state.seconds

    def _is_past_its_best(self) -> bool:
        """A run of a given length goes on, and so does one that overshoots for the blend's sake."""
        state, config = self._state, self._config
        is_free = not (config.recipe or config.patience or self._inputs.chosen & {*RUN_LENGTHS})
        if not (is_free and state.val_loss and state.best_val_loss):
            return False
        has_risen = state.val_loss > _OVERFITTED * state.best_val_loss
        is_overdue = state.validations_since_best >= _PATIENCE
        return has_risen and is_overdue and bool(self._best_beats_unigrams())

    def _best_beats_unigrams(self) -> bool | None:
        """This is None if the best model has no validation loss."""
        best = self._writer.best
        if not (best and best.val_loss):
            return None
        return best.val_loss < LEARNT_BELOW * self._evaluator.unigram_loss(self._inputs.splits.val)

    def _best_has_learnt_nothing(self) -> bool:
        """With little text and a large vocabulary, validation can be at its best before the network
        has learnt anything. Such a model gives way to any that has learnt the training text."""
        if self._best_beats_unigrams() is not False:
            return False
        evaluator, train = self._evaluator, self._inputs.splits.train
        train_loss = evaluator.first_losses().mean() / train.chars_per_token
        return bool(train_loss < LEARNT_BELOW * evaluator.unigram_loss(train))

    def _started(self) -> Started:
        inputs, (train, val, test) = self._inputs, self._inputs.splits
        sizes = [Size(part.chars, part.records) for part in inputs.splits]
        return Started(
            options=self._config,
            train=sizes[0],
            val=sizes[1] if self._has_validation else None,
            test=sizes[2] if len(test) > 1 else None,
            vocab_size=len(inputs.tokenizer),
            chars_per_token=(val if self._has_validation else train).chars_per_token,
            labels=inputs.tokenizer.labels,
            preview=preview(inputs.corpus),
            parameters=self._trainer.parameters,
            start=inputs.origin,
            shortfall=small_data_warning(inputs),
            network_file=inputs.network.path if inputs.network else None,
            changed_network=inputs.edited_network.path if inputs.edited_network else None,
            loader_file=inputs.loader.path,
            changed_loader=type(self._loader).__name__ if inputs.loader.is_edited else None,
            device=self._devices.description,
            kernel=self._devices.kernel,
            steps_per_epoch=self._loader.num_batches,
            total_steps=self._planned_steps,
            step=self.step,
            name=self._writer.record.name or self._writer.record.started,
        )

    def _finish(self) -> Stopped:
        state, best, evaluator = self._state, self.best, self._evaluator
        (_, val, test), test_loss = self._inputs.splits, None
        if state.ended and len(test) > 1:
            self._trainer.set_weights(best.weights)
            test_loss = evaluator.validation_loss(test)
        samples = evaluator.final_sample(best) if state.ended else []
        by_callback = self._signal == self._stop.BY_CALLBACK
        metrics = self._writer.folder.metrics.read()
        return Stopped(
            reason=state.ended or ("callback" if by_callback else "signal"),
            step=state.step,
            seconds=state.seconds,
            best_step=best.step,
            best_val_loss=best.val_loss,
            train_loss=state.train_loss,
            val_loss=state.val_loss,
            test_loss=test_loss,
            sample=format_preview(best, samples),
            quoted=evaluator.text.quoted(samples) if samples else None,
            unigram_loss=evaluator.unigram_loss(val) if self._has_validation else None,
            val_losses={row["step"]: row["val_loss"] for row in metrics if "val_loss" in row},
            recited=() if self._writer.record.is_public else tuple(evaluator.recitals(best)),
            is_blend=state.best_is_blend,
            unlearnt_labels=tuple(evaluator.unlearnt_labels(best)) if state.ended else (),
            signal=0 if by_callback else self._signal,
        )

    @property
    def _planned_steps(self) -> int:
        """This is 0 for a run with a time budget."""
        return self._config.max_steps or (self._config.num_epochs or 0) * self._loader.num_batches

    def _progress(self) -> float:
        state, minutes = self._state, self._config.minutes
        if minutes:
            return (state.seconds - state.start_up_seconds) / (
                60 * minutes - state.start_up_seconds
            )
        return state.step / self._planned_steps

    def _eta(self) -> tuple[float, int]:
        """The seconds that are left, and the total number of steps."""
        step_time = self._timer.overall()
        if not self._config.minutes:
            return (self._planned_steps - self.step) * step_time, self._planned_steps
        left = max(60 * self._config.minutes - self._state.seconds, 0)
        return left, self.step + math.ceil(left / step_time)

    def _require_finite(self) -> None:
        """Weights can be finite and yet so large that the logits overflow."""
        losses = [self._evaluator.first_losses(2), np.array(float(self._result.loss))]
        values = [*losses, *self._trainer.weights().values()]
        if not all(np.isfinite(value).all() for value in values):
            raise self._diverged()

    def _diverged(self) -> DivergedError:
        return DivergedError(
            f"The loss is not finite (NaN or infinite) at step {self.step}, so training stopped; "
            f"what was saved is kept. Lower --learning_rate from {self._config.learning_rate:g}."
        )


def _checksum(x: Ints, y: Ints) -> int:
    return zlib.crc32(np.array([x, y], "<i8").tobytes())


class StepTimer:
    """Measures seconds per step. The first step traces the graph, so it counts only while alone."""

    def __init__(self, step: int) -> None:
        self._start = self._first = self._last_asked = self._now = (step, time.monotonic())

    def tick(self, step: int) -> None:
        if step == self._start[0] + 2:
            self._first = self._last_asked = self._now
        self._now = (step, time.monotonic())

    def overall(self) -> float:
        return self._since(self._first)

    def recent(self) -> float:
        seconds, self._last_asked = self._since(self._last_asked), self._now
        return seconds

    def _since(self, then: tuple[int, float]) -> float:
        return max(self._now[1] - then[1], 1e-6) / (self._now[0] - then[0])
