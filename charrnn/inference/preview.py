"""The short sample that shows how a run is doing."""

import numpy as np

from charrnn.inference.network import Network
from charrnn.inference.sampler import Sampler
from charrnn.options import SampleOptions
from charrnn.store.saved_model import SavedModel

_MOST_RECORDS = 8


def preview(model: SavedModel, network: Network, seed: int, chars: int) -> str:
    """Unlike a real sample, it takes whatever an untrained model writes."""
    options = SampleOptions(temperature=0.8, seed=seed % 2**32)
    sampler = Sampler(model, network, options)
    rows = min(max(chars // model.longest_record, 1), _MOST_RECORDS) if model.has_records else 1
    with np.errstate(all="ignore"):  # a run that is diverging is reported by the loop
        text = "\n".join(draft.text for draft in sampler.writer(rows).drafts(chars))
    return text.encode("latin-1").decode(errors="replace") if model.cleaning.raw_bytes else text
