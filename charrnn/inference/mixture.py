"""Mixing the voices of several labels within one sample."""

import re

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data.tokenizer import LABEL, Tokenizer
from charrnn.errors import CharRNNError
from charrnn.inference.network import Network, log_softmax
from charrnn.strings import label_key

_WEIGHTED = re.compile(r"(?s)(.+?)(?:[:=]\s*(\d{0,9}\.?\d{1,9})%?)?")
_MAX_LABELS = 10


class Mixture(Network):
    """It reads the text once for each label, and averages the probabilities of the next token.

    The labels' states are stacked on the axis of the layers, so a search handles them as one.
    """

    def __init__(self, network: Network, tokenizer: Tokenizer, weights: dict[str, float]) -> None:
        self._network, self.vocab_size = network, network.vocab_size
        self._ids = [tokenizer.ids[LABEL + label] for label in weights]
        self._log_weights = np.log(np.array([*weights.values()]) / sum(weights.values()))

    def zero_state(self, batch_size: int) -> Floats:
        return self.state_from(None, batch_size)

    def state_from(self, start: Floats | None, batch_size: int) -> Floats:
        return np.concatenate([self._network.state_from(start, batch_size)] * len(self._ids))

    def forward(self, ids: Ints, state: Floats) -> Floats:
        """The first label's id stands for each label in turn."""
        parts = zip(self._ids, self._log_weights, np.split(state, len(self._ids)), strict=True)
        log_probs = [
            log_softmax(self._network.forward(np.where(ids == self._ids[0], own, ids), part))
            + weight
            for own, weight, part in parts
        ]
        return np.logaddexp.reduce(log_probs).astype(np.float32)


def label_weights(tokenizer: Tokenizer, label: str | None) -> dict[str, float]:
    """Parse a value of --label, such as "cat" or "cat:0.7,dog:0.3"."""
    if not label or label_key(label) in map(label_key, tokenizer.labels):
        return {tokenizer.find_label(label): 1} if label else {}
    weights: dict[str, float] = {}
    for part in filter(None, (_WEIGHTED.fullmatch(part.strip()) for part in label.split(","))):
        name = tokenizer.find_label(part[1].strip())
        weights[name] = weights.get(name, 0) + float(part[2] or 1)
    weights = {name: weight for name, weight in weights.items() if weight}
    if not 0 < len(weights) <= _MAX_LABELS:
        raise CharRNNError(f"--label mixes 1 to {_MAX_LABELS} labels whose weights are above 0.")
    return weights


def for_labels(
    network: Network, tokenizer: Tokenizer, weights: dict[str, float]
) -> tuple[Network, str | None]:
    """Return the network that writes for these labels, and the label that it reads first."""
    first = next(iter(weights), None)
    return Mixture(network, tokenizer, weights) if len(weights) > 1 else network, first
