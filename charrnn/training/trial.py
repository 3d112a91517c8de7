"""Choosing between a pretrained model and random weights.

On a text that is unlike the pretraining text, train.py's loop begins one run from each, and writes
nothing. The real run then continues the better one. No formula predicts the result: pretrained
weights win on code and lose on folk tunes of the same size.
"""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence

from charrnn.data.corpus import RecordStream, Splits, Stream
from charrnn.data.loader import count_batches
from charrnn.options import TrainOptions
from charrnn.training.defaults import OUT_OF_DOMAIN, Hardware, default_width
from charrnn.training.inputs import Environment, HeadStart, RunInputs
from charrnn.training.pretrained import Start

log = logging.getLogger(__name__)

_MIN_SCORED_TOKENS, _MAX_SCORED_FRACTION = 2500, 0.15
_MAX_FLOPS = 1.2e13  # for each start. No run of the default length needs more.
_TIME_BUDGET_FRACTION = 0.1
_MARKS = 0.2, 0.3  # The trial validates after these fractions of the run.
# Pretrained weights often trail at first. A run goes on to gain about this many times what it
# gained between the two marks.
_FUTURE_GAIN = 1.5
_MAX_COPIED_TOKENS = 10_000_000  # No trial reads more than this.
_MIN_TOKENS = 500  # With less text, the losses are only noise.


def suits(start: Start, environment: Environment, text: Stream, hardware: Hardware) -> bool:
    """It doesn't if --minutes allows a wider network, or if an edited one is mostly new."""
    weights, architecture = start.model.weights, start.model.architecture
    if hardware.flops and default_width(len(text), hardware.flops) > architecture.rnn_size:
        return False
    if environment.network.is_edited and environment.start_devices:
        from charrnn.network.user_code import weight_shapes

        shapes = weight_shapes(environment.network, architecture)
        fitting = [name for name in weights if shapes.get(name) == weights[name].shape]
        if 2 * sum(weights[name].size for name in fitting) < sum(map(math.prod, shapes.values())):
            return False
    return True


def is_needed(start: Start, options: TrainOptions, splits: Splits) -> bool:
    batch_tokens = (options.batch_size or 1) * (options.seq_length or 1)
    is_large_enough = len(splits.train) >= max(_MIN_TOKENS, 4 * batch_tokens)
    return is_large_enough and (start.domain_gap or 0) >= OUT_OF_DOMAIN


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


def choose(
    starts: Sequence[RunInputs],
    hardware: Hardware,
    try_out: Callable[[RunInputs, Sequence[int]], HeadStart],
) -> RunInputs:
    """Return the better run, with its head start. If the trial would take long, all schedules are
    shortened by the same factor, and the real run has to begin afresh."""
    log.info("This text is unlike the pretraining text, so random weights are tried too.")
    flops = _MARKS[-1] * max(_steps(start) * _flops_per_step(start) for start in starts)
    budget = min(_MAX_FLOPS, _TIME_BUDGET_FRACTION * (hardware.flops or math.inf))
    results, forecasts = [], []
    for start in starts:
        steps = math.ceil(min(budget / flops, 1) * _steps(start))
        marks = [max(round(mark * steps), least) for least, mark in enumerate(_MARKS, 1)]
        config = start.config.replace(max_steps=max(steps, *marks), num_epochs=None)
        short = dataclasses.replace(start, config=config, splits=trial_splits(start.splits))
        result = try_out(short, marks)
        forecasts.append(forecast(*result.losses))
        continues = result.step < steps == _steps(start) and forecasts[-1] < math.inf
        results.append(dataclasses.replace(start, head_start=result if continues else None))
    name = starts[0].config.init_from
    log.info(
        "The expected loss is %.3f from %s, and %.3f from random weights.",
        forecasts[0],
        name,
        forecasts[1],
    )
    return results[forecasts.index(min(forecasts))]


def forecast(earlier: float, later: float) -> float:
    """Estimate a run's best loss. In the first few steps, a loss can fall by more than is left."""
    if not math.isfinite(earlier + later):
        return math.inf
    return earlier if later >= earlier else later * (later / earlier) ** _FUTURE_GAIN


def _steps(inputs: RunInputs) -> int:
    config = inputs.config
    return config.max_steps or (config.num_epochs or 1) * count_batches(
        len(inputs.splits.train), config
    )


def _flops_per_step(inputs: RunInputs) -> int:
    return inputs.architecture.flops_per_token * inputs.config.batch_size * inputs.config.seq_length
