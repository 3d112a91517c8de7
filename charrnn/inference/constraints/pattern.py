"""--pattern: the whole sample, with its prime, matches a regular expression."""

from collections.abc import Callable

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.corpus.lookalikes import unknown_with_hints
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.errors import CharRNNError
from charrnn.inference.constraints.base import NEVER, Constraint
from charrnn.inference.constraints.lookahead import Lookahead
from charrnn.inference.constraints.regex import DEAD, START, automaton_of


class Pattern(Constraint[int]):
    """One more state than the expression has comes after the token that closes the text."""

    flag = "--pattern"

    def __init__(self, pattern: str, tokenizer: Tokenizer, prime: str) -> None:
        table, accepts, kind_of, literals = automaton_of(pattern, tokenizer.tokens)
        self._closed, self._has_records = len(table), tokenizer.has_records
        if tokenizer.has_records:
            closers, may_close = np.arange(len(tokenizer)) == tokenizer.end_id, accepts
        else:  # in the last word that the pattern allows, the text ends as the model ends that word
            closers = np.array([token.isspace() for token in tokenizer.tokens])
            takes_blank = (table[:, kind_of[closers]] != DEAD).any(axis=1)
            is_last_word = (_distances(table, takes_blank) == NEVER) & (table != DEAD).any(axis=1)
            may_close = accepts & is_last_word

        # Three times the kinds: as they were, as closers, and as tokens that are never written.
        closing = np.where(may_close[:, None], self._closed, table * (not tokenizer.has_records))
        kind_of = kind_of + closers * table.shape[1]
        kind_of[tokenizer.never_written] = 2 * table.shape[1]
        used, self._kind_of = np.unique(kind_of, return_inverse=True)
        columns = np.hstack([table, closing, np.full_like(table, DEAD)])[:, used]
        self._table = np.vstack([columns, np.full(len(used), DEAD)])
        self._accepts = np.append(accepts, True)
        self._distances = _distances(self._table, self._accepts)

        self.start = START
        self._lookahead: Lookahead | None = None
        if self.start_needs() == NEVER:
            unknown = tokenizer.missing("".join(literals))
            reason = f": it doesn't know {unknown_with_hints(unknown, tokenizer)}" * bool(unknown)
            raise CharRNNError(f"--pattern matches nothing that this model can write{reason}.")
        for token in tokenizer.encode(prime):
            self.start = self.after(self.start, token)
        if self.start_needs() == NEVER or self.start == self._closed:
            raise CharRNNError(
                "No match of --pattern begins with the prime. The pattern is for the whole "
                "sample, so put the prime's text, or .*, at its start."
            )

    def look_ahead(self, pair_odds: Callable[[Ints], Floats], room: int) -> None:
        """`pair_odds` says how the model would go on; see `Lookahead`."""
        is_closed = np.arange(len(self._table)) == self._closed
        goals = is_closed if self._has_records else self._accepts
        self._lookahead = Lookahead(self._table, goals, self._kind_of, pair_odds, room)

    def after(self, state: int, token: int) -> int:
        return int(self._table[state, self._kind_of[token]])

    def needs(self, state: int) -> Floats:
        return self._distances[self._table[state]][self._kind_of]

    def start_needs(self) -> float:
        return float(self._distances[self.start])

    def lean(self, state: int, room: int) -> Floats | float:
        return self._lookahead.lean(state, room) if self._lookahead else 0.0

    def hides(self, state: int) -> bool:
        return state == self._closed and not self._has_records


def _distances(table: Ints, goals: np.ndarray) -> Floats:
    """From each state, the fewest tokens to one of the goals."""
    sources: list[list[int]] = [[] for _ in table]
    for state, row in enumerate(table.tolist()):
        for target in set(row):
            sources[target].append(state)
    distances, reached = np.where(goals, 0, NEVER), np.flatnonzero(goals).tolist()
    for state in reached:  # which grows meanwhile
        for source in sources[state]:
            if distances[source] == NEVER:
                distances[source] = distances[state] + 1
                reached.append(source)
    return distances
