"""What the training loop announces. The display and the logs listen; the loop draws nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from charrnn.config import TrainOptions
from charrnn.data.corpus import Splits
from charrnn.store.model_file import SavedModel


@dataclass(frozen=True)
class Started:
    plan: TrainOptions
    splits: Splits
    model: SavedModel
    device: str
    kernel: str
    steps_per_epoch: int
    total_steps: int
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
    reason: str  # "finished", "patience" or "signal"
    step: int
    seconds: float
    best: SavedModel  # what the model file holds
    train_loss: float | None
    val_loss: float | None  # the last one measured
    test_loss: float | None
    signal: int = 0


Event = Started | Stepped | Sampled | Saved | Stopped
Listener = Callable[[Event], None]
