"""The short samples that show the progress of training."""

from contextlib import suppress

import numpy as np

from charrnn.errors import CharRNNError
from charrnn.inference.network import Network
from charrnn.inference.rollouts import sample_plainly
from charrnn.inference.training_text import TrainingText
from charrnn.store.model_file import SavedModel

_PREVIEW_TEMPERATURE = 0.8
_MAX_PREVIEW_RECORDS, _MAX_PREVIEW_ATTEMPTS = 8, 4


def preview(
    model: SavedModel, network: Network, text: TrainingText, seed: int, chars: int
) -> list[str]:
    """They are stored, so anything that they copy is cut out. Unlike real samples, they may include
    a record that never ends, and the list may be empty.
    """
    count, rng = 1, np.random.default_rng(seed)
    if model.has_records:
        count = min(max(chars // model.longest_record, 1), _MAX_PREVIEW_RECORDS)
    max_tokens = chars // 4 if model.tokenizer.has_words else chars
    samples: list[str] = []
    with suppress(CharRNNError):  # The training loop reports a network that overflows.
        for _ in range(_MAX_PREVIEW_ATTEMPTS):
            batch = sample_plainly(model, network, max_tokens, count, rng, _PREVIEW_TEMPERATURE)
            samples += [text.redacted(one) for one in batch if one and not text.has_record(one)]
            if len(samples) >= count:
                break
    return samples[:count]


def format_preview(model: SavedModel, samples: list[str]) -> str:
    text = "\n".join(samples)
    return text.encode("latin-1").decode(errors="replace") if model.cleaning.raw_bytes else text
