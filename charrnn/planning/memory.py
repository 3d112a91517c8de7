"""Refusing a run that can't fit, before it fills the computer's memory."""

import psutil

from charrnn.architecture import Architecture
from charrnn.errors import CharRNNError
from charrnn.options import TrainOptions
from charrnn.planning.plan import Hardware


def require_memory(options: TrainOptions, sizes: Architecture, hardware: Hardware | None) -> None:
    """These are the least that it could take, so no run that would fit is refused."""
    floats = 3 * sizes.parameters  # a checkpoint: the weights, their momentum, and one copy
    advice = "--rnn_size or --num_layers"
    if hardware and not hardware.on_gpu:  # and the gradients, and each step's gates
        rows = options.batch_size // hardware.replicas
        gates = rows * options.seq_length * sizes.num_layers * sizes.cell.gates * sizes.rnn_size
        floats += sizes.parameters + gates // 2  # which may be in half precision
        advice = "--rnn_size, --num_layers, --batch_size or --seq_length"
    memory = psutil.virtual_memory().total
    if 4 * floats > memory and 4 * floats > memory + psutil.swap_memory().total:
        raise CharRNNError(
            f"Training {sizes.parameters:,} parameters like this takes over {4 * floats / 1e9:,.0f}"
            f" GB of memory, and this computer has {memory / 1e9:,.0f} GB. Lower {advice}."
        )
