"""The options of a training run."""

import os
import re
from dataclasses import dataclass
from typing import Self

from charrnn.errors import CharRNNError
from charrnn.options.data import FILE_LISTS, DataOptions
from charrnn.options.declaring import (
    BELOW_ONE,
    NOT_NEGATIVE,
    POSITIVE,
    SEED,
    UP_TO_ONE,
    Check,
    Setting,
    between,
    declared,
    one_of,
    option,
    shared_values,
)
from charrnn.urls import is_url, redact

STARTER = "starter"  # the pretrained model in the package, unless a folder has that name
RUN_LENGTHS = ("num_epochs", "max_steps", "minutes")
# Each group says one thing in different ways, so its members override the same group together.
_ALTERNATIVES = (
    RUN_LENGTHS,
    ("data", "data_dir"),
    ("records", "record_separator"),
    ("val_data", "val_frac"),
    ("test_data", "test_frac"),
    ("label_field", "label_by"),
)

PRESETS: dict[str, dict[str, Setting]] = {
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

NETWORK_HELP = "The Python file that defines the network; left out, the model.py beside train.py."

_DEVICE = Check(
    lambda name: bool(re.fullmatch(r"auto|(cpu|gpu)(:\d{1,2}(,\d{1,2})*)?", name)),
    "auto, cpu, gpu or a list such as gpu:0,1",
)


@dataclass(frozen=True)
class TrainOptions(DataOptions):
    save_dir: str = option("save", "Where the run is kept.", path=True)
    log_dir: str = option(
        "logs", "Where TensorBoard's events go, in a folder named after the run.", path=True
    )
    resume: bool = option(
        False,
        "Continue the run in --save_dir, or with --data start it. A greater length extends it.",
    )
    init_from: str | None = option(
        None, "Start a new run from this model or run's folder, or from `starter`.", path=True
    )
    from_scratch: bool = option(
        False, "Start from random weights, even where the starter suits.", shared=True
    )
    preset: str | None = option(
        None, "`classic` is the whole recipe of char-rnn-tensorflow.", one_of(*PRESETS), shared=True
    )
    seed: int | None = option(
        None, "Left out, one is drawn, printed and stored.", SEED, auto=True, shared=True
    )

    num_epochs: int | None = option(
        None, "The run's length, in passes over the text.", POSITIVE, shared=True
    )
    max_steps: int | None = option(
        None, "The run's length, in steps.", POSITIVE, auto=True, shared=True
    )
    minutes: float | None = option(
        None,
        "The run's length by the clock. Such a run doesn't repeat bit for bit.",
        POSITIVE,
        shared=True,
    )
    patience: int | None = option(
        None, "Stop after this many validations without a better loss.", POSITIVE, shared=True
    )
    val_every: int = option(
        100, "Steps between validations and samples.", POSITIVE, auto=True, shared=True
    )
    save_every: int = option(1000, "Steps between checkpoints.", POSITIVE, shared=True)
    save_minutes: float = option(
        2.0, "The most minutes between checkpoints.", POSITIVE, shared=True
    )

    model: str = option(
        "lstm",
        "The cell: `lstm`, `gru`, `rnn`, `nas`, `mingru`, one from model.py, or `FILE.py:NAME`.",
    )
    network: str | None = option(None, NETWORK_HELP, path=True)
    rnn_size: int = option(
        128,
        "Units in each layer, and in the embedding.",
        between(1, 16_384),
        auto=True,
        shared=True,
    )
    num_layers: int = option(2, "Recurrent layers.", between(1, 100), shared=True)
    skip_connections: bool = option(
        True, "From the second layer on, add its input to its output.", shared=True
    )

    batch_size: int = option(
        50, "Rows in a batch, over all devices.", POSITIVE, auto=True, shared=True
    )
    seq_length: int = option(
        50, "Characters that gradients flow back through.", POSITIVE, auto=True, shared=True
    )
    sampling: str = option(
        "consecutive",
        "`consecutive`: rows continue and carry their state. `random`: shuffled windows.",
        one_of("consecutive", "random"),
        shared=True,
    )
    shuffle_buffer: int | None = option(
        None,
        "With random sampling, shuffle within this many windows, not all.",
        POSITIVE,
        shared=True,
    )
    jitter: bool = option(
        True, "Shift the rows each epoch, so that the text's tail is used too.", shared=True
    )
    state_reset: float = option(
        0.05,
        "The chance, at each step, that a row starts again from a zero state.",
        between(0, 1),
        shared=True,
    )

    optimizer: str = option(
        "muon",
        "`muon`, `adamw`, or the original's `adam`.",
        one_of("muon", "adamw", "adam"),
        shared=True,
    )
    learning_rate: float = option(
        0.01, "The highest rate, on Adam's scale.", POSITIVE, auto=True, shared=True
    )
    schedule: str = option(
        "linear",
        "`linear`: warm up, hold, fall to zero. `exponential`: the original's. Or `constant`.",
        one_of("linear", "exponential", "constant"),
        shared=True,
    )
    decay_rate: float = option(
        0.97,
        "The exponential schedule's factor for each epoch; giving it selects that.",
        POSITIVE,
        shared=True,
    )
    weight_decay: float = option(
        0.05, "Decoupled weight decay; none with `adam`, unless given.", NOT_NEGATIVE, shared=True
    )
    grad_clip: float = option(
        5.0, "The largest global norm of the gradient.", POSITIVE, shared=True
    )
    dropout: float = option(
        0.0, "The share dropped of each layer's output.", BELOW_ONE, auto=True, shared=True
    )
    weight_dropout: float = option(
        0.0, "The share dropped of the recurrent weights.", BELOW_ONE, auto=True, shared=True
    )
    output_keep_prob: float = option(
        1.0, "The share kept of each layer's output and of the embedding.", UP_TO_ONE, shared=True
    )
    input_keep_prob: float = option(
        1.0, "The share kept of each layer's input.", UP_TO_ONE, shared=True
    )

    backend: str = option(
        "auto",
        "`tensorflow` or `torch`. `auto` is TensorFlow, unless that is missing or only PyTorch "
        "reaches the GPU.",
        one_of("auto", "tensorflow", "torch"),
        shared=True,
    )
    device: str = option("auto", "`auto`, `cpu`, `gpu`, or several as `gpu:0,1`.", _DEVICE)
    kernel: str = option(
        "auto",
        "`fused` (any cell, on a CPU), `keras` (the plain layers) or `auto`.",
        one_of("auto", "fused", "keras"),
        shared=True,
    )
    threads: int | None = option(
        None,
        "Processor threads; left out, all that may be used.",
        between(1, 1024),
        auto=True,
        shared=True,
    )
    precision: str = option(
        "float32", "`mixed` computes in float16, for GPUs.", one_of("float32", "mixed"), shared=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        lengths = [f"--{name}" for name in RUN_LENGTHS if getattr(self, name) is not None]
        if len(lengths) > 1:
            raise CharRNNError(f"{' and '.join(lengths)} each set the run's length. Give one.")
        if self.from_scratch and self.init_from:
            raise CharRNNError("Give --from_scratch or --init_from, not both.")
        if self.kernel == "fused" and self.precision == "mixed":
            raise CharRNNError("--kernel fused computes in float32. Leave it out.")

    def over(self, below: Self) -> Self:
        """What was given here, and for the rest what was given `below`."""
        hidden = {name for group in _ALTERNATIVES if self.given & set(group) for name in group}
        if "sampling" in self.given and self.sampling == "consecutive":
            hidden.add("shuffle_buffer")
        implied = {"schedule": "exponential"} if "decay_rate" in self.given else {}
        return self.of(below.pick(below.given - hidden) | implied | self.pick(self.given))

    def over_preset(self) -> Self:
        return self.over(self.of(PRESETS.get(self.preset or "", {})))

    def with_absolute_paths(self) -> Self:
        """As they are stored: paths that work from any folder, and URLs without their secrets."""
        paths = {name: getattr(self, name) for name in self.paths() - {*FILE_LISTS}}
        paths |= {"init_from": None} if self.init_from == STARTER else {}
        found = {name: _absolute(path) for name, path in paths.items() if path is not None}
        lists = {name: tuple(map(_absolute, getattr(self, name))) for name in FILE_LISTS}
        return self.replace(**lists, **found)

    def without_paths(self) -> dict[str, Setting]:
        return self.pick(name for name in self.names() if name not in self.paths())

    def shared(self) -> dict[str, Setting]:
        return shared_values(type(self), self.without_paths())

    @classmethod
    def private(cls) -> set[str]:
        """The options that are stored in run.json alone."""
        return {option.name for option in declared(cls) if not option.shared}

    @classmethod
    def paths(cls) -> set[str]:
        return {each.name for each in declared(cls) if each.path}


PLACES = {"resume", "save_dir", "log_dir", "network"}  # which a sweep's runs have in common
SWEPT = [o.name for o in declared(TrainOptions) if o.kind is not tuple and o.name not in PLACES]


def _absolute(name: str) -> str:
    # Links are not followed, because a link's own extension says how to read its file.
    return redact(name) if is_url(name) else os.path.abspath(name)  # noqa: PTH100
