"""What to train on when the user names nothing."""

import logging
import sysconfig
from pathlib import Path
from typing import Any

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


def default_source() -> dict[str, Any]:
    """The data option to use, announced."""
    advice = "To use your own text, add --data FILE."
    if (SHAKESPEARE / "input.txt").exists():
        log.info("No data was named, so this is %s. %s", SHAKESPEARE / "input.txt", advice)
        return {"data_dir": str(SHAKESPEARE)}
    log.info("No data was named, so this is the built-in example: Python's own source. %s", advice)
    return {"data": example_files()}
