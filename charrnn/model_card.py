"""What a pretrained model's file says about itself, and the pretrained models of the package."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

PRETRAINED_FOLDER = Path(__file__).with_name("pretrained")


@dataclass(frozen=True)
class FineTuningRecipe:
    """What fine-tuning must know of a pretrained model."""

    # It beats bzip2 by this many nats on familiar text. The domain gap is measured from there.
    gain_over_bzip2: Annotated[float, Meta(ge=0, le=1e9)] = 1.1


@dataclass(frozen=True)
class ModelCard:
    name: str
    languages: tuple[str, ...]
    frequencies: tuple[Annotated[float, Meta(ge=0, le=1)], ...]  # of its tokens, in their order
    recipe: FineTuningRecipe


def pretrained_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRETRAINED_FOLDER.glob("*.safetensors"))}
