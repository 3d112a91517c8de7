"""From logits [B, V] to the next characters [B].

The order is temperature, top-k, top-p, min-p; each filter sees what the one before left.
"""

from collections.abc import Iterator

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.inference.network import log_softmax
from charrnn.options import SampleOptions


def with_temperature(logits: Floats, temperature: float) -> Floats:
    """Logits of at most 0, in float64 so that no temperature overflows them."""
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted / max(temperature, 1e-30)


def top_k(logits: Floats, k: int) -> Floats:
    """Keep the k likeliest; of equals, the lower id."""
    kept = logits.copy()
    np.put_along_axis(kept, _likeliest_first(logits)[:, k:], -np.inf, axis=-1)
    return kept


def top_p(logits: Floats, p: float) -> Floats:
    """Keep the fewest of the likeliest whose probabilities add up to at least p."""
    order = _likeliest_first(logits)
    ranked = np.exp(np.take_along_axis(log_softmax(logits), order, axis=-1))
    before = ranked.cumsum(axis=-1) - ranked
    dropped = np.empty(logits.shape, bool)
    np.put_along_axis(dropped, order, before >= p * (1 - 1e-9), axis=-1)
    return np.where(dropped, -np.inf, logits)


def min_p(logits: Floats, p: float) -> Floats:
    """Keep those at least p times as likely as the likeliest."""
    return np.where(logits < logits.max(axis=-1, keepdims=True) + np.log(p), -np.inf, logits)


def _likeliest_first(logits: Floats) -> Ints:
    return np.argsort(-logits, axis=-1, kind="stable")


class Chooser:
    """Draws by the Gumbel-max trick: the largest of logits + noise falls as the softmax says.

    No probabilities are added up, so none can add up to less than 1.
    """

    def __init__(
        self, options: SampleOptions, rng: np.random.Generator, rows: int, tokenizer: Tokenizer
    ) -> None:
        self._options, shape = options, (rows, len(tokenizer))
        self._draws_only_after = tokenizer.ids.get(" ", -1) if options.sample == 2 else None
        self._greedy = options.sample == 0 or options.temperature == 0
        self._filtered = bool(options.top_k or options.top_p < 1 or options.min_p)
        self._noise = _gumbel(rng, shape, 1.0 if self._filtered else options.temperature)

    def choose(self, logits: Floats, last_ids: Ints) -> Ints:
        if self._greedy:
            return logits.argmax(-1)
        kept = self._filter(logits) if self._filtered else logits
        ids = (kept + next(self._noise)[: len(logits)]).argmax(-1)
        if self._draws_only_after is None:
            return ids
        return np.where(last_ids == self._draws_only_after, ids, logits.argmax(-1))

    def _filter(self, logits: Floats) -> Floats:
        options = self._options
        logits = with_temperature(logits, options.temperature)
        if options.top_k:
            logits = top_k(logits, options.top_k)
        if options.top_p < 1:
            logits = top_p(logits, options.top_p)
        return min_p(logits, options.min_p) if options.min_p else logits


def _gumbel(rng: np.random.Generator, shape: tuple[int, int], scale: float) -> Iterator[Floats]:
    """Scaling the noise up is the same as scaling the logits down by the temperature."""
    steps = max(16_384 // (shape[0] * shape[1]), 1)  # many at once: each call has a cost
    while True:
        uniform = rng.random((steps, *shape), np.float32)
        uniform += np.float32(1e-30)  # it may be 0, which has no logarithm
        yield from np.log(-np.log(uniform)) * np.float32(-scale)
