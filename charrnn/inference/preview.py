"""The short sample that shows how a run is doing. It is stored, so it never copies the text."""

from contextlib import suppress

import numpy as np

from charrnn.errors import CharRNNError
from charrnn.inference.constraints.guide import Guide
from charrnn.inference.filters import Chooser
from charrnn.inference.generation import Writer
from charrnn.inference.network import Network
from charrnn.inference.priming import prime_model
from charrnn.inference.steering import Steering
from charrnn.inference.training_text import TrainingText
from charrnn.options import SampleOptions
from charrnn.store.saved_model import SavedModel

_MAX_RECORDS = 8
_ROUNDS = 4  # of sampling, while records turn out to be copies


def preview(
    model: SavedModel, network: Network, text: TrainingText, seed: int, chars: int
) -> list[str]:
    """Unlike a real sample, it accepts a record that never ends, and it may come back empty."""
    rng, tokenizer = np.random.default_rng(seed), model.tokenizer
    rows = min(max(chars // model.longest_record, 1), _MAX_RECORDS) if model.has_records else 1
    chars //= 4 if tokenizer.has_words else 1
    constraints, samples = text.constraints(prime=""), list[str]()
    with suppress(CharRNNError):  # The training loop reports a network that overflows.
        primed = prime_model(model, network, "", bare=True)
        for _ in range(_ROUNDS):
            chooser = Chooser(SampleOptions(temperature=0.8), rng, rows, tokenizer)
            steering = Steering(Guide(constraints, tokenizer, chars), rows) if constraints else None
            writer = Writer(tokenizer, network, primed.drawn(rows, rng), chooser, steering)
            drafts = [draft.text for draft in writer.drafts(chars)]
            samples += [draft for draft in drafts if not text.has_record(draft)]
            if len(samples) >= rows:
                break
    return samples[:rows]


def shown(model: SavedModel, texts: list[str]) -> str:
    text = "\n".join(texts)
    return text.encode("latin-1").decode(errors="replace") if model.cleaning.raw_bytes else text
