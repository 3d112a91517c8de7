"""The default hyperparameters, and the learning rate schedule.

They follow from the size of the text, the starting weights and the hardware.
docs/defaults.md has the reasons.
"""

import math
from typing import NamedTuple

from charrnn.architecture import Architecture
from charrnn.cells import Cell
from charrnn.data.corpus import Splits
from charrnn.model_card import FineTuningRecipe
from charrnn.options import RUN_LENGTHS, RunConfig, TrainOptions
from charrnn.options.base import Setting

WARMUP_STEPS = 30
OUT_OF_DOMAIN = 1.4  # Random weights have never won a trial below this domain gap.
_HELD_FRACTION = 0.3  # The linear schedule starts to decay after this fraction of the run.
_MIN_FINE_TUNING_STEPS = 30
_MIN_PROSE_TOKENS, _MAX_PROSE_VOCAB = 15_000, 500
_LARGE_VOCAB = 1500
_WIDTHS = (64, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024, 1536, 2048)


class Hardware(NamedTuple):
    replicas: int = 1
    on_gpu: bool = False
    threads: int = 1
    flops: float | None = None  # This is the compute budget that --minutes gives.


class Facts(NamedTuple):
    """All that the defaults depend on, besides the other options."""

    tokens: int  # in the training text
    vocab_size: int
    cell: Cell
    hardware: Hardware = Hardware()
    has_start: bool = False  # The run starts from trained weights.
    recipe: FineTuningRecipe | None = None  # These weights come from a pretrained model.
    domain_gap: float | None = None
    has_records: bool = False
    has_validation: bool = True

    @property
    def is_prose(self) -> bool:
        """Otherwise there is a form to learn, or so little of each thing that it is memorised."""
        is_large = self.tokens >= _MIN_PROSE_TOKENS and self.vocab_size <= _MAX_PROSE_VOCAB
        return is_large and not self.has_records

    @property
    def is_unfamiliar(self) -> bool:
        return (self.domain_gap or 0) >= OUT_OF_DOMAIN

    @property
    def fine_tuning_epochs(self) -> int:
        return 2 if self.is_prose and (self.domain_gap or 0) < OUT_OF_DOMAIN / 2 else 3

    @property
    def has_costly_updates(self) -> bool:
        """A large vocabulary's weights take as long to update as a small batch takes to compute."""
        return self.vocab_size >= _LARGE_VOCAB and self.tokens >= _MIN_PROSE_TOKENS


def facts_of(splits: Splits, vocab_size: int, cell: Cell) -> Facts:
    has_records, has_validation = splits.train.records is not None, len(splits.val) > 1
    facts = Facts(len(splits.train), vocab_size, cell)
    return facts._replace(has_records=has_records, has_validation=has_validation)


