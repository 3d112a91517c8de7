"""Where generation starts: the model after it has read the prime."""

from typing import NamedTuple

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data.vocabulary import END, UNKNOWN, describe
from charrnn.errors import CharRNNError
from charrnn.inference.network import Network
from charrnn.store.model_file import SavedModel

_PRIME_BLOCK = 1024


class Primed(NamedTuple):
    text: str  # the prime as the model read it
    last_id: Ints  # [1]: not yet read into the state
    state: Floats
    banned: list[int]  # tokens that are never written


def prime_model(model: SavedModel, network: Network, prime: str) -> Primed:
    vocabulary = model.vocabulary
    special = [UNKNOWN] if model.has_records else [UNKNOWN, END]
    text = model.cleaning.apply(prime)
    if missing := vocabulary.missing(text):
        raise CharRNNError(
            f"The prime has characters that the model doesn't know: {describe(missing)}. "
            "Use only characters of its training text."
        )
    if not text and not model.has_records:  # as the original does: the most frequent character
        text = next(char for char in vocabulary.chars if char not in special)
    ids = vocabulary.encode(END + text if model.has_records else text)
    state = network.zero_state(1)
    for start in range(0, len(ids) - 1, _PRIME_BLOCK):
        network.read(ids[None, :-1][:, start : start + _PRIME_BLOCK], state)
    banned = [vocabulary.ids[token] for token in special if token in vocabulary.ids]
    return Primed(text, ids[-1:], state, banned)


def without(logits: Floats, banned: list[int]) -> Floats:
    if not banned:
        return logits
    allowed = logits.copy()
    allowed[:, banned] = -np.inf
    return allowed
