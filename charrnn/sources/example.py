"""What to train on when the user names nothing."""

import logging
import sysconfig
from pathlib import Path
from typing import TypeVar

from charrnn.options import DataOptions

Options = TypeVar("Options", bound=DataOptions)

log = logging.getLogger(__name__)

SHAKESPEARE = Path("data", "tinyshakespeare")
WHERE_TO_GET_SHAKESPEARE = (
    "Tiny Shakespeare is data/tinyshakespeare/input.txt in karpathy/char-rnn on GitHub."
)

# About 1 MB of plain Python that every installation has. Validation reads the last ones.
_MODULES = """
    argparse ast bdb calendar cmd code codecs configparser contextlib csv dataclasses enum
    fractions ftplib functools gettext gzip inspect pdb pickle pprint queue random shutil
    string tempfile textwrap
"""


def example_files() -> list[str]:
    library = Path(sysconfig.get_path("stdlib"))
    return [str(path) for name in _MODULES.split() if (path := library / f"{name}.py").exists()]


def or_example(options: Options) -> Options:
    """If they name no text, with one that is announced."""
    if options.names_text:
        return options
    advice = "To use your own text, add --data FILE."
    if (SHAKESPEARE / "input.txt").exists():
        log.info("No data was named, so this is %s. %s", SHAKESPEARE / "input.txt", advice)
        return options.replace(data_dir=str(SHAKESPEARE))
    log.info("No data was named, so this is the built-in example: Python's own source. %s", advice)
    return options.replace(data=example_files())
