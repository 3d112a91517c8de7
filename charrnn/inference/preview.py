"""The short sample that shows how a run is doing."""

import numpy as np

from charrnn.inference.filters import Chooser
from charrnn.inference.generation import Writer
from charrnn.inference.network import Network
from charrnn.inference.priming import prime_model
from charrnn.options import SampleOptions
from charrnn.store.saved_model import SavedModel

_MOST_RECORDS = 8


def preview(model: SavedModel, network: Network, seed: int, chars: int) -> list[str]:
    """Unlike a real sample, it takes whatever an untrained model writes."""
    rng, tokenizer = np.random.default_rng(seed), model.tokenizer
    rows = min(max(chars // model.longest_record, 1), _MOST_RECORDS) if model.has_records else 1
    chars //= 4 if tokenizer.has_words else 1
    chooser = Chooser(SampleOptions(temperature=0.8), rng, rows, tokenizer)
    with np.errstate(all="ignore"):  # a run that is diverging is reported by the loop
        primed = prime_model(model, network, "", bare=True)
        primed = primed.drawn(rows, rng if np.isfinite(primed.chances).all() else None)
        return [draft.text for draft in Writer(tokenizer, network, primed, chooser).drafts(chars)]


def shown(model: SavedModel, texts: list[str]) -> str:
    text = "\n".join(texts)
    return text.encode("latin-1").decode(errors="replace") if model.cleaning.raw_bytes else text
