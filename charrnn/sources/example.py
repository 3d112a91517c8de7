"""What to train on when the user names nothing."""

import logging
from pathlib import Path
from typing import TypeVar

from charrnn.options import DataOptions

Options = TypeVar("Options", bound=DataOptions)

log = logging.getLogger(__name__)

SHAKESPEARE = Path("data", "tinyshakespeare")
WHERE_TO_GET_SHAKESPEARE = (
    "Tiny Shakespeare is data/tinyshakespeare/input.txt in karpathy/char-rnn on GitHub."
)

FABLES = Path(__file__).with_name("fables.txt")  # written for this project by a language model


def or_example(options: Options) -> Options:
    """If they name no text, with one that is announced."""
    if options.names_text:
        return options
    advice = "To use your own text, add --data FILE."
    if (SHAKESPEARE / "input.txt").exists():
        log.info("No data was named, so this is %s. %s", SHAKESPEARE / "input.txt", advice)
        return options.replace(data_dir=str(SHAKESPEARE))
    log.info("No data was named, so this is the built-in example: model-written fables. %s", advice)
    return options.replace(data=str(FABLES))
