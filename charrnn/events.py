"""What a run announces to the `callbacks` of `charrnn.train`, in the order in which it does."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from charrnn.options import TrainOptions

LEARNT_BELOW = 0.98  # A model has learnt something if its loss is below this times `unigram_loss`.


class Size(NamedTuple):
    chars: int
    records: int | None  # None for running text


@dataclass(frozen=True)
class Reading:
    """Many times, while a text is fetched or prepared."""

    task: str
    done: int  # bytes
    total: int | None


@dataclass(frozen=True)
class Started:
    options: TrainOptions  # each flag as an attribute, with the value that was chosen for it
    train: Size
    val: Size | None
    test: Size | None
    vocab_size: int
    chars_per_token: float  # of the validation text. Every loss is for one character
    labels: tuple[str, ...]
    preview: tuple[str, ...]  # the first few lines or records
    parameters: int
    start: str  # scratch, starter, model, or starter+model for a model that came from the starter
    shortfall: str | None  # if the text is too small for that start, what would help
    changed_network: Path | None  # the file, unless the network is the standard one
    network_source: str  # the file that defines the network, or "the standard network"
    loader_source: str  # the class and the file of an edited TextLoader; otherwise empty
    device: str
    kernel: str
    steps_per_epoch: int
    total_steps: int  # 0 if the run goes by the clock
    step: int  # above 0 if the run is resumed
    name: str  # unique to the run


@dataclass(frozen=True)
class Stepped:
    """Every ten steps, at each validation, and at the end."""

    step: int
    total_steps: int  # an estimate if the run goes by the clock
    epoch: int
    train_loss: float  # of this step's batch
    val_loss: float | None
    learning_rate: float
    gradient_norm: float
    chars_per_second: float
    seconds: float  # since the run began, without pauses
    seconds_left: float
    seconds_per_step: float
    validates: bool  # also where there is no text to validate on

    def progress_line(self) -> str:
        """In the form of char-rnn-tensorflow, which people's scripts parse."""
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
    """The last. All has been saved."""

    reason: Literal["finished", "patience", "signal", "callback"]
    step: int
    seconds: float
    best_step: int  # that of the model which was kept
    best_val_loss: float | None
    train_loss: float | None
    val_loss: float | None  # the last one measured
    test_loss: float | None
    sample: str  # from the model that was kept; empty if it could write nothing new
    quoted: float | None  # the fraction of that sample which is copied from the text
    unigram_loss: float | None  # on the validation text, of a model that only counts characters
    val_losses: dict[int, float]  # by step, over the whole run
    signal: int = 0


Event = Reading | Started | Stepped | Sampled | Saved | Stopped
Callback = Callable[[Event], object]


def ignore(event: Event) -> None:
    """The callback of a caller that shows no progress."""
