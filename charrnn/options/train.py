"""The options of a training run, and the complete configuration that is made from them."""

import dataclasses
import os
import re
from dataclasses import dataclass
from typing import Self

from charrnn.errors import CharRNNError
from charrnn.model_card import FineTuningRecipe, pretrained_files
from charrnn.options.base import (
    BELOW_ONE,
    NOT_NEGATIVE,
    POSITIVE,
    SEED,
    UP_TO_ONE,
    Check,
    Rules,
    Setting,
    between,
    declared,
    one_of,
    option,
    shared_values,
)
from charrnn.options.data import DataOptions
from charrnn.urls import is_url, redact

PRETRAINED = "starter"  # This is the stored name for a start from any pretrained model.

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

_RECIPE = Rules(on_resume="fixed", inherited="always", shared=True)
_THIS_RUN = Rules(on_resume="fixed", inherited="never", shared=True)
_LENGTH = Rules(on_resume="longer", inherited="never", shared=True)
_SAVING = Rules(on_resume="free", inherited="always", shared=True)
_HARDWARE = Rules(on_resume="free", inherited="never", shared=True)
_PLACE = Rules(on_resume="free", inherited="never", shared=False)

_DEVICE = Check(
    lambda name: bool(re.fullmatch(r"auto|(cpu|gpu)(:\d{1,2}(,\d{1,2})*)?", name)),
    "auto, cpu, gpu or a list such as gpu:0,1",
)


