"""What a constraint has to answer."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np

from charrnn.arrays import Floats

State = TypeVar("State")  # hashable

NEVER = np.inf


class Constraint(ABC, Generic[State]):
    flag: str  # for messages
    start: State  # after the prime
    states_recur = True  # If not, there are too many to remember, and `needs` is never asked.

    @abstractmethod
    def after(self, state: State, token: int) -> State | None:
        """None forbids the token. That suits a rule which seldom applies, as it is checked only
        for the token that was drawn."""

    def needs(self, state: State) -> Floats | float:
        """[V]: the fewest tokens that must follow each token before the text may end. NEVER
        forbids the token."""
        return 0.0

    def start_needs(self) -> float:
        """The fewest tokens that must follow the prime."""
        return 0

    def lean(self, state: State, room: int) -> Floats | float:
        """Added to the logits [V], to favour the tokens from which it is easily met."""
        return 0.0

    def hides(self, state: State) -> bool:
        """Whether the token that led here only marks the end, and is no part of the text."""
        return False
