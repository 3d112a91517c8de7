"""--pattern: the whole sample, including its prompt, must match a regular expression."""

import re
from collections.abc import Callable

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data.tokenizer import Tokenizer, describe_unknown
from charrnn.errors import CharRNNError
from charrnn.inference.constraints.base import NEVER, Constraint
from charrnn.inference.constraints.regex import DEAD, START, compile_dfa

# The most frequent tokens each have their own group. The others are grouped by their class.
_NUM_SINGLE_TOKEN_GROUPS = 64
_MAX_STORED_FLOATS, _MAX_COMPUTED_FLOATS = 4_000_000, 40_000_000
_TOLERANCE = 0.01
# The bias is finite, because only `min_tokens_to_accept` may forbid a token.
_MIN_BIAS, _MIN_STATE_BIAS = -50.0, -500.0


class Pattern(Constraint[int]):
    """The states are those of the expression's DFA, plus a final state after a terminator token."""

    def __init__(self, flag: str, regex: str, tokenizer: Tokenizer, prompt: str) -> None:
        self.flag = flag
        table, accepts, class_of, literals = compile_dfa(regex, tokenizer.tokens, flag)
        self._final, self._has_records = len(table), tokenizer.has_records
        if tokenizer.has_records:
            terminators = np.arange(len(tokenizer)) == tokenizer.end_id
            after_terminator = np.where(accepts[:, None], self._final, np.full_like(table, DEAD))
        else:
            # In the last word that the pattern allows, the text ends when the model ends the word.
            terminators = np.array([token.isspace() for token in tokenizer.tokens])
            allows_space = (table[:, class_of[terminators]] != DEAD).any(axis=1)
            in_last_word = (_distances(table, allows_space) == NEVER) & (table != DEAD).any(axis=1)
            after_terminator = np.where((accepts & in_last_word)[:, None], self._final, table)

        # Each class gets three columns: for ordinary tokens, for terminators, and for special
        # tokens that are never generated. The columns that no token uses are dropped.
        num_classes = table.shape[1]
        class_of = np.where(terminators, class_of + num_classes, class_of)
        class_of[tokenizer.banned_ids] = 2 * num_classes
        used, self._class_of = np.unique(class_of, return_inverse=True)
        columns = np.hstack([table, after_terminator, np.full_like(table, DEAD)])[:, used]
        self._table = np.vstack([columns, np.full(len(used), DEAD)])
        self._accepts = np.append(accepts, True)
        self._distances = _distances(self._table, self._accepts)
        self._most_needed = _largest_reachable(self._table, self._distances)
        self._lookahead: Lookahead | None = None

        self.start = START
        if self.min_tokens_at_start() == NEVER:
            message = f"{flag} matches nothing that this model can generate."
            if unknown := tokenizer.missing("".join(literals)):
                message += f" The model doesn't know {describe_unknown(unknown, tokenizer)}."
            raise CharRNNError(message)
        for token in tokenizer.encode(prompt):
            self.start = self.advance(self.start, token)
        if self.min_tokens_at_start() == NEVER or self.start == self._final:
            raise CharRNNError(
                "No match of --pattern begins with the prompt. The pattern covers the whole "
                "sample, so start it with the prompt's text or with .*"
            )

    def plan_lookahead(self, bigram_probs: Callable[[Ints], Floats], max_tokens: int) -> None:
        is_final = np.arange(len(self._table)) == self._final
        self._lookahead = Lookahead(
            self._table,
            self._class_of,
            goals=is_final if self._has_records else self._accepts,
            bigram_probs=bigram_probs,
            max_tokens=max_tokens,
        )

    def as_table(self) -> dict[str, object]:
        """For JavaScript. The next state is -1 if no match can follow."""
        table = np.where(self._distances[self._table] == NEVER, -1, self._table)
        return {"start": self.start, "classOf": self._class_of.tolist(), "table": table.tolist()}

    def advance(self, state: int, token: int) -> int:
        return int(self._table[state, self._class_of[token]])

    def min_tokens_to_accept(self, state: int) -> Floats:
        return self._distances[self._table[state]][self._class_of]

    def min_tokens_at_start(self) -> float:
        return float(self._distances[self.start])

    def logit_bias(self, state: int, tokens_left: int) -> Floats | float:
        return self._lookahead.logit_bias(state, tokens_left) if self._lookahead else 0.0

    def stage(self, state: int) -> float:
        """The stage stays the same while the text can remain in a gap, such as `\\w+`."""
        return -self._most_needed.item(state)

    def is_terminator(self, state: int) -> bool:
        return state == self._final and not self._has_records


