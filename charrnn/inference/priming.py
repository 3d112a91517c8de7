"""Where generation starts: the model after it has read the prime."""

from typing import NamedTuple

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.errors import CharRNNError, describe
from charrnn.inference.network import Network
from charrnn.store.saved_model import SavedModel

_PRIME_BLOCK = 1024


class Primed(NamedTuple):
    text: str  # the prime as the model read it
    last_id: Ints  # [1]: not yet read into the state
    state: Floats


def prime_model(model: SavedModel, network: Network, prime: str) -> Primed:
    tokenizer, text = model.tokenizer, model.cleaning.apply(prime)
    if missing := tokenizer.missing(text):
        raise CharRNNError(
            f"The prime has characters that the model doesn't know: {describe(missing)}. "
            "Use only characters of its training text."
        )
    if not tokenizer.opening + text:  # as the original does
        text = tokenizer.commonest
    ids = tokenizer.encode(tokenizer.opening + text)
    network, state = network.suited_to(1, len(ids)), network.zero_state(1)
    for start in range(0, len(ids) - 1, _PRIME_BLOCK):
        network.read(ids[None, :-1][:, start : start + _PRIME_BLOCK], state)
    return Primed(text, ids[-1:], state)


def without(logits: Floats, banned: list[int]) -> Floats:
    if not banned:
        return logits
    allowed = logits.copy()
    allowed[:, banned] = -np.inf
    return allowed
