"""The settings that we choose, from the size of the corpus and the time there is.

Each rule sees what the user gave and what the rules before it chose. docs/training.md has the
reasons for the numbers.
"""

import math
from typing import Any, NamedTuple

from charrnn.architecture import Architecture
from charrnn.config import RUN_LENGTHS, TrainOptions

_WIDTHS = (64, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024, 1536, 2048)


class Budget(NamedTuple):
    """What --minutes buys on this device."""

    flops: float
    on_gpu: bool


def complete(
    known: dict[str, Any], chars: int, vocab_size: int, replicas: int, budget: Budget | None
) -> TrainOptions:
    """Fill in what `known` leaves open, for a training text of `chars` characters."""
    plan = dict(known)
    plan.setdefault("seq_length", _clamp(chars // (2 * plan.get("batch_size", 4)), 1, 50))
    plan.setdefault("batch_size", _batch_size(chars // plan["seq_length"], replicas, budget))
    plan.setdefault("rnn_size", _width(chars, budget))
    sizes = architecture(TrainOptions.of(plan), vocab_size)

    batch_chars = plan["batch_size"] * plan["seq_length"]
    # With thousands of characters most pairs are seen only once, and are memorised sooner.
    wear = max(vocab_size / 100, 1) ** 0.4  # what one epoch counts for
    if not plan.keys() & RUN_LENGTHS:
        to_read = _chars_to_read(chars, wear) / (2 if "init_from" in plan else 1)
        plan["max_steps"] = math.ceil(to_read / batch_chars / 50) * 50
    steps = plan.get("max_steps") or plan.get("num_epochs", 0) * (chars // batch_chars)
    if budget:
        steps = int(budget.flops / flops_per_char(sizes) / batch_chars)

    plan.setdefault("val_every", _clamp(math.ceil(steps / 100) * 10, 10, 1000))
    plan.setdefault("learning_rate", _learning_rate(TrainOptions.of(plan)))
    if not plan.keys() & {"output_keep_prob", "input_keep_prob"}:
        dropout = _dropout(wear * steps * batch_chars / chars, sizes.parameters / chars)
        plan.setdefault("dropout", dropout)
        plan.setdefault("weight_dropout", dropout)
    return TrainOptions.of(plan)


def architecture(plan: TrainOptions, vocab_size: int) -> Architecture:
    return Architecture(
        plan.model, plan.rnn_size, plan.num_layers, vocab_size, plan.skip_connections
    )


def flops_per_char(sizes: Architecture) -> int:
    """A multiply and an add for each weight outside the embedding: once forward, twice back."""
    return 6 * (sizes.parameters - sizes.vocab_size * sizes.rnn_size)


def _batch_size(windows: int, replicas: int, budget: Budget | None) -> int:
    """Small texts get small batches, so that an epoch has some 40 steps."""
    most = 200 if budget and budget.on_gpu else 50
    rows = _clamp(windows // 400 * 10, min(windows // 2, 10), most * replicas)
    return max(rows // replicas, 1) * replicas


def _width(chars: int, budget: Budget | None) -> int:
    if not budget:
        return 128 if chars < 3_000_000 else 192
    for_the_time = 128 * (budget.flops / 6e12) ** 0.3
    for_the_text = 128 * (chars / 30_000) ** 0.35
    wanted = min(for_the_time, max(for_the_text, 128))
    return min(_WIDTHS, key=lambda width: abs(math.log(width / wanted)))


def _chars_to_read(chars: int, wear: float) -> float:
    """Twenty passes over a small text; a minute or a few of a laptop's time for a large one."""
    return min(20 * chars / wear, _clamp(2 * chars, 3_750_000, 10_000_000))


def _learning_rate(plan: TrainOptions) -> float:
    rate = 0.02 if plan.optimizer == "muon" else 0.01
    rate *= min(128 / plan.rnn_size, 1) ** 0.5
    if plan.schedule != "linear":  # with no warm-up, and no fall to zero
        rate *= 0.2
    elif plan.init_from:  # a model that has much to keep
        rate *= 0.3
    if plan.model == "rnn":  # with no gates, it blows up sooner
        rate *= 0.3
    return float(f"{rate:.2g}")


def _dropout(epochs: float, parameters_per_char: float) -> float:
    """None for a few passes. After that, more with each pass and with the room to memorise."""
    rate = 0.08 * math.log(max(epochs / 4, 1)) * parameters_per_char**0.3
    return float(round(min(rate, 0.5), 2))


def _clamp(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)
