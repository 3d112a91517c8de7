"""The events that a run sends to the `callbacks` of `charrnn.train`, in the order of a run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from charrnn.options import RunConfig

LEARNT_BELOW = 0.98  # A model has learnt something if its loss is below this times `unigram_loss`.


class Size(NamedTuple):
    chars: int
    records: int | None  # None for continuous text


@dataclass(frozen=True)
class Reading:
    """This is sent repeatedly while a text is downloaded or prepared."""

    task: str
    done: int  # bytes
    total: int | None


@dataclass(frozen=True)
class Started:
    options: RunConfig  # Each flag is an attribute, with its final value.
    train: Size
    val: Size | None
    test: Size | None
    vocab_size: int
    chars_per_token: float  # in the validation text. Every loss is per character.
    labels: tuple[str, ...]
    preview: tuple[str, ...]  # the first few lines or records
    parameters: int
    start: str  # scratch, starter (the pretrained model), model, or starter+model
    shortfall: str | None  # a warning, if the text is too small for that start
    network_file: Path | None  # None if a resumed run keeps the standard network
    changed_network: Path | None  # the same file, if its code has been edited
    loader_file: Path
    changed_loader: str | None  # the name of the loader's class, if that file has been edited
    device: str
    kernel: str
    steps_per_epoch: int
    total_steps: int  # 0 for a run with --minutes
    step: int  # above 0 if the run is resumed
    name: str  # unique to the run

    @property
    def network_source(self) -> str:
        return str(self.network_file or "the standard network")

    @property
    def loader_source(self) -> str:
        return f"{self.changed_loader} in {self.loader_file}" if self.changed_loader else ""


@dataclass(frozen=True)
class Stepped:
    """This is sent every ten steps, at each validation, and at the end."""

    step: int
    total_steps: int  # an estimate for a run with --minutes
    epoch: int
    train_loss: float  # of this step's batch
    val_loss: float | None
    learning_rate: float
    gradient_norm: float
    chars_per_second: float
    seconds: float  # since the run began, without pauses
    seconds_left: float
    seconds_per_step: float
    validates: bool  # This is true at a validation step even if there is no validation text.

    def progress_line(self) -> str:
        """This has char-rnn-tensorflow's format, which people's scripts parse."""
        return (
            f"{self.step}/{self.total_steps} (epoch {self.epoch}), "
            f"train_loss = {self.train_loss:.3f}, time/batch = {self.seconds_per_step:.3f}"
        )


@dataclass(frozen=True)
class Sampled:
    step: int
    text: str
    val_loss: float | None


@dataclass(frozen=True)
class Saved:
    step: int
    path: Path


@dataclass(frozen=True)
class Stopped:
    """This is the last event. Everything has been saved."""

    reason: Literal["finished", "patience", "signal", "callback"]
    step: int
    seconds: float
    best_step: int  # the step of the model that was kept
    best_val_loss: float | None
    train_loss: float | None
    val_loss: float | None  # the last one measured
    test_loss: float | None
    sample: str  # from the model that was kept; empty if it could write nothing new
    quoted: float | None  # the fraction of that sample which is copied from the text
    unigram_loss: float | None  # on the validation text, of a model that only counts characters
    val_losses: dict[int, float]  # by step, over the whole run
    signal: int = 0
    recited: tuple[str, ...] = ()  # what that model recites of a text that is not --public
    is_blend: bool = False  # The model that was kept is a blend with the pretrained weights.
    unlearnt_labels: tuple[str, ...] = ()  # That model can't tell these from the other labels.


Event = Reading | Started | Stepped | Sampled | Saved | Stopped
Callback = Callable[[Event], object]


def ignore(event: Event) -> None:
    """The callback of a caller that shows no progress."""
