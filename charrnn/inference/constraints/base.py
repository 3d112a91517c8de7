"""The interface of one constraint, and `Constraints`, which enforces several at the same time."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from charrnn.arrays import Floats
from charrnn.data.tokenizer import Tokenizer
from charrnn.errors import CharRNNError

State = TypeVar("State", bound=Hashable)
StateKey = tuple[Hashable, ...]

NEVER = np.inf
_MAX_EXTRA_SEARCH_STEPS = 40_000  # A search may take this many more steps than the shortest path.
_MAX_CACHED_FLOATS = 1 << 19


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
        """Return a bias [V] that favours the tokens after which the constraint is easy to meet."""
        return 0.0

    def is_terminator(self, state: State) -> bool:
        """Whether the token that led to this state only ends the text, and is not part of it."""
        return False


class ConstraintState(NamedTuple):
    """The progress of one text. It is immutable, so a search can copy, reorder or drop rows."""

    states: tuple[Hashable, ...]  # There is one for each constraint.
    tokens_left: int
    min_tokens_to_accept: float


class Constraints:
    """The intersection of several constraints. It allows a token only if it can find a way to
    satisfy all of them afterwards, within `max_tokens`."""

    def __init__(
        self, constraints: Sequence[Constraint[Any]], tokenizer: Tokenizer, max_tokens: int
    ) -> None:
        self._constraints = constraints
        self._has_few_states = [constraint.has_few_states for constraint in constraints]
        self._special_token_mask = np.zeros(len(tokenizer), np.float32)
        self._special_token_mask[tokenizer.banned_ids] = NEVER
        cache_size = max(_MAX_CACHED_FLOATS // len(tokenizer), 16)
        self._min_tokens = lru_cache(cache_size)(self._compute_min_tokens)
        self._can_accept = lru_cache(4096)(self._search_for_accept)
        self._good_tokens: dict[StateKey, int] = {}  # These led to success in earlier searches.

        states = tuple(constraint.start for constraint in constraints)
        minimum = max((constraint.min_tokens_at_start() for constraint in constraints), default=0)
        self.start = ConstraintState(states, max_tokens, minimum)
        if minimum and not self._can_accept(self.start):
            raise self._unsatisfiable_error()

    def __bool__(self) -> bool:
        return bool(self._constraints)

    def logit_bias(self, state: ConstraintState) -> Floats:
        """Return the bias [V] to add to the logits. It is minus infinity for forbidden tokens."""
        pairs = zip(self._constraints, state.states, strict=True)
        bias = sum(constraint.logit_bias(own, state.tokens_left) for constraint, own in pairs)
        min_tokens, _ = self._min_tokens(self._state_key(state))
        return np.where(min_tokens < state.tokens_left, bias, -np.inf)

    def advance(self, state: ConstraintState, token: int) -> ConstraintState | None:
        """Return the next state, or None if the token is forbidden or leads to a dead end."""
        next_state = self._transition(state, token)
        if next_state is None or not next_state.min_tokens_to_accept or len(self._constraints) == 1:
            return next_state
        # Each constraint can still be satisfied on its own, but perhaps not all of them together.
        return next_state if self._can_accept(next_state) else None

    def is_finished(self, state: ConstraintState) -> bool:
        """Whether no more tokens may follow."""
        _, minimum = self._min_tokens(self._state_key(state))
        return minimum >= state.tokens_left

    def is_terminator(self, state: ConstraintState) -> bool:
        pairs = zip(self._constraints, state.states, strict=True)
        return any(constraint.is_terminator(own) for constraint, own in pairs)

    def end_early(self, state: ConstraintState) -> ConstraintState:
        """Finish a text for which `advance` refused every token, or fail if it may not end here."""
        # The search for dead ends is approximate, so a text can still get stuck. Constraints that
        # only forbid tokens give no reason to return a shorter text than the user asked for.
        if state.min_tokens_to_accept or not any(self._has_few_states):
            raise self._unsatisfiable_error()
        return state._replace(tokens_left=0)

    def _unsatisfiable_error(self) -> CharRNNError:
        flags = " and ".join(dict.fromkeys(constraint.flag for constraint in self._constraints))
        return CharRNNError(
            f"No text of up to {self.start.tokens_left:,} more characters was found that satisfies "
            f"{flags}. Remove or relax one constraint."
        )

    def _state_key(self, state: ConstraintState) -> StateKey:
        """Return the memoisation key. States with one key are assumed to allow the same endings."""
        return tuple(itertools.compress(state.states, self._has_few_states))

    def _compute_min_tokens(self, key: StateKey) -> tuple[Floats, float]:
        """Return the largest `min_tokens_to_accept` [V] of the constraints, and its minimum."""
        min_tokens = self._special_token_mask
        constraints = itertools.compress(self._constraints, self._has_few_states)
        for constraint, own in zip(constraints, key, strict=True):
            min_tokens = np.maximum(min_tokens, constraint.min_tokens_to_accept(own))
        return min_tokens, float(min_tokens.min())

    def _transition(self, state: ConstraintState, token: int) -> ConstraintState | None:
        pairs = zip(self._constraints, state.states, strict=True)
        states = tuple(constraint.advance(own, token) for constraint, own in pairs)
        if None in states:
            return None
        min_tokens, _ = self._min_tokens(self._state_key(state))
        return ConstraintState(states, state.tokens_left - 1, float(min_tokens[token]))

    def _search_for_accept(self, start: ConstraintState) -> bool:
        """Search depth first for any continuation that satisfies all the constraints."""
        path = [(start, self._successors(start))]
        tokens: list[int] = []
        visited = {self._state_key(start): start.tokens_left}  # The value is the most tokens left.
        shortest = int(min(start.min_tokens_to_accept, start.tokens_left))
        for _ in range(shortest + _MAX_EXTRA_SEARCH_STEPS):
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
            if not next_state.min_tokens_to_accept:
                keys = (self._state_key(ancestor) for ancestor, _ in path)
                self._good_tokens.update(zip(keys, [*tokens, token], strict=True))
                return True
            key = self._state_key(next_state)
            if visited.get(key, 0) < next_state.tokens_left:
                visited[key] = next_state.tokens_left
                path.append((next_state, self._successors(next_state)))
                tokens.append(token)
        return False

    def _successors(self, state: ConstraintState) -> Iterator[int]:
        """Yield the allowed tokens: first one that succeeded before, then the nearest to an end."""
        key = self._state_key(state)
        min_tokens, _ = self._min_tokens(key)
        good_token = self._good_tokens.get(key)
        if good_token is not None and min_tokens[good_token] < state.tokens_left:
            yield good_token
        allowed = np.flatnonzero(min_tokens < state.tokens_left)
        yield from allowed[min_tokens[allowed].argsort(kind="stable")].tolist()
