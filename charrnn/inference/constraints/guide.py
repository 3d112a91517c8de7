"""Several constraints as one, which never leads into a dead end."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from charrnn.arrays import Floats
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.errors import CharRNNError
from charrnn.inference.constraints.base import NEVER, Constraint

_MOST_DETOURS = 40_000  # steps in one search for a way out, beyond the shortest that there could be
_CACHED_FLOATS = 1 << 19


class Place(NamedTuple):
    """How far a text has come."""

    states: tuple[Hashable, ...]  # one for each constraint
    room: int  # tokens that may still be written
    needs: float  # tokens that must be, at the least


class Guide:
    def __init__(
        self, constraints: Sequence[Constraint[Any]], tokenizer: Tokenizer, room: int
    ) -> None:
        self._constraints = constraints
        self._writable = np.zeros(len(tokenizer), np.float32)
        self._writable[tokenizer.never_written] = NEVER
        self._needs = lru_cache(max(_CACHED_FLOATS // len(tokenizer), 16))(self._joint_needs)
        self._has_way_out = lru_cache(4096)(self._search)
        self._recur = [each.states_recur for each in constraints]
        self._led_out: dict[tuple[Hashable, ...], int] = {}  # a token, by a place's outline
        needs = max(each.start_needs() for each in constraints)
        self.start = Place(tuple(each.start for each in constraints), room, needs)
        self.only_forbids = not any(self._recur)  # Then no constraint can end the text.
        if needs and not self._has_way_out(self.start):
            raise self.dead_end()

    def dead_end(self) -> CharRNNError:
        flags = " and ".join(dict.fromkeys(constraint.flag for constraint in self._constraints))
        return CharRNNError(
            f"No text of up to {self.start.room:,} more characters was found that meets {flags}. "
            "Leave one out, or ask for less."
        )

    def is_over(self, place: Place) -> bool:
        return self._needs(self._outline(place))[1] >= place.room

    def bias(self, place: Place) -> Floats:
        """To add to the logits [V]: minus infinity for the tokens that may not come next."""
        pairs = zip(self._constraints, place.states, strict=True)
        lean = sum(each.lean(state, place.room) for each, state in pairs)
        return np.where(self._needs(self._outline(place))[0] < place.room, lean, -np.inf)

    def after(self, place: Place, token: int) -> Place | None:
        """None if each constraint could still be met from there, but not all of them at once."""
        following = self._step(place, token)
        if not following or not following.needs or len(self._constraints) == 1:
            return following
        return following if self._has_way_out(following) else None

    def hides(self, place: Place) -> bool:
        pairs = zip(self._constraints, place.states, strict=True)
        return any(each.hides(state) for each, state in pairs)

    def _joint_needs(self, outline: tuple[Hashable, ...]) -> tuple[Floats, float]:
        """For each token, and their least."""
        needs = self._writable
        constraints = itertools.compress(self._constraints, self._recur)
        for constraint, state in zip(constraints, outline, strict=True):
            needs = np.maximum(needs, constraint.needs(state))
        return needs, float(needs.min())

    def _step(self, place: Place, token: int) -> Place | None:
        pairs = zip(self._constraints, place.states, strict=True)
        states = tuple(each.after(state, token) for each, state in pairs)
        if None in states:
            return None
        return Place(states, place.room - 1, float(self._needs(self._outline(place))[0][token]))

    def _search(self, start: Place) -> bool:
        """Look for any text that ends well: depth first, and without the network."""
        path, tokens = [(start, self._onward(start))], list[int]()
        most_room = {self._outline(start): start.room}
        for _ in range(int(min(start.needs, start.room)) + _MOST_DETOURS):
            place, onward = path[-1]
            if (token := next(onward, None)) is None:
                if not tokens:
                    break
                del path[-1], tokens[-1]
            elif not (following := self._step(place, token)):
                continue
            elif not following.needs:
                outlines = (self._outline(each) for each, _ in path)
                self._led_out.update(zip(outlines, [*tokens, token], strict=True))
                return True
            elif most_room.get(outline := self._outline(following), 0) < following.room:
                most_room[outline] = following.room
                path.append((following, self._onward(following)))
                tokens.append(token)
        return False

    def _onward(self, place: Place) -> Iterator[int]:
        """The tokens that may come: one that has led out before, then the nearest to an end."""
        needs = self._needs(self._outline(place))[0]
        known = self._led_out.get(self._outline(place))
        if known is not None and needs[known] < place.room:
            yield known
        allowed = np.flatnonzero(needs < place.room)
        yield from allowed[needs[allowed].argsort(kind="stable")].tolist()

    def _outline(self, place: Place) -> tuple[Hashable, ...]:
        """Places that share this are taken to have the same ways out."""
        return tuple(itertools.compress(place.states, self._recur))
