"""A run's split, and the history of its model. Both come from the text, so the file is private."""

from contextlib import suppress

import numpy as np

from charrnn.corpus.splitting import TEST, History, Split
from charrnn.files import NPZ_ERRORS, replacing
from charrnn.store.run_folder import RunFolder


def write_split(folder: RunFolder, split: Split, history: History) -> None:
    with replacing(folder.split, private=True) as file:
        np.savez(
            file, starts=split.starts, parts=split.parts, keys=history.keys, seen=history.parts
        )


def read_split(folder: RunFolder) -> tuple[Split, History] | None:
    """None if the file is missing or damaged. A run from before format 3 has none."""
    with suppress(*NPZ_ERRORS), folder.split.open("rb") as file, np.load(file) as arrays:
        split = Split(arrays["starts"], arrays["parts"])
        history = History(arrays["keys"], arrays["seen"])
        if _is_table(*split, np.int64) and _is_table(*history, np.uint64) and not split.starts[0]:
            return split, history
    return None


def _is_table(keys: np.ndarray, parts: np.ndarray, key_type: type) -> bool:
    is_shaped = keys.ndim == 1 and len(keys) > 0 and keys.shape == parts.shape
    if not (is_shaped and keys.dtype == key_type and parts.dtype == np.uint8):
        return False
    return bool((keys[1:] > keys[:-1]).all() and parts.max() <= TEST)