class Lookahead:
    """Estimates how likely a match still is after each token.

    With masking alone, the model would generate freely and then be forced into an abrupt ending.
    To sample from the texts that match, each token must be weighted by the probability that the
    model reaches a match after it. That is intractable for the network, so a bigram model takes
    its place, for which dynamic programming over the DFA gives the probability.

    `table` is [S, classes], and `goals` [S] marks the states where a text may end. `bigram_probs`
    takes each token's group [V], and returns the probability [G, G] that a group follows another.
    """

    def __init__(
        self,
        table: Ints,
        class_of: Ints,
        *,
        goals: np.ndarray,
        bigram_probs: Callable[[Ints], Floats],
        max_tokens: int,
    ) -> None:
        ids = np.arange(len(class_of))
        keys = np.where(ids < _NUM_SINGLE_TOKEN_GROUPS, ids, _NUM_SINGLE_TOKEN_GROUPS + class_of)
        _, examples, self._group_of = np.unique(keys, return_index=True, return_inverse=True)
        probs = bigram_probs(self._group_of)
        next_states = table[:, class_of[examples]]  # [S, G]

        # log_match [S, G] is the log-probability of a match, given the state and the last group.
        # It starts with no tokens left, and each iteration allows one more token.
        at_goal = np.where(goals, 0.0, -np.inf)[:, None]
        log_match = np.broadcast_to(at_goal, next_states.shape)
        self._biases: list[Floats] = []  # Entry i is for i + 1 tokens left.
        self._limit_bias = np.full(next_states.shape, np.inf)  # This is for all larger numbers.
        for _ in range(min(max_tokens, _MAX_COMPUTED_FLOATS // next_states.size + 1)):
            by_token = np.take_along_axis(log_match, next_states, axis=0)
            best = by_token.max(axis=1, keepdims=True)
            is_stuck = np.isneginf(best)
            best[is_stuck] = _MIN_STATE_BIAS
            by_token -= best
            with np.errstate(divide="ignore"):
                log_match = np.where(is_stuck, at_goal, np.log(np.exp(by_token) @ probs.T) + best)
            state_bias = np.maximum(best - best.max(), _MIN_STATE_BIAS)
            bias = (np.maximum(by_token, _MIN_BIAS) + state_bias).astype(np.float32)
            if len(self._biases) * bias.size < _MAX_STORED_FLOATS:
                self._biases.append(bias)
            has_converged = np.abs(bias - self._limit_bias).max() < _TOLERANCE
            self._limit_bias = bias
            if has_converged:
                break

    def logit_bias(self, state: int, tokens_left: int) -> Floats:
        is_stored = tokens_left <= len(self._biases)
        bias = self._biases[tokens_left - 1] if is_stored else self._limit_bias
        return bias[state][self._group_of]


def literal_words(regex: str) -> str:
    """Return the parts of an expression that are plain text, without any unfinished words."""
    plain = re.sub(r"\\[nrtbAZ]|\\s[*+]?|\(\?(P<\w+>|[a-zA-Z-]*[:)])", " ", regex)
    wildcard = r"\[(\\.|[^]])+\]|\{[\d,]*\}|\\\w|(?<!\\)[*+?]"
    return re.sub(r"\\(.)", r"\1", re.sub(rf"\w*(?:{wildcard})\w*", " ", plain))


def _predecessors(table: Ints) -> list[list[int]]:
    predecessors: list[list[int]] = [[] for _ in table]
    for state, row in enumerate(table.tolist()):
        for target in set(row):
            predecessors[target].append(state)
    return predecessors


def _distances(table: Ints, goals: np.ndarray) -> Floats:
    """Return the minimum number of tokens from each state to a goal, by breadth-first search."""
    predecessors = _predecessors(table)
    distances, queue = np.where(goals, 0, NEVER), np.flatnonzero(goals).tolist()
    for state in queue:  # The queue grows during the loop.
        for predecessor in predecessors[state]:
            if distances[predecessor] == NEVER:
                distances[predecessor] = distances[state] + 1
                queue.append(predecessor)
    return distances


def _largest_reachable(table: Ints, distances: Floats) -> Floats:
    """For each state, return the largest finite distance of any state that it can lead to."""
    predecessors, largest = _predecessors(table), np.full(len(table), -1.0)
    for source in np.argsort(-distances).tolist():
        pending = [source] if distances[source] != NEVER else []
        while pending:
            if largest[state := pending.pop()] < 0:
                largest[state] = distances[source]
                pending += predecessors[state]
    return largest
