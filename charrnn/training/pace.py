"""How fast the steps go."""


class Pace:
    """Seconds per step. The first step traces the graph, so it counts only if it is alone."""

    def __init__(self, step: int, seconds: float) -> None:
        self._first = self._last_asked = self._now = self._start = (step, seconds)

    def note(self, step: int, seconds: float) -> None:
        if step == self._start[0] + 2:
            self._first = self._last_asked = self._now
        self._now = (step, seconds)

    def overall(self) -> float:
        return self._since(self._first)

    def recent(self) -> float:
        pace, self._last_asked = self._since(self._last_asked), self._now
        return pace

    def _since(self, then: tuple[int, float]) -> float:
        return max(self._now[1] - then[1], 1e-6) / (self._now[0] - then[0])
