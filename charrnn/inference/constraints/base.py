"""The interface of one constraint, and `Constraints`, which enforces several at the same time."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from charrnn.arrays import Floats
from charrnn.data.tokenizer import Tokenizer
from charrnn.errors import CharRNNError

State = TypeVar("State", bound=Hashable)
StateKey = tuple[Hashable, ...]

NEVER = np.inf
# A search for a way to satisfy all constraints may take this many more steps than the shortest way.
_THOROUGH_SEARCH_STEPS, _QUICK_SEARCH_STEPS = 40_000, 500
_MAX_CACHED_FLOATS, _MAX_SOLUTIONS = 1 << 19, 200_000


class Constraint(ABC, Generic[State]):
    flag: str  # Error messages use this name.
    start: State  # This is the state after the prompt.
    # If this is false, there are too many states to cache, and only `advance` can forbid a token.
    has_few_states = True

    @abstractmethod
    def advance(self, state: State, token: int) -> State | None:
        """Return the next state, or None to forbid the token.

        This runs only for the sampled token, so None suits a rule that rarely forbids anything.
        """

    def min_tokens_to_accept(self, state: State) -> Floats | float:
        """For each next token [V], return how many more must follow it before the text may end.

        NEVER forbids the token.
        """
        return 0.0

    def min_tokens_at_start(self) -> float:
        """Return how many tokens must follow the prompt before the text may end."""
        return 0

    def logit_bias(self, state: State, tokens_left: int) -> Floats | float:
        """For each next token [V], estimate the log-probability that the model then meets the
        constraint by itself. Only the differences between states and between tokens matter."""
        return 0.0

    def stage(self, state: State) -> float:
        """Return how far the text has got, as a number that never falls."""
        return 0

    def is_terminator(self, state: State) -> bool:
        """Whether the token that led to this state only ends the text, and is not part of it."""
        return False


class ConstraintState(NamedTuple):
    """The progress of one text. It is immutable, so a search can copy, reorder or drop rows."""

    states: tuple[Hashable, ...]  # There is one for each constraint.
    key: StateKey  # States with the same key are assumed to allow the same endings.
    tokens_left: int
    min_tokens_to_accept: float
    is_terminated: bool = False


class _MinTokens(NamedTuple):
    """After each next token, at least `each` [V] more are needed to satisfy every constraint."""

    each: Floats
    least: float
    total: Floats  # [V]. This sum over the constraints falls whenever one of them makes progress.


class Constraints:
    """The intersection of several constraints. It allows a token only if it can find a way to
    satisfy all of them afterwards, within `max_tokens`.

    A search that has other rows to fall back on should set `looks_quickly`. The search for that
    way is then shorter, and it ignores the constraints that rarely forbid a token.
    """

    def __init__(
        self,
        constraints: Sequence[Constraint[Any]],
        tokenizer: Tokenizer,
        max_tokens: int,
        *,
        looks_quickly: bool = False,
    ) -> None:
        self._constraints, self._tokenizer = constraints, tokenizer
        self._has_few_states = [constraint.has_few_states for constraint in constraints]
        self._masking = list(itertools.compress(constraints, self._has_few_states))
        self.masks_tokens = bool(self._masking)
        self._special_token_mask = np.zeros(len(tokenizer), np.float32)
        self._special_token_mask[tokenizer.banned_ids] = NEVER
        cache_size = max(_MAX_CACHED_FLOATS // len(tokenizer), 16)
        self._min_tokens = lru_cache(cache_size)(self._compute_min_tokens)
        self._can_accept = lru_cache(4096)(self._search_for_accept)
        # For each key, an earlier search succeeded with this token, and needed so many tokens.
        self._solutions: dict[StateKey, tuple[int, int]] = {}

        states = tuple(constraint.start for constraint in constraints)
        minimum = max((constraint.min_tokens_at_start() for constraint in constraints), default=0)
        self.start = ConstraintState(states, self._key_of(states), max_tokens, minimum)
        self._looks_quickly = False
        if not self._is_satisfiable():
            raise self.unsatisfiable_error()
        self._looks_quickly = looks_quickly
        self._may_conflict = len(self._masking if looks_quickly else constraints) > 1

    def __bool__(self) -> bool:
        return bool(self._constraints)

    def logit_bias(self, state: ConstraintState) -> Floats:
        """Return the bias [V] to add to the logits. It is minus infinity for forbidden tokens."""
        pairs = zip(self._masking, state.key, strict=True)
        bias = sum(constraint.logit_bias(own, state.tokens_left) for constraint, own in pairs)
        return np.where(self._min_tokens(state.key).each < state.tokens_left, bias, -np.inf)

    def advance(self, state: ConstraintState, token: int) -> ConstraintState | None:
        """Return the next state, or None if the token is forbidden or leads to a dead end."""
        next_state = self._transition(state, token)
        if next_state is None or not next_state.min_tokens_to_accept or not self._may_conflict:
            return next_state
        # Each constraint can still be satisfied on its own, but perhaps not all of them together.
        is_solved = self._looks_quickly and self._is_solved(next_state)
        return next_state if is_solved or self._can_accept(next_state) else None

    def after(self, tokens: Iterable[int]) -> "Constraints":
        """Return the constraints on the rest of a text that a search has begun with these."""
        rest = copy.copy(self)
        for token in tokens:
            rest.start = self._transition(rest.start, token) or rest.start
        return rest

    def is_finished(self, state: ConstraintState) -> bool:
        """Whether no more tokens may follow."""
        return state.is_terminated or self._min_tokens(state.key).least >= state.tokens_left

    def stage(self, state: ConstraintState) -> float:
        pairs = zip(self._masking, state.key, strict=True)
        return sum(constraint.stage(own) for constraint, own in pairs)

    def end_early(self, state: ConstraintState) -> ConstraintState:
        """Finish a text for which `advance` refused every token, or fail if it may not end here."""
        # The search for dead ends is approximate, so a text can still get stuck. Constraints that
        # only forbid tokens give no reason to return a shorter text than the user asked for.
        if state.min_tokens_to_accept or not self.masks_tokens:
            raise self.unsatisfiable_error()
        return state._replace(is_terminated=True)

    def unsatisfiable_error(self) -> CharRNNError:
        flags = dict.fromkeys(constraint.flag for constraint in self._conflicting())
        return CharRNNError(
            f"No text of up to {self.start.tokens_left:,} more characters was found that satisfies "
            f"{' and '.join(filter(None, flags))}. Remove or relax one constraint."
        )

    def _conflicting(self) -> Sequence[Constraint[Any]]:
        """Return one constraint or a pair that can't be satisfied, or else all the constraints."""
        for size in range(1, min(len(self._constraints), 3)):
            for subset in itertools.combinations(self._constraints, size):
                if not _Trial(subset, self._tokenizer, self.start.tokens_left).succeeds:
                    return subset
        return self._constraints

    def _is_satisfiable(self) -> bool:
        minimum = self.start.min_tokens_to_accept
        return not minimum or (minimum <= self.start.tokens_left and self._can_accept(self.start))

    def _key_of(self, states: tuple[Hashable, ...]) -> StateKey:
        return tuple(itertools.compress(states, self._has_few_states))

    def _compute_min_tokens(self, key: StateKey) -> _MinTokens:
        largest = total = self._special_token_mask
        for constraint, own in zip(self._masking, key, strict=True):
            min_tokens = constraint.min_tokens_to_accept(own)
            largest, total = np.maximum(largest, min_tokens), total + min_tokens
        return _MinTokens(largest, float(largest.min()), total)

    def _transition(self, state: ConstraintState, token: int) -> ConstraintState | None:
        states, is_terminated = [], False
        for constraint, own in zip(self._constraints, state.states, strict=True):
            if (next_own := constraint.advance(own, token)) is None:
                return None
            states.append(next_own)
            is_terminated = is_terminated or constraint.is_terminator(next_own)
        all_states, tokens_left = tuple(states), state.tokens_left - 1
        if is_terminated and not state.min_tokens_to_accept:
            return ConstraintState(all_states, state.key, tokens_left, 0, is_terminated=True)
        min_tokens = self._min_tokens(state.key).each.item(token)
        return ConstraintState(all_states, self._key_of(all_states), tokens_left, min_tokens)

    def _is_solved(self, state: ConstraintState) -> bool:
        return state.key in self._solutions and self._solutions[state.key][1] <= state.tokens_left

    def _search_for_accept(self, start: ConstraintState) -> bool:
        """Search depth first for any continuation that satisfies all the constraints."""
        path = [(start, self._successors(start))]
        tokens: list[int] = []
        visited = {start.key: start.tokens_left}  # The value is the most tokens left.
        shortest = int(min(start.min_tokens_to_accept, start.tokens_left))
        extra_steps = _QUICK_SEARCH_STEPS if self._looks_quickly else _THOROUGH_SEARCH_STEPS
        for _ in range(shortest + extra_steps):
            state, successors = path[-1]
            token = next(successors, None)
            if token is None:
                if not tokens:
                    break
                del path[-1], tokens[-1]
                continue
            next_state = self._transition(state, token)
            if next_state is None:
                continue
            is_solved = self._looks_quickly and self._is_solved(next_state)
            if is_solved or not next_state.min_tokens_to_accept:
                needed = self._solutions[next_state.key][1] if is_solved else 0
                self._remember([ancestor.key for ancestor, _ in path], [*tokens, token], needed)
                return True
            if visited.get(next_state.key, 0) < next_state.tokens_left:
                visited[next_state.key] = next_state.tokens_left
                path.append((next_state, self._successors(next_state)))
                tokens.append(token)
        return False

    def _remember(self, keys: list[StateKey], tokens: list[int], needed_after: int) -> None:
        if len(self._solutions) > _MAX_SOLUTIONS:
            self._solutions.clear()
        for index, (key, token) in enumerate(zip(keys, tokens, strict=True)):
            self._solutions[key] = token, len(tokens) - index + needed_after

    def _successors(self, state: ConstraintState) -> Iterator[int]:
        """Yield the allowed tokens: first one that succeeded before, then the nearest to an end."""
        min_tokens = self._min_tokens(state.key)
        if state.key in self._solutions:
            good_token, _ = self._solutions[state.key]
            if min_tokens.each[good_token] < state.tokens_left:
                yield good_token
        allowed = np.flatnonzero(min_tokens.each < state.tokens_left)
        yield from allowed[min_tokens.total[allowed].argsort(kind="stable")].tolist()


class _Trial(Constraints):
    """Tests whether a few constraints can be satisfied, without raising an error."""

    def _is_satisfiable(self) -> bool:
        self.succeeds = super()._is_satisfiable()
        return True
