"""The searches that compare many continuations of one prompt: particles, and beam search.

At every step, each hypothesis is extended by every token, and only a few of these children are
kept. Beam search keeps those with the highest weights. The particle search (sequential Monte
Carlo) keeps a random selection, which makes its result a sample from this distribution:

    probability of the whole text ** (1 / temperature) * potentials, if it meets the constraints

Two things bend that towards the training text: lines and records end with the model's own
probabilities, and the particles may disagree only about the last `horizon` characters.

Plain sampling applies the temperature to one token at a time, so it can't give up a word that has
led somewhere unlikely. This search can, and it also weighs text that a constraint forces.

A hypothesis that has reached a later stage of the constraints, such as the text after a gap, waits
until the others have caught up. So hypotheses compete only with those that have done as much.
"""

import heapq
import itertools
import math
import os
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from charrnn.arrays import Floats
from charrnn.data.tokenizer import Tokenizer
from charrnn.inference.constraints.base import Constraints, ConstraintState
from charrnn.inference.generate import Hypothesis, Search
from charrnn.inference.network import log_softmax
from charrnn.inference.potentials import Potential
from charrnn.inference.prompt import PrefillState
from charrnn.inference.sampling import apply_filters, has_filters
from charrnn.options import GenerationConfig

_FINISHED = math.inf  # This is the stage of a finished text.
UNLIKELY_END = 0.03  # An end of a line or record that is less probable than this is a mistake.
MAX_END_BIAS = 2.0
NEGLIGIBLE = 0.25  # A weight is negligible below this fraction of the waiting particles' mean.


@dataclass(slots=True, kw_only=True)
class Particle:
    text: str  # This follows the text that all particles have in common.
    token: int
    state: Floats  # [layers, parts, H]. It does not include `token` yet.
    constraint_state: ConstraintState
    potential_states: list[Any]
    log_prob: float = 0.0
    log_weight: float = 0.0
    # This estimates the cost of meeting the constraints later. It helps to decide which particles
    # survive, but it is not part of the weight.
    lookahead: float = 0.0
    stage: float = 0.0


class Target(NamedTuple):
    """What a search looks for. `accepts` has the last word on a finished text."""

    tokenizer: Tokenizer
    constraints: Constraints
    potentials: Sequence[Potential[Any]] = ()
    accepts: Callable[[Hypothesis], bool] = lambda hypothesis: True


