"""The options of a training run."""

import re
from dataclasses import dataclass
from typing import Any

from charrnn.architecture import GATES
from charrnn.config.data import DataOptions
from charrnn.config.options import (
    BELOW_ONE,
    NOT_NEGATIVE,
    POSITIVE,
    SEED,
    UP_TO_ONE,
    Check,
    between,
    one_of,
    option,
)
from charrnn.errors import CharRNNError

RUN_LENGTHS = ("num_epochs", "max_steps", "minutes")

PRESETS: dict[str, dict[str, Any]] = {
    "classic": {
        "model": "lstm",
        "rnn_size": 128,
        "num_layers": 2,
        "skip_connections": False,
        "seq_length": 50,
        "batch_size": 50,
        "jitter": False,
        "state_reset": 0.0,
        "num_epochs": 50,
        "optimizer": "adam",
        "learning_rate": 0.002,
        "schedule": "exponential",
        "weight_decay": 0.0,
        "grad_clip": 5.0,
        "dropout": 0.0,
        "weight_dropout": 0.0,
        "val_frac": 0.0,
    }
}

_DEVICE = Check(
    lambda name: bool(re.fullmatch(r"auto|(cpu|gpu)(:\d{1,2}(,\d{1,2})*)?", name)),
    "auto, cpu, gpu or a list such as gpu:0,1",
)


@dataclass(frozen=True)
class TrainOptions(DataOptions):
    save_dir: str = option("save", "Where the run is kept.", path=True)
    log_dir: str = option("logs", "Where TensorBoard's events go, in a dated folder.", path=True)
    resume: bool = option(False, "Go on with the run in --save_dir exactly, or start it.")
    init_from: str | None = option(
        None, "Start a new run from this model or run's folder.", path=True
    )
    preset: str | None = option(
        None, "`classic` is the whole recipe of char-rnn-tensorflow.", one_of(*PRESETS)
    )
    seed: int | None = option(None, "Left out, one is drawn, printed and stored.", SEED, auto=True)

    num_epochs: int | None = option(None, "The run's length, in passes over the text.", POSITIVE)
    max_steps: int | None = option(None, "The run's length, in steps.", POSITIVE, auto=True)
    minutes: float | None = option(
        None, "The run's length by the clock. Such a run doesn't repeat bit for bit.", POSITIVE
    )
    patience: int | None = option(
        None, "Stop after this many validations without a better loss.", POSITIVE
    )
    val_every: int = option(100, "Steps between validations and samples.", POSITIVE, auto=True)
    save_every: int = option(1000, "Steps between checkpoints.", POSITIVE)
    save_minutes: float = option(2.0, "The most minutes between checkpoints.", POSITIVE)

    model: str = option("lstm", "The cell: `lstm`, `gru`, `rnn` or `nas`.", one_of(*GATES))
    rnn_size: int = option(
        128, "Units in each layer, and in the embedding.", between(1, 16_384), auto=True
    )
    num_layers: int = option(2, "Recurrent layers.", between(1, 100))
    skip_connections: bool = option(True, "From the second layer on, add its input to its output.")

    batch_size: int = option(50, "Rows in a batch, over all devices.", POSITIVE, auto=True)
    seq_length: int = option(
        50, "Characters that gradients flow back through.", POSITIVE, auto=True
    )
    sampling: str = option(
        "consecutive",
        "`consecutive`: rows continue and carry their state. `random`: shuffled windows.",
        one_of("consecutive", "random"),
    )
    shuffle_buffer: int | None = option(
        None, "With random sampling, shuffle within this many windows, not all.", POSITIVE
    )
    jitter: bool = option(True, "Shift the rows each epoch, so that the text's tail is used too.")
    state_reset: float = option(
        0.05, "The chance, at each step, that a row starts again from a zero state.", between(0, 1)
    )

    optimizer: str = option(
        "muon", "`muon`, `adamw`, or the original's `adam`.", one_of("muon", "adamw", "adam")
    )
    learning_rate: float = option(0.01, "The highest rate, on Adam's scale.", POSITIVE, auto=True)
    schedule: str = option(
        "linear",
        "`linear`: warm up, hold, fall to zero. `exponential`: the original's. Or `constant`.",
        one_of("linear", "exponential", "constant"),
    )
    decay_rate: float = option(
        0.97, "The exponential schedule's factor for each epoch; giving it selects that.", POSITIVE
    )
    weight_decay: float = option(0.05, "Decoupled weight decay.", NOT_NEGATIVE)
    grad_clip: float = option(5.0, "The largest global norm of the gradient.", POSITIVE)
    dropout: float = option(0.0, "The share dropped of each layer's output.", BELOW_ONE, auto=True)
    weight_dropout: float = option(
        0.0, "The share dropped of the recurrent weights.", BELOW_ONE, auto=True
    )
    output_keep_prob: float = option(
        1.0, "The share kept of each layer's output and of the embedding.", UP_TO_ONE
    )
    input_keep_prob: float = option(1.0, "The share kept of each layer's input.", UP_TO_ONE)

    device: str = option("auto", "`auto`, `cpu`, `gpu`, or several as `gpu:0,1`.", _DEVICE)
    kernel: str = option(
        "auto",
        "`fused` (LSTM and GRU on a CPU), `keras` (the plain layers) or `auto`.",
        one_of("auto", "fused", "keras"),
    )
    threads: int | None = option(
        None, "Processor threads; left out, all that may be used.", between(1, 1024), auto=True
    )
    precision: str = option(
        "float32", "`mixed` computes in float16, for GPUs.", one_of("float32", "mixed")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        lengths = [f"--{name}" for name in RUN_LENGTHS if getattr(self, name) is not None]
        if len(lengths) > 1:
            raise CharRNNError(f"{' and '.join(lengths)} each set the run's length. Give one.")
        if self.kernel == "fused" and (self.model in ("rnn", "nas") or self.precision == "mixed"):
            raise CharRNNError("--kernel fused is for lstm and gru in float32. Leave it out.")
