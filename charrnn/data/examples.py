"""The text that is used if the user names none."""

import logging
from pathlib import Path
from typing import TypeVar

from charrnn.options import DataOptions

log = logging.getLogger(__name__)

Options = TypeVar("Options", bound=DataOptions)

SHAKESPEARE = Path("data", "tinyshakespeare")
FABLES = Path(__file__).with_name("fables.txt")  # A language model wrote them for this project.


def with_example(options: Options) -> Options:
    """If the options name no data, fill in an example text and tell the user."""
    if options.sources:
        return options
    advice = "To use your own text, add --data FILE."
    if (SHAKESPEARE / "input.txt").exists():
        log.info("No data was named, so this is %s. %s", SHAKESPEARE / "input.txt", advice)
        return options.replace(data_dir=str(SHAKESPEARE))
    log.info("No data was named, so this is the built-in example: model-written fables. %s", advice)
    return options.replace(data=str(FABLES))