class _Population(Search):
    def __init__(self, start: PrefillState, target: Target, size: int) -> None:
        self._size, (self._label,) = size, start.labels
        self._tokenizer, self._constraints, self._potentials, self._accepts = target
        self._common_text: list[str] = []
        self._waiting = defaultdict[float, list[Particle]](list)  # The key is the stage.
        self._finished: list[Particle] = []
        self._stage, self.state = -math.inf, start.state.copy()
        first = Particle(
            text="",
            token=start.last_ids.item(),
            state=start.state[:, :, 0],
            constraint_state=target.constraints.start,
            potential_states=[potential.start for potential in target.potentials],
        )
        self._continue_with([first] if self._find_stage(first) else [])

    def advance(self, logits: Floats) -> None:
        parents, states = self._running, self.state.copy()
        log_probs = log_softmax(logits.astype(np.float64))  # [B, V]
        lookahead = self._tokenizer.mask_logits(np.zeros_like(log_probs), self.ids)
        if self._constraints.masks_tokens:
            lookahead += [self._constraints.logit_bias(row.constraint_state) for row in parents]
        log_weights = self._child_log_weights(log_probs, lookahead)

        def make_child(index: int) -> Particle | None:
            row, token = divmod(index, log_probs.shape[1])
            parent = parents[row]
            constraint_state = self._constraints.advance(parent.constraint_state, token)
            if constraint_state is None:
                return None
            child = Particle(
                text=parent.text,
                token=token,
                state=states[:, :, row],
                constraint_state=constraint_state,
                potential_states=parent.potential_states.copy(),
                log_prob=parent.log_prob,
                log_weight=log_weights.item(index),
                lookahead=lookahead.item(index),
            )
            if not constraint_state.is_terminated:
                self._append_token(child, log_probs.item(index))
            return child if self._find_stage(child) else None

        scores = (log_weights + lookahead).ravel()
        self._continue_with(self._select(scores, make_child, self._waiting_particles()))

    def pop_final_text(self) -> str:
        text, self._common_text = "".join(self._common_text), []
        return text

    @abstractmethod
    def _child_log_weights(self, log_probs: Floats, lookahead: Floats) -> Floats:
        """Return the log weight [B, V] of each running particle, extended by each token."""

    @abstractmethod
    def _select(
        self, scores: Floats, make: Callable[[int], Particle | None], rivals: Sequence[Particle]
    ) -> list[Particle]:
        """Return at most `size` of the candidates that `scores` lists and `make` builds.

        A candidate may also be dropped because it is far behind the `rivals`.
        """

    def _append_token(self, child: Particle, log_prob: float) -> None:
        text = self._tokenizer.output_texts[child.token]
        child.text += text
        child.log_prob += log_prob
        states = child.potential_states
        for index, potential in enumerate(self._potentials):
            states[index], log_factor = potential.advance(states[index], child.token, text)
            child.log_weight += log_factor

    def _find_stage(self, particle: Particle) -> bool:
        """Set the particle's stage, and return whether it is still a candidate."""
        constraints, state = self._constraints, particle.constraint_state
        if particle.log_weight == -math.inf:
            return False
        if not (self._ends_record(particle) or constraints.is_finished(state)):
            particle.stage = constraints.stage(state)
            return True
        particle.stage, particle.lookahead = _FINISHED, 0.0
        for potential, own in zip(self._potentials, particle.potential_states, strict=True):
            particle.log_weight += potential.finish(own)
        return particle.log_weight > -math.inf and self._accepts(self._hypothesis(particle))

    def _ends_record(self, particle: Particle) -> bool:
        is_start = particle.constraint_state is self._constraints.start
        return particle.token == self._tokenizer.end_id and not is_start

    def _hypothesis(self, particle: Particle) -> Hypothesis:
        state = particle.constraint_state
        ended = self._ends_record(particle) or state.is_terminated or state.tokens_left > 0
        text = "".join(self._common_text) + particle.text
        return Hypothesis(text, particle.log_prob, ended, self._label)

    def _continue_with(self, particles: list[Particle]) -> None:
        """Make the next batch. When a stage has no particles left, the next one begins."""
        running = []
        for particle in particles:
            if particle.stage <= self._stage:
                running.append(particle)
                continue
            particle.state = particle.state.copy()  # A view would keep its whole batch in memory.
            pool = self._finished if particle.stage == _FINISHED else self._waiting[particle.stage]
            pool.append(particle)
            if len(pool) > 3 * self._size:
                pool[:] = self._shrink(pool)
        while self._waiting and not running:
            self._stage = min(self._waiting)
            running = self._shrink(self._waiting.pop(self._stage))

        self._running = running
        self._settle_text()
        self.ids = np.array([particle.token for particle in self._running], np.int64)
        if self._running:
            same_size = self.state if len(self.ids) == self.state.shape[2] else None
            self.state = np.stack([row.state for row in self._running], axis=2, out=same_size)

    def _shrink(self, pool: list[Particle]) -> list[Particle]:
        return self._select(_scores(pool), pool.__getitem__, rivals=())

    def _waiting_particles(self) -> list[Particle]:
        return list(itertools.chain(self._finished, *self._waiting.values()))

    def _settle_text(self) -> None:
        """Move out the text that all particles share, so that a step takes constant time."""
        particles = self._running + self._waiting_particles()
        if common := os.path.commonprefix([row.text for row in particles]):  # noqa: RUF071
            self._common_text.append(common)
            for particle in particles:
                particle.text = particle.text[len(common) :]


