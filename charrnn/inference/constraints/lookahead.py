"""Planning for a pattern: how likely a match still is after each token.

Merely forbidding tokens would let the model write as it likes, and then force an ending on it.
Drawing from all the texts that match would mean weighing each token by the chance that the model
goes on to a match from there. That can't be had from the network, so a model of character pairs
stands in for it, for which the chance is a sum over the automaton.
"""

from collections.abc import Callable

import numpy as np

from charrnn.arrays import Floats, Ints

_OWN_GROUPS = 64  # the commonest tokens are told apart, and the others only as the pattern does
_MOST_KEPT, _MOST_WORK = 4_000_000, 40_000_000  # numbers
_SETTLED = 0.01
_FLOOR = -50.0  # it only weighs tokens; the guide alone forbids them


class Lookahead:
    """`table` is [S, kinds], and `goals` [S] says where a text may end. `pair_odds` takes the
    tokens' groups [V], and returns the chance [G, G] that one group is followed by another."""

    def __init__(
        self,
        table: Ints,
        goals: np.ndarray,
        kind_of: Ints,
        pair_odds: Callable[[Ints], Floats],
        room: int,
    ) -> None:
        ids = np.arange(len(kind_of))
        keys = np.where(ids < _OWN_GROUPS, ids, _OWN_GROUPS + kind_of)
        _, examples, self._group_of = np.unique(keys, return_index=True, return_inverse=True)
        odds, following = pair_odds(self._group_of), table[:, kind_of[examples]]  # [S, G]

        # [S, G]: the log-chance of a match, in a state and after a group, with no room so far.
        at_goal = np.where(goals, 0.0, -np.inf)[:, None]
        chances = np.broadcast_to(at_goal, following.shape)
        self._by_room: list[Floats] = []
        self._with_much_room = np.full(following.shape, np.inf)
        for _ in range(min(room, _MOST_WORK // following.size + 1)):
            by_token = np.take_along_axis(chances, following, axis=0)
            best = by_token.max(axis=1, keepdims=True)
            is_stuck = np.isneginf(best)
            by_token -= np.where(is_stuck, 0, best)
            with np.errstate(divide="ignore"):
                chances = np.where(is_stuck, at_goal, np.log(np.exp(by_token) @ odds.T) + best)
            lean, before = np.maximum(by_token, _FLOOR).astype(np.float32), self._with_much_room
            self._with_much_room = lean
            if len(self._by_room) * lean.size < _MOST_KEPT:
                self._by_room.append(lean)
            if np.abs(lean - before).max() < _SETTLED:
                break

    def lean(self, state: int, room: int) -> Floats:
        leans = self._by_room[room - 1] if room <= len(self._by_room) else self._with_much_room
        return leans[state][self._group_of]
