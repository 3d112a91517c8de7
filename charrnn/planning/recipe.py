"""The settings that we choose, from the size of the corpus and the time there is.

Each rule sees what the user gave and what the rules before it chose. docs/training.md has the
reasons for the numbers.
"""

import math

from charrnn.architecture import Architecture
from charrnn.cells import Cell
from charrnn.options import RUN_LENGTHS, TrainOptions
from charrnn.planning.plan import Hardware

_WIDTHS = (64, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024, 1536, 2048)


def complete(
    options: TrainOptions, cell: Cell, chars: int, vocab_size: int, hardware: Hardware
) -> TrainOptions:
    """Choose what was not given, for a training text of `chars` characters."""
    options = with_batches(options, chars, hardware)
    options = options.unless_given(rnn_size=width_for(chars, hardware.flops))
    sizes = architecture(options, cell, vocab_size)

    batch_chars = options.batch_size * options.seq_length
    # With thousands of characters most pairs are seen only once, and are memorised sooner.
    epoch_weight = max(vocab_size / 100, 1) ** 0.4
    if options.given.isdisjoint(RUN_LENGTHS):
        to_read = chars_to_read(chars, epoch_weight) / (2 if options.init_from else 1)
        options = options.replace(max_steps=math.ceil(to_read / batch_chars / 50) * 50)
    steps = count_steps(options, sizes, chars, hardware)

    options = options.unless_given(
        val_every=_clamp(math.ceil(steps / 100) * 10, 10, 1000),
        learning_rate=_learning_rate(options, cell),
    )
    dropout = _dropout(epoch_weight * steps * batch_chars / chars, sizes.parameters / chars)
    return with_regularisation(options, cell, dropout)


def with_batches(
    options: TrainOptions, chars: int, hardware: Hardware, most: tuple[int, int] = (50, 50)
) -> TrainOptions:
    """`most` is a large text's batch: its rows, and their length."""
    rows, length = most
    asked = options.batch_size if "batch_size" in options.given else 4
    options = options.unless_given(seq_length=_clamp(chars // (2 * asked), 1, length))
    windows = chars // options.seq_length
    return options.unless_given(batch_size=_batch_size(windows, rows, hardware))


def count_steps(options: TrainOptions, sizes: Architecture, chars: int, hardware: Hardware) -> int:
    batch_chars = options.batch_size * options.seq_length
    if hardware.flops:
        return int(hardware.flops / flops_per_char(sizes) / batch_chars)
    return options.max_steps or (options.num_epochs or 0) * (chars // batch_chars)


def with_regularisation(options: TrainOptions, cell: Cell, dropout: float) -> TrainOptions:
    if options.optimizer == "adam":
        options = options.unless_given(weight_decay=0.0)
    if options.given.isdisjoint({"output_keep_prob", "input_keep_prob"}):
        return options.unless_given(dropout=dropout, weight_dropout=dropout * cell.reads("r"))
    return options


def architecture(options: TrainOptions, cell: Cell, vocab_size: int) -> Architecture:
    sizes = options.rnn_size, options.num_layers, vocab_size
    return Architecture(cell, *sizes, options.skip_connections)


def flops_per_char(sizes: Architecture) -> int:
    """A multiply and an add for each weight outside the embedding: once forward, twice back."""
    return 6 * (sizes.parameters - sizes.vocab_size * sizes.rnn_size)


def _batch_size(windows: int, most: int, hardware: Hardware) -> int:
    """Small texts get small batches, so that an epoch has some 40 steps. Against the clock, a batch
    grows to keep a GPU or many threads busy."""
    replicas = hardware.replicas
    if hardware.flops:
        most = 200 if hardware.on_gpu else _clamp(10 * hardware.threads // replicas, most, 200)
    rows = _clamp(windows // 400 * 10, min(windows // 2, 10), most * replicas)
    return max(rows // replicas, 1) * replicas


def width_for(chars: int, flops: float | None) -> int:
    if not flops:
        return 128 if chars < 3_000_000 else 192
    for_the_time = 128 * (flops / 6e12) ** 0.3
    for_the_text = 128 * (chars / 30_000) ** 0.35
    wanted = min(for_the_time, max(for_the_text, 128))
    return min(_WIDTHS, key=lambda width: abs(math.log(width / wanted)))


def chars_to_read(chars: int, epoch_weight: float = 1.0) -> float:
    """Twenty passes over a small text; a minute or a few of a laptop's time for a large one."""
    return min(20 * chars / epoch_weight, _clamp(2 * chars, 3_750_000, 10_000_000))


def _learning_rate(options: TrainOptions, cell: Cell) -> float:
    rate = 0.02 if options.optimizer == "muon" else 0.01
    rate *= min(128 / options.rnn_size, 1) ** 0.5
    if options.schedule != "linear":  # with no warm-up, and no fall to zero
        rate *= 0.2
    elif options.init_from:  # a model that has much to keep
        rate *= 0.3
    if cell.gates == 1:  # with nothing to gate it, it blows up sooner
        rate *= 0.3
    return float(f"{rate:.2g}")


def _dropout(epochs: float, parameters_per_char: float) -> float:
    """None for a few passes. After that, more with each pass and with the room to memorise."""
    rate = 0.08 * math.log(max(epochs / 4, 1)) * parameters_per_char**0.3
    return float(round(min(rate, 0.5), 2))


def _clamp(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)