def derive_defaults(options: TrainOptions, facts: Facts) -> RunConfig:
    """Fill in the options that are None. Each rule sees the values of the rules before it."""
    config = options.as_class(
        RunConfig,
        keeps_checkpoints=options.save_every is not None,
        domain_gap=facts.domain_gap,
        recipe=facts.recipe,
    )

    def derive(**values: Setting) -> RunConfig:
        return config.replace(**{k: v for k, v in values.items() if getattr(options, k) is None})

    max_rows, max_length = (30, 100 if facts.is_prose else 50) if facts.recipe else (50, 50)
    min_rows = options.batch_size or 4
    config = derive(seq_length=_clamp(facts.tokens // (2 * min_rows), 1, max_length))
    config = derive(
        batch_size=_batch_size(facts.tokens // config.seq_length, max_rows, facts),
        rnn_size=default_width(facts.tokens, facts.hardware.flops),
    )
    batch_tokens = config.batch_size * config.seq_length
    if not any(options.pick(RUN_LENGTHS).values()):
        config = derive(max_steps=_max_steps(batch_tokens, facts))

    network = architecture_of(config, facts.cell, facts.vocab_size)
    if facts.hardware.flops:
        steps = int(facts.hardware.flops / network.flops_per_token / batch_tokens)
    else:
        steps = config.max_steps or (config.num_epochs or 0) * (facts.tokens // batch_tokens)
    epochs = steps * batch_tokens / facts.tokens
    validations, max_interval = (4, 500) if facts.recipe else (10, 1000)
    config = derive(
        val_every=_clamp(math.ceil(steps / (10 * validations)) * 10, 10, max_interval),
        learning_rate=float(f"{_learning_rate(config, steps, epochs, facts):.2g}"),
        weight_decay=0.0 if config.optimizer == "adam" else config.weight_decay,
        muon_interval=16 if facts.recipe else 1,  # From scratch, a stale matrix costs loss.
    )
    if options.output_keep_prob is None and options.input_keep_prob is None:
        config = derive(dropout=round(_dropout(epochs, network.parameters, facts), 2))
    # Dropping a pretrained model's recurrent weights only harms it.
    drops_weights = facts.cell.reads("r") and not facts.recipe
    return derive(weight_dropout=config.dropout if drops_weights else 0.0)


def _learning_rate(options: RunConfig, steps: int, epochs: float, facts: Facts) -> float:
    """Return the peak learning rate, which `scheduled_rate` scales at each step."""
    if facts.recipe:
        # These rates overshoot on purpose. The blend then measures how far to go back.
        has_rare_tokens = facts.has_records and facts.vocab_size > _MAX_PROSE_VOCAB
        if facts.is_prose:
            rate = (
                0.005 if facts.is_unfamiliar else 0.003 if facts.fine_tuning_epochs == 2 else 0.0025
            )
        elif facts.is_unfamiliar or has_rare_tokens:
            rate = 0.01
        else:
            rate = 0.0065 if facts.has_costly_updates else 0.005
        if not facts.has_validation:
            rate *= 0.4 if facts.is_prose or facts.has_records else 0.15
        excess = min(epochs / facts.fine_tuning_epochs, steps / _MIN_FINE_TUNING_STEPS)
        return rate / max(excess * 0.75, 1) ** 0.5
    rate = 0.02 if options.optimizer == "muon" else 0.01
    rate *= min(128 / options.rnn_size, 1) ** 0.5
    if options.schedule != "linear":  # The other schedules neither warm up nor decay to zero.
        rate *= 0.2
    elif facts.has_start:
        rate *= 0.3
    if facts.cell.gates == 1:  # A cell without gates diverges sooner.
        rate *= 0.3
    return rate


def _max_steps(batch_tokens: int, facts: Facts) -> int:
    """From scratch this is 20 epochs of a small text, or a few minutes of a laptop's time."""
    budget = _clamp(2 * facts.tokens, 3_750_000, 10_000_000)
    if facts.recipe:
        steps = min(facts.fine_tuning_epochs * facts.tokens, budget / 5) / batch_tokens
        least = min(_MIN_FINE_TUNING_STEPS, 10 * facts.tokens / batch_tokens)  # ten epochs at most
        return max(round(max(steps, least) / 10), 1) * 10
    tokens = min(20 * facts.tokens / _epoch_weight(facts), budget) / (2 if facts.has_start else 1)
    return math.ceil(tokens / batch_tokens / 50) * 50


def _dropout(epochs: float, parameters: int, facts: Facts) -> float:
    """A few epochs need none. It then grows with the epochs and with the capacity to memorise."""
    if facts.recipe:
        by_size = 0.0 if facts.is_prose else 0.3 * (10_000 / facts.tokens) ** 0.4
        rate = min(max(0.05 * (epochs - 2.5), by_size), 0.3)
        return rate if rate >= 0.04 else 0.0  # Less would cost time, and change nothing.
    repeats = math.log(max(_epoch_weight(facts) * epochs / 4, 1))
    return min(0.08 * repeats * (parameters / facts.tokens) ** 0.3, 0.5)


def _epoch_weight(facts: Facts) -> float:
    """With thousands of tokens most bigrams occur only once, so the text is memorised sooner."""
    return max(facts.vocab_size / 100, 1) ** 0.4


def _batch_size(sequences: int, max_rows: int, facts: Facts) -> int:
    """A small text gets small batches, so that an epoch has about 40 steps. With a time budget, the
    batch grows to keep a GPU or many threads busy."""
    hardware, replicas = facts.hardware, facts.hardware.replicas
    min_rows = 20 if facts.recipe and facts.has_costly_updates else 10
    if hardware.flops:
        max_rows = (
            200 if hardware.on_gpu else _clamp(10 * hardware.threads // replicas, max_rows, 200)
        )
    rows = _clamp(sequences // 400 * 10, min(sequences // 2, min_rows), max_rows * replicas)
    return max(rows // replicas, 1) * replicas


def default_width(tokens: int, flops: float | None) -> int:
    if not flops:
        return 128 if tokens < 3_000_000 else 192
    by_budget = 128 * (flops / 6e12) ** 0.3
    by_text = 128 * (tokens / 30_000) ** 0.35
    wanted = min(by_budget, max(by_text, 128))
    return min(_WIDTHS, key=lambda width: abs(math.log(width / wanted)))


def architecture_of(options: RunConfig, cell: Cell, vocab_size: int) -> Architecture:
    sizes = options.rnn_size, options.num_layers, vocab_size
    return Architecture(cell, *sizes, options.skip_connections)


def scheduled_rate(options: RunConfig, step: int, epoch: int, progress: float) -> float:
    """The learning rate after `step` steps. `progress` goes from 0 to 1, by steps or by time."""
    if options.schedule == "constant":
        return options.learning_rate
    if options.schedule == "exponential":
        return options.learning_rate * options.decay_rate**epoch
    warmup = max((step + 1) / WARMUP_STEPS, progress * 10)  # A short run warms up faster.
    decay = max(1 - progress, 0) / (1 - _HELD_FRACTION)
    return options.learning_rate * min(warmup, 1, decay)


def _clamp(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)
