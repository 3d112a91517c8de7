"""What a pretrained model's file says about itself, and the pretrained models of the package."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

PRETRAINED_FOLDER = Path(__file__).with_name("pretrained")

Amount = Annotated[float, Meta(ge=0, le=1e9)]
Dimension = Annotated[int, Meta(ge=1, le=10_000)]


@dataclass(frozen=True)
class FineTuningRecipe:
    """How to fine-tune a pretrained model. docs/defaults.md has the formulas that use these.

    The domain gap is the model's loss on a text, minus bzip2's, plus `gain_over_bzip2`.
    """

    gain_over_bzip2: Amount = 1.1  # The model beats bzip2 by this many nats on familiar text.
    batch_size: Dimension = 30
    seq_length: Dimension = 100  # This spans a line of text.
    epochs: Amount = 2
    epochs_per_gap: Amount = 1
    min_tokens: Annotated[float, Meta(ge=1, le=1e9)] = 60_000
    min_learning_rate: Annotated[float, Meta(gt=0, le=1)] = 0.0005  # for 20,000 tokens or fewer
    max_learning_rate: Annotated[float, Meta(gt=0, le=1)] = 0.002  # for a large familiar text
    learning_rate_per_gap: Amount = 0.002
    epochs_without_dropout: Amount = 2.5


@dataclass(frozen=True)
class ModelCard:
    name: str
    languages: tuple[str, ...]
    frequencies: tuple[Annotated[float, Meta(ge=0, le=1)], ...]  # of its tokens, in their order
    recipe: FineTuningRecipe


def pretrained_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRETRAINED_FOLDER.glob("*.safetensors"))}
