"""Plain sampling, which chooses each row's next token from its logits alone.

The filters run in the order temperature, top-k, top-p, min-p. Each one works on the result of the
one before, and removes a token by setting its logit to minus infinity.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data.tokenizer import Tokenizer
from charrnn.inference.constraints.base import Constraints
from charrnn.inference.generate import Hypothesis, Search
from charrnn.inference.network import log_softmax, token_log_probs
from charrnn.inference.prompt import PrefillState
from charrnn.options import GenerationConfig

PAD = -1  # This takes the place of a token once a text has ended.
_NOISE_BLOCK_SIZE = 16_384


class PlainSampling(Search):
    """Each row of `start` becomes one sample. A streamed sample needs no log-probability."""

    def __init__(
        self,
        start: PrefillState,
        options: GenerationConfig,
        rng: np.random.Generator,
        *,
        tokenizer: Tokenizer,
        constraints: Constraints,
        is_streamed: bool = False,
    ) -> None:
        self.ids, self.state, self._labels = start.last_ids, start.state, start.labels
        self._tokenizer, self._constraints, self._is_streamed = tokenizer, constraints, is_streamed
        size = len(self.ids)
        self._sampler = TokenSampler(options, rng, size, tokenizer)
        self._rows = np.arange(size)  # These are the indices of the rows that are still running.
        self._constraint_states = [constraints.start] * size
        self._tokens_left = constraints.start.tokens_left
        self._columns: list[Ints] = []  # Each step adds the ids [size] that it has sampled.
        self._log_probs, self._ended = np.zeros(size), np.zeros(size, bool)
        if constraints.is_finished(constraints.start):
            self._keep_rows([False] * size)

    def advance(self, logits: Floats) -> None:
        allowed = self._tokenizer.mask_logits(logits, self.ids)  # This masks tokens such as <unk>.
        if self._constraints:
            self.ids = self._sample_constrained(allowed)
        else:
            self.ids = self._sampler.sample(allowed, self.ids)
        self._tokens_left -= 1

        column = self.ids
        if not self._is_streamed:
            column = np.full(len(self._labels), PAD, np.int32)
            column[self._rows] = self.ids
            log_probs = token_log_probs(logits, self.ids)
            self._log_probs[self._rows] += np.where(self.ids == PAD, 0, log_probs)
        self._columns.append(column)
        if not all(running := self._is_running()):
            self._keep_rows(running)

    def pop_final_text(self) -> str:
        tokens, self._columns = [column.item() for column in self._columns], []
        return "".join(self._tokenizer.output_texts[token] for token in tokens if token != PAD)

    def results(self) -> list[Hypothesis]:
        table = np.array(self._columns, np.int32).reshape(-1, len(self._labels)).T  # [size, steps]
        texts = [self._tokenizer.decode_output(ids[ids != PAD]) for ids in table]
        log_probs, ended = self._log_probs.tolist(), self._ended.tolist()
        return list(map(Hypothesis, texts, log_probs, ended, self._labels))

    def _sample_constrained(self, logits: Floats) -> Ints:
        """Sample one token for each row, and advance the constraints' states."""
        constraints, states = self._constraints, self._constraint_states
        logits = logits + np.array([constraints.logit_bias(state) for state in states])
        ids = self._sampler.sample(logits, self.ids)
        for row, state in enumerate(states):
            # Some checks are too slow to run on the whole vocabulary, so they run only on the
            # sampled token. If it fails, it is masked and the row is sampled again.
            while (next_state := constraints.advance(state, int(ids[row]))) is None:
                logits[row, ids[row]] = -np.inf
                if np.isneginf(logits[row]).all():
                    break
                (ids[row],) = self._sampler.sample(logits[[row]], self.ids[[row]])
            if next_state is None or next_state.is_terminated:
                ids[row] = PAD
            states[row] = next_state or constraints.end_early(state)
        return ids

    def _is_running(self) -> list[bool]:
        """A row runs until it samples the end of a record, or until a constraint ends it."""
        end_id = self._tokenizer.end_id
        if not self._constraints:
            return [token != end_id and self._tokens_left > 0 for token in self.ids.tolist()]
        return [
            token != end_id and not self._constraints.is_finished(state)
            for token, state in zip(self.ids.tolist(), self._constraint_states, strict=True)
        ]

    def _keep_rows(self, running: list[bool]) -> None:
        """A finished row leaves the batch, so that it costs no more time."""
        keep = np.array(running)
        ended = (self.ids == self._tokenizer.end_id) | (self._tokens_left > 0)
        self._ended[self._rows] = ended
        self._rows, self.ids = self._rows[keep], self.ids[keep]
        self.state = self.state.compress(keep, axis=2)
        self._constraint_states = list(itertools.compress(self._constraint_states, running))


class TokenSampler:
    """Samples from softmax(logits / temperature) with the Gumbel-max trick.

    The argmax of the logits plus Gumbel noise has exactly that distribution. Unlike a cumulative
    sum of probabilities, it cannot fail because rounding leaves the total below 1.
    """

    def __init__(
        self,
        options: GenerationConfig,
        rng: np.random.Generator,
        batch_size: int,
        tokenizer: Tokenizer,
    ) -> None:
        self._options = options
        self._is_greedy = options.sample == 0 or options.temperature == 0
        self._has_filters = has_filters(options)
        self._space_id = tokenizer.ids.get(" ", -1)
        # Multiplying the noise by the temperature gives the same argmax as dividing the logits by
        # it, and costs nothing per step. Only the filters need the divided logits.
        scale = 1.0 if self._has_filters else options.temperature
        self._noise = _gumbel_noise(rng, (batch_size, len(tokenizer)), scale)

    def sample(self, logits: Floats, last_ids: Ints) -> Ints:
        if self._is_greedy:
            return logits.argmax(-1)
        filtered = logits
        if self._has_filters:
            scaled = with_temperature(logits, self._options.temperature)
            filtered = apply_filters(scaled, self._options)
        ids = (filtered + next(self._noise)[: len(logits)]).argmax(-1)
        if self._options.sample == 2:  # This mode is random after a space, and greedy elsewhere.
            return np.where(last_ids == self._space_id, ids, logits.argmax(-1))
        return ids


def has_filters(options: GenerationConfig) -> bool:
    return bool(options.top_k or options.top_p < 1 or options.min_p)


def apply_filters(logits: Floats, options: GenerationConfig) -> Floats:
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
