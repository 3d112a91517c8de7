"""Choosing the next token ids [B] from the logits [B, V].

The filters run in the order temperature, top-k, top-p, min-p. Each one works on the result of the
one before, and removes a token by setting its logit to minus infinity.
"""

from collections.abc import Iterator

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data.tokenizer import Tokenizer
from charrnn.inference.numpy_model import log_softmax
from charrnn.options import SampleOptions

_NOISE_BLOCK_SIZE = 16_384


class TokenSampler:
    """Samples from softmax(logits / temperature) with the Gumbel-max trick.

    The argmax of the logits plus Gumbel noise has exactly that distribution. Unlike a cumulative
    sum of probabilities, it cannot fail because rounding leaves the total below 1.
    """

    def __init__(
        self,
        options: SampleOptions,
        rng: np.random.Generator,
        batch_size: int,
        tokenizer: Tokenizer,
    ) -> None:
        self._options = options
        self._is_greedy = options.sample == 0 or options.temperature == 0
        self._has_filters = bool(options.top_k or options.top_p < 1 or options.min_p)
        self._space_id = tokenizer.ids.get(" ", -1)
        # Multiplying the noise by the temperature gives the same argmax as dividing the logits by
        # it, and costs nothing per step. Only the filters need the divided logits.
        scale = 1.0 if self._has_filters else options.temperature
        self._noise = _gumbel_noise(rng, (batch_size, len(tokenizer)), scale)

    def sample(self, logits: Floats, last_ids: Ints) -> Ints:
        if self._is_greedy:
            return logits.argmax(-1)
        filtered = self._filter(logits) if self._has_filters else logits
        ids = (filtered + next(self._noise)[: len(logits)]).argmax(-1)
        if self._options.sample == 2:  # This mode is random after a space, and greedy elsewhere.
            return np.where(last_ids == self._space_id, ids, logits.argmax(-1))
        return ids

    def _filter(self, logits: Floats) -> Floats:
        options = self._options
        logits = with_temperature(logits, options.temperature)
        if options.top_k:
            logits = top_k(logits, options.top_k)
        if options.top_p < 1:
            logits = top_p(logits, options.top_p)
        if options.min_p:
            logits = min_p(logits, options.min_p)
        return logits


def with_temperature(logits: Floats, temperature: float) -> Floats:
    """Divide by the temperature. The shift and float64 keep a tiny one from overflowing."""
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted / max(temperature, 1e-30)


def top_k(logits: Floats, k: int) -> Floats:
    """Keep the k most likely tokens. In a tie, the lower id wins."""
    kept = logits.copy()
    np.put_along_axis(kept, _argsort_descending(logits)[:, k:], -np.inf, axis=-1)
    return kept


def top_p(logits: Floats, p: float) -> Floats:
    """Keep the smallest set of most likely tokens whose probabilities add up to at least p."""
    order = _argsort_descending(logits)
    probs = np.exp(np.take_along_axis(log_softmax(logits), order, axis=-1))
    mass_before = probs.cumsum(axis=-1) - probs
    dropped = np.empty(logits.shape, bool)
    np.put_along_axis(dropped, order, mass_before >= p * (1 - 1e-9), axis=-1)
    return np.where(dropped, -np.inf, logits)


def min_p(logits: Floats, p: float) -> Floats:
    """Keep the tokens whose probability is at least p times that of the most likely token."""
    return np.where(logits < logits.max(axis=-1, keepdims=True) + np.log(p), -np.inf, logits)


def _argsort_descending(logits: Floats) -> Ints:
    return np.argsort(-logits, axis=-1, kind="stable")


def _gumbel_noise(
    rng: np.random.Generator, shape: tuple[int, int], scale: float
) -> Iterator[Floats]:
    """Yield each step's noise. It is made for many steps at once, as NumPy calls are slow."""
    steps = max(_NOISE_BLOCK_SIZE // (shape[0] * shape[1]), 1)
    while True:
        uniform = rng.random((steps, *shape), np.float32)
        uniform += np.float32(1e-30)  # This avoids log(0).
        yield from np.log(-np.log(uniform)) * np.float32(-scale)
