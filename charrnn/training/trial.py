"""Trying several starts on a text that is unlike what the pretrained models have read.

Each start is trained as its real run would be, but writes nothing. No formula predicts the result:
pretrained weights win on code and lose on folk tunes of the same size.
"""

import math
from typing import TYPE_CHECKING

from charrnn.data.corpus import RecordStream, Splits, Stream
from charrnn.data.loader import count_batches
from charrnn.training.defaults import Hardware, scheduled_rate
from charrnn.training.fine_tuning import transfer_weights
from charrnn.training.inputs import RunInputs

if TYPE_CHECKING:
    from charrnn.backends.base import BaseDevices

_MIN_SCORED_TOKENS, _MAX_SCORED_FRACTION = 2500, 0.15
_MAX_FLOPS = 7e12  # This allows the whole default run on 100,000 characters.
_TIME_BUDGET_FRACTION = 0.1
_MAX_COPIED_TOKENS = 10_000_000  # No trial reads more than this.
MIN_TOKENS = 500  # With less text, the losses are only noise.


def trial_splits(splits: Splits) -> Splits:
    """A few hundred characters of validation can't tell two starts apart, so the end of the
    training text is scored instead."""
    train = splits.train
    wanted = int(min(_MIN_SCORED_TOKENS, _MAX_SCORED_FRACTION * len(train)))
    if len(splits.val) >= wanted:
        return splits
    if isinstance(train, RecordStream) and train.records >= 10:
        count = math.ceil(train.records * wanted / len(train))
        return splits._replace(
            train=train.select(slice(-count)), val=train.select(slice(-count, None))
        )
    head = train[: min(len(train) - wanted, _MAX_COPIED_TOKENS)]
    return splits._replace(train=Stream(head), val=Stream(train[-wanted:]))


def trial_losses(
    starts: list[RunInputs], devices: "BaseDevices", hardware: Hardware
) -> list[float]:
    """If the runs would take long, all of them are shortened by the same factor."""
    flops = max(_steps(start) * _flops_per_step(start) for start in starts)
    budget = min(_MAX_FLOPS, _TIME_BUDGET_FRACTION * (hardware.flops or math.inf))
    fraction = min(budget / flops, 1)
    return [_train(start, math.ceil(fraction * _steps(start)), devices) for start in starts]


def _steps(inputs: RunInputs) -> int:
    config = inputs.config
    return config.max_steps or (config.num_epochs or 1) * count_batches(
        len(inputs.splits.train), config
    )


def _flops_per_step(inputs: RunInputs) -> int:
    return inputs.architecture.flops_per_token * inputs.config.batch_size * inputs.config.seq_length


def _train(inputs: RunInputs, steps: int, devices: "BaseDevices") -> float:
    """Return the best validation loss, since that is the model that a run keeps."""
    from charrnn.backends.devices import Trainer
    from charrnn.training.blending import blend
    from charrnn.training.evaluation import validation_loss

    config, losses = inputs.config, [math.inf]
    loader = inputs.TextLoader(inputs.text, config.batch_size, config.seq_length)
    trainer = Trainer(
        config, devices.build_model(inputs.Model, inputs.architecture, config), devices
    )
    if inputs.start:
        trainer.set_weights(
            transfer_weights(inputs.start, trainer.weights(), inputs.tokenizer, warns=False)
        )
    first_weights = trainer.weights()
    for step in range(steps):
        loader.seek(step)
        keep_state = loader.state_mask()
        rate = scheduled_rate(config, step, step // loader.num_batches, step / steps)
        trainer.step(*loader.next_batch(), keep_state, step, rate)
        if step + 1 in (steps // 2, steps * 3 // 4, steps):
            losses.append(validation_loss(trainer, inputs.splits.val))
    if config.recipe:
        last_loss = devices.all_gather(losses[-1])[0]
        losses.append(blend(trainer, first_weights, inputs.splits.val, last_loss))
    return devices.all_gather(min(loss for loss in losses if not math.isnan(loss)))[0]
