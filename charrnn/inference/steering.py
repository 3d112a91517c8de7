"""Where the network and the constraints meet."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.inference.filters import Chooser
from charrnn.inference.network import Network, finite_logits, log_softmax
from charrnn.inference.priming import Primed

if TYPE_CHECKING:
    from charrnn.inference.constraints.guide import Guide

NOTHING = -1  # in place of a token, once a text has ended

_TRIAL_ROWS, _TRIAL_STEPS = 48, 64


class Steering:
    """Keeps each row of a batch to the guide."""

    def __init__(self, guide: "Guide", rows: int) -> None:
        self._guide, self._places = guide, [guide.start] * rows

    def are_over(self) -> list[bool]:
        return list(map(self._guide.is_over, self._places))

    def keep(self, rows: np.ndarray) -> None:
        self._places = list(itertools.compress(self._places, rows))

    def choose(self, chooser: Chooser, logits: Floats, last_ids: Ints) -> Ints:
        """A token that proves to be a dead end is struck out, and that row is drawn again."""
        guide = self._guide
        logits = logits + np.array(list(map(guide.bias, self._places)))
        ids = chooser.choose(logits, last_ids)
        for row, place in enumerate(self._places):
            while not (following := guide.after(place, int(ids[row]))):
                logits[row, ids[row]] = -np.inf
                if np.isneginf(logits[row]).all():
                    break
                (ids[row],) = chooser.choose(logits[[row]], last_ids[[row]])
            if not following and (place.needs or guide.only_forbids):
                raise guide.dead_end()  # The search that saw a way out has its limits.
            if not following or guide.hides(following):
                ids[row] = NOTHING
            self._places[row] = following or place._replace(room=0)
        return ids


def pair_odds(network: Network, primed: Primed, end_id: int | None, group_of: Ints) -> Floats:
    """[G, G]: how often one group of tokens follows another, in a short trial of free writing."""
    rng, groups = np.random.default_rng(0), group_of.max() + 1
    start, members = primed.drawn(_TRIAL_ROWS, rng), np.eye(groups, dtype=np.float32)[group_of]
    ids, state, counts = start.last_ids, start.state.copy(), np.zeros((groups, groups))
    read = network.stepper(state)
    for _ in range(_TRIAL_STEPS):
        logits = finite_logits(read, ids)
        counts += members[ids].T @ (np.exp(log_softmax(logits)) @ members)
        ids = (logits + rng.gumbel(size=logits.shape)).argmax(-1)
        if (ended := ids == end_id).any():
            ids[ended], state[:, :, ended] = start.last_ids[ended], start.state[:, :, ended]
    counts += counts.sum(axis=0) / counts.sum() + 1e-9  # for the groups that never came up
    return counts / counts.sum(axis=1, keepdims=True)
