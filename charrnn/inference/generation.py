"""Writing text: draw a character, feed it back, and draw the next."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.config import SampleOptions
from charrnn.data.vocabulary import END
from charrnn.inference.filters import Chooser
from charrnn.inference.network import Network, log_softmax
from charrnn.inference.priming import Primed, without
from charrnn.store.model_file import SavedModel


class Draft(NamedTuple):
    text: str  # what was written after the prime
    log_prob: float  # of that, and of a record's end, before temperature and filters
    ended: bool  # by the end of a record or by --stop, and not by running out of room


class Writer:
    """Some rows that all go on from one prime."""

    def __init__(
        self,
        model: SavedModel,
        network: Network,
        primed: Primed,
        options: SampleOptions,
        rng: np.random.Generator,
        rows: int,
    ) -> None:
        self._network, self._banned, self._stop = network, primed.banned, options.stop
        self._vocabulary = model.vocabulary
        self._chooser = Chooser(options, rng, (rows, len(model.vocabulary)))
        self._draws_only_after = model.vocabulary.ids.get(" ", -1) if options.sample == 2 else None
        self._ids, self._state = primed.last_id.repeat(rows), primed.state.repeat(rows, axis=2)

    def stream(self, n: int) -> Iterator[str]:
        """One row of running text, a character at a time, in memory that stays flat."""
        chars, stop, tail = self._vocabulary.chars, self._stop, ""
        for _ in range(n):
            char = chars[self._step()[0].item()]
            yield char
            if stop and (tail := (tail + char)[-len(stop) :]) == stop:
                return

    def drafts(self, most: int) -> list[Draft]:
        """Write all rows as one batch. A row leaves the batch when it ends."""
        rows = len(self._ids)
        written: list[list[str]] = [[] for _ in range(rows)]
        log_probs, ended = np.zeros(rows), np.zeros(rows, bool)
        chars, stop, active = self._vocabulary.chars, list(self._stop or ""), np.arange(rows)
        can_end = bool(stop) or END in self._vocabulary.ids
        for _ in range(most):
            ids, logits = self._step()
            log_probs[active] += log_softmax(logits)[np.arange(len(ids)), ids]
            for row, index in zip(active.tolist(), ids.tolist(), strict=True):
                text = written[row]
                text.append(chars[index])
                if can_end and (text[-1] == END or (stop and text[-len(stop) :] == stop)):
                    ended[row] = True
            if can_end and (done := ended[active]).any():
                active, self._ids, self._state = active[~done], ids[~done], self._state[:, :, ~done]
                if not len(active):
                    break
        texts = ["".join(text).removesuffix(END) for text in written]
        return list(map(Draft, texts, log_probs.tolist(), ended.tolist()))

    def _step(self) -> tuple[Ints, Floats]:
        logits = self._network.step(self._ids, self._state)
        allowed = without(logits, self._banned)
        ids = self._chooser.choose(allowed)
        if self._draws_only_after is not None:
            ids = np.where(self._ids == self._draws_only_after, ids, allowed.argmax(-1))
        self._ids = ids
        return ids, logits
