"""The options that name places on this computer."""

import os
from typing import Any

from charrnn.config import TrainOptions
from charrnn.config.options import declared
from charrnn.data.download import is_url

PATHS = {each.name for each in declared(TrainOptions) if each.path}


def with_absolute_paths(options: dict[str, Any]) -> dict[str, Any]:
    """So that a run can be resumed from any folder."""
    return options | {
        name: tuple(map(_absolute, value)) if name == "data" else _absolute(value)
        for name, value in options.items()
        if name in PATHS and value
    }


def _absolute(name: str) -> str:
    # Links are not followed, because a link's own extension says how to read its file.
    return name if is_url(name) else os.path.abspath(name)  # noqa: PTH100