class ParticleSearch(_Population):
    def __init__(
        self,
        start: PrefillState,
        target: Target,
        options: GenerationConfig,
        rng: np.random.Generator,
    ) -> None:
        self._options, self._rng, ids = options, rng, target.tokenizer.ids
        self._end_ids = [ids[end] for end in ("\n", target.tokenizer.end_token) if end in ids]
        self._keeps_lengths = options.temperature < 1
        super().__init__(start, target, options.particles)

    def results(self) -> list[Hypothesis]:
        return [self._hypothesis(self._draw(self._finished))] if self._finished else []

    def _child_log_weights(self, log_probs: Floats, lookahead: Floats) -> Floats:
        parents = np.array([[particle.log_weight] for particle in self._running])
        bias = np.zeros_like(log_probs)
        for index, potential in enumerate(self._potentials):
            states = [particle.potential_states[index] for particle in self._running]
            log_probs = potential.revise(states, log_probs)
            bias += potential.bias(states)
        sharpened = log_probs / max(self._options.temperature, 1e-6) + bias
        log_weights = parents + sharpened
        # Sharpening lowers every weight at every step, which would favour texts that end early. So
        # the total weight is restored, before the constraints take any of it away. The ends of
        # lines and records keep the model's own probabilities, and so the text's lengths.
        if self._keeps_lengths:
            ends = log_probs[:, self._end_ids]
            ends += 2 * ends - np.logaddexp(2 * ends, 2 * math.log(UNLIKELY_END))
            ends += parents + np.minimum(bias[:, self._end_ids], MAX_END_BIAS)
            log_probs, log_weights[:, self._end_ids] = log_probs.copy(), -np.inf
            log_probs[:, self._end_ids] = -np.inf
            if (others := _log_sum(parents + log_probs)) > -math.inf:
                log_weights += others - _log_sum(log_weights)
            log_weights[:, self._end_ids] = ends
        log_weights += _log_sum(parents) - _log_sum(log_weights)
        if has_filters(self._options):
            allowed = np.where(np.isneginf(lookahead), -np.inf, sharpened + lookahead)
            log_weights[np.isneginf(apply_filters(allowed, self._options))] = -np.inf
        return log_weights

    def _select(
        self, scores: Floats, make: Callable[[int], Particle | None], rivals: Sequence[Particle]
    ) -> list[Particle]:
        """This is priority sampling (Duffield, Lund and Thorup, 2007). Unlike ordinary resampling,
        it never keeps a particle twice, so no row of the batch is wasted on a duplicate."""
        threshold = -math.inf
        if rivals:
            threshold = _log_sum(_scores(rivals)) + math.log(NEGLIGIBLE / self._size)
        priorities = scores + self._rng.standard_exponential(len(scores))
        kept: list[tuple[Particle, float]] = []
        for index in _best_first(priorities, threshold, self._size):
            if particle := make(index):
                if len(kept) == self._size:
                    threshold = priorities.item(index)
                    break
                kept.append((particle, scores.item(index)))
        # A particle below the threshold was kept by luck, and stands for the others like it.
        for particle, score in kept:
            particle.log_weight += max(threshold - score, 0.0)
        return [particle for particle, _ in kept]

    def _settle_text(self) -> None:
        if self._running and len(self._running[0].text) > self._options.horizon:
            chosen = self._draw(self._running + self._waiting_particles())
            prefix = chosen.text[: self._options.horizon // 2]
            for pool in self._running, self._finished, *self._waiting.values():
                pool[:] = [particle for particle in pool if particle.text.startswith(prefix)]
            if not self._running:
                self._continue_with([])
        super()._settle_text()

    def _draw(self, particles: Sequence[Particle]) -> Particle:
        noise = self._rng.gumbel(size=len(particles))
        return particles[int((_scores(particles) + noise).argmax())]


class BeamSearch(_Population):
    """Its results are the most likely texts that it has found, the best one first."""

    def __init__(self, start: PrefillState, target: Target, options: GenerationConfig) -> None:
        self._num_results = options.num_samples
        super().__init__(start, target, options.beam_width or 1)

    def results(self) -> list[Hypothesis]:
        ranked = sorted(self._finished, key=lambda particle: -particle.log_weight)
        return list(dict.fromkeys(map(self._hypothesis, ranked)))[: self._num_results]

    def _child_log_weights(self, log_probs: Floats, lookahead: Floats) -> Floats:
        return log_probs + [[particle.log_weight] for particle in self._running]

    def _select(
        self, scores: Floats, make: Callable[[int], Particle | None], rivals: Sequence[Particle]
    ) -> list[Particle]:
        candidates = filter(None, map(make, _best_first(scores, -math.inf, self._size)))
        best = list(itertools.islice(candidates, self._size))
        # More tokens only lower a weight, so a hypothesis that is behind can never catch up.
        is_last_stage = all(rival.stage == _FINISHED for rival in rivals)
        needed = self._num_results if is_last_stage else self._size
        ahead = heapq.nlargest(needed, (rival.log_weight for rival in rivals))
        if len(ahead) < needed:
            return best
        return [particle for particle in best if particle.log_weight > ahead[-1]]


def _scores(particles: Sequence[Particle]) -> Floats:
    return np.array([particle.log_weight + particle.lookahead for particle in particles])


def _log_sum(log_values: Floats) -> float:
    if (largest := log_values.max()) == -math.inf:
        return -math.inf
    return float(largest + np.log(np.exp(log_values - largest).sum()))


def _best_first(scores: Floats, above: float, expected: int) -> Iterator[int]:
    """Yield the indices of the scores that are greater than `above`, from the highest down.

    The caller usually stops after about `expected` of them, so the rest are sorted only on demand.
    """
    sort_first = min(2 * expected, len(scores) - 1)
    partitioned = np.argpartition(-scores, sort_first)
    for part in partitioned[:sort_first], partitioned[sort_first:]:
        part = part[scores[part] > above]
        yield from part[np.lexsort((part, -scores[part]))].tolist()