@dataclass(frozen=True)
class TrainOptions(DataOptions):
    """A None is left to be derived. training/config.py completes these to a `RunConfig`."""

    # fmt: off
    save_dir: str = option(
        "save", "The folder for the model and its checkpoints.",
        group="Run", rules=_PLACE, tags=["common", "path", "whole_sweep"])
    log_dir: str = option(
        "logs", "The folder for TensorBoard's logs.",
        group="Run", rules=_PLACE, tags=["path", "whole_sweep"])
    resume: bool = option(
        False, "Continue the run in --save_dir, or start it if --data is given. A greater length "
        "extends the run.",
        group="Run", rules=_PLACE, tags=["common", "whole_sweep"])
    init_from: str | None = option(
        None, "Fine-tune this model or run, or a pretrained model such as `starter`.",
        group="Run", rules=Rules("fixed", "never", shared=False), tags=["common", "path"])
    from_scratch: bool = option(
        False, "Start from random weights, not a pretrained model.",
        group="Run", rules=_THIS_RUN, tags=["common"])
    preset: str | None = option(
        None, "`classic` uses all of char-rnn-tensorflow's settings.",
        one_of(*PRESETS), group="Run", rules=_THIS_RUN)
    public: bool = option(
        False, "Your text is public: learn its contacts and codes too, and share the model even if "
        "it recites the text.",
        group="Run", rules=Rules("fixed", "same_text", shared=True))
    seed: int | None = option(
        None, "The random seed. By default one is drawn, printed and stored.",
        SEED, group="Run", rules=_THIS_RUN, tags=["auto"])
    save_every: int | None = option(
        None, "Save a checkpoint every N steps, and keep the last three. Without it, N is 1,000 "
        "and a finished run keeps one.",
        POSITIVE, group="Run", rules=_SAVING)
    save_minutes: float = option(
        2.0, "The longest time between checkpoints.", POSITIVE, group="Run", rules=_SAVING)

    minutes: float | None = option(
        None, "Train for this long. Such a run is not exactly repeatable.",
        POSITIVE, group="Length", rules=_LENGTH, tags=["common"], sets="length")
    num_epochs: int | None = option(
        None, "Train for this many passes over the text.",
        POSITIVE, group="Length", rules=_LENGTH, tags=["common"], sets="length")
    max_steps: int | None = option(
        None, "Train for this many steps.",
        POSITIVE, group="Length", rules=_LENGTH, tags=["auto"], sets="length")
    patience: int | None = option(
        None, "Stop after this many validations without a better loss.",
        POSITIVE, group="Length", rules=_THIS_RUN)
    val_every: int | None = option(
        None, "The number of steps between validations and samples.",
        POSITIVE, group="Length", rules=_THIS_RUN, tags=["auto", "follows_length"])

    model: str = option(
        "lstm", "The cell: `lstm`, `gru`, `rnn`, `nas`, `mingru`, one from model.py, or "
        "`FILE.py:NAME`.",
        group="Model", rules=Rules("fixed", "always", shared=False), tags=["architecture"])
    network: str | None = option(
        None, "The Python file that defines the network. By default it is the model.py beside "
        "train.py.",
        group="Model", rules=_PLACE, tags=["path"])
    rnn_size: int | None = option(
        None, "The number of units in each layer.",
        between(1, 16_384), group="Model", rules=_RECIPE, tags=["common", "auto", "architecture"])
    num_layers: int = option(
        2, "The number of recurrent layers.",
        between(1, 100), group="Model", rules=_RECIPE, tags=["common", "architecture"])
    skip_connections: bool = option(
        True, "From the second layer on, add each layer's input to its output.",
        group="Model", rules=_RECIPE, tags=["architecture"])

    batch_size: int | None = option(
        None, "The number of sequences in a batch, over all devices.",
        POSITIVE, group="Batches", rules=_RECIPE, tags=["auto"])
    seq_length: int | None = option(
        None, "The number of tokens in a sequence, through which gradients flow.",
        POSITIVE, group="Batches", rules=_RECIPE, tags=["auto"])
    sampling: str = option(
        "consecutive", "With `consecutive`, each row continues the last batch and keeps its "
        "state. `random` takes shuffled windows.",
        one_of("consecutive", "random"), group="Batches", rules=_RECIPE)
    shuffle_buffer: int | None = option(
        None, "With random sampling, shuffle within this many windows only.",
        POSITIVE, group="Batches", rules=_RECIPE)
    jitter: bool = option(
        True, "Shift the rows in each epoch, so that the text's end is used too.",
        group="Batches", rules=_RECIPE)
    state_reset: float = option(
        0.05, "The probability, at each step, that a row's state is reset to zero.",
        between(0, 1), group="Batches", rules=_RECIPE)

    optimizer: str = option(
        "muon", "`muon`, `adamw`, or char-rnn-tensorflow's `adam`.",
        one_of("muon", "adamw", "adam"), group="Optimizer", rules=_RECIPE)
    learning_rate: float | None = option(
        None, "The peak learning rate, on Adam's scale.",
        POSITIVE, group="Optimizer", rules=_RECIPE, tags=["auto", "follows_length"])
    schedule: str | None = option(
        None, "`linear`, the default, warms up, holds, and decays to zero. `exponential` is "
        "char-rnn-tensorflow's, with a factor of 0.97. `constant` never changes.",
        one_of("linear", "exponential", "constant"), group="Optimizer", rules=_RECIPE)
    decay_rate: float | None = option(
        None, "Use the exponential schedule, with this factor for each epoch.",
        POSITIVE, group="Optimizer", rules=_RECIPE)
    weight_decay: float | None = option(
        None, "Decoupled weight decay: 0.05, or 0 with `adam`.",
        NOT_NEGATIVE, group="Optimizer", rules=_RECIPE, tags=["auto"])
    grad_clip: float = option(
        5.0, "The largest global norm of the gradient.", POSITIVE, group="Optimizer", rules=_RECIPE)
    muon_interval: int | None = option(
        None, "The number of steps for which Muon reuses the matrix that orthogonalises its "
        "update. 1 is standard Muon.",
        POSITIVE, group="Optimizer", rules=_RECIPE, tags=["auto"])

    dropout: float | None = option(
        None, "The dropout rate of each layer's output.",
        BELOW_ONE, group="Dropout", rules=_RECIPE, tags=["auto", "follows_length"])
    weight_dropout: float | None = option(
        None, "The dropout rate of the recurrent weights.",
        BELOW_ONE, group="Dropout", rules=_RECIPE, tags=["auto", "follows_length"])
    output_keep_prob: float | None = option(
        None, "In place of --dropout, the keep probability of each layer's output and of the "
        "embedding.",
        UP_TO_ONE, group="Dropout", rules=_RECIPE)
    input_keep_prob: float | None = option(
        None, "In place of --dropout, the keep probability of each layer's input.",
        UP_TO_ONE, group="Dropout", rules=_RECIPE)

    backend: str = option(
        "auto", "`tensorflow` or `torch`. `auto` is TensorFlow, unless that fails or only "
        "PyTorch has GPU support.",
        one_of("auto", "tensorflow", "torch"), group="Hardware", rules=_HARDWARE)
    device: str = option(
        "auto", "`auto`, `cpu`, `gpu`, or several devices such as `gpu:0,1`.",
        _DEVICE, group="Hardware", rules=_PLACE)
    kernel: str = option(
        "auto", "`fused` (our CPU kernel), `keras` (Keras's own layers) or `auto`.",
        one_of("auto", "fused", "keras"), group="Hardware", rules=_HARDWARE)
    threads: int | None = option(
        None, "The number of CPU threads. By default, the physical cores that a step can use.",
        between(1, 1024), group="Hardware", rules=_HARDWARE, tags=["auto"])
    precision: str = option(
        "auto", "`mixed` multiplies in float16 on a GPU, and in bfloat16 on a CPU. `auto` is "
        "`float32`, unless the CPU is faster with bfloat16.",
        one_of("auto", "float32", "mixed"), group="Hardware", rules=_HARDWARE)
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.from_scratch and self.init_from:
            raise CharRNNError("Give --from_scratch or --init_from, not both.")

    def with_absolute_paths(self) -> Self:
        """As they are stored: paths that work from any folder, and URLs without their secrets."""
        paths: dict[str, object] = {}
        for name, value in self.pick(self.names("path")).items():
            if isinstance(value, tuple):
                paths[name] = tuple(map(_absolute, value))
            elif isinstance(value, str) and not (
                name == "init_from" and value in pretrained_files()
            ):
                paths[name] = _absolute(value)
        return self.replace(**paths)

    def without_paths(self) -> dict[str, Setting]:
        return self.pick(name for name in self.names() if name not in self.names("path"))

    def shared(self) -> dict[str, Setting]:
        return shared_values(type(self), self.without_paths())


@dataclass(frozen=True)
class RunConfig(TrainOptions):
    """A run's complete configuration, as run.json stores it. No option is left to be derived."""

    # training/defaults.py derives these. The values here serve a loader or a trainer without a run.
    save_every: int = 1000
    val_every: int = 100
    rnn_size: int = 128
    batch_size: int = 50
    seq_length: int = 50
    learning_rate: float = 0.01
    schedule: str = "linear"
    decay_rate: float = 0.97
    weight_decay: float = 0.05
    muon_interval: int = 1
    dropout: float = 0.0
    weight_dropout: float = 0.0
    output_keep_prob: float = 1.0
    input_keep_prob: float = 1.0

    has_decoys: bool = dataclasses.field(default=False, kw_only=True)  # in place of its secrets
    keeps_checkpoints: bool = dataclasses.field(default=False, kw_only=True)  # once it has finished
    # These are set if the weights come from a pretrained model. The gap says how unlike that
    # model's text this one is.
    domain_gap: float | None = dataclasses.field(default=None, kw_only=True)
    recipe: FineTuningRecipe | None = dataclasses.field(default=None, kw_only=True)


RUN_LENGTHS = [option.name for option in declared(TrainOptions) if option.sets == "length"]
# `sweep` takes several values for each of these.
SWEPT = [
    option.name
    for option in declared(TrainOptions)
    if option.kind is not tuple and "whole_sweep" not in option.tags
]


def _absolute(name: str) -> str:
    # A link is not followed, because its own extension says how its file is read.
    return redact(name) if is_url(name) else os.path.abspath(name)  # noqa: PTH100
