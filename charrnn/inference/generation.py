"""Writing text: draw a character, feed it back, and draw the next."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.inference.filters import Chooser
from charrnn.inference.network import Network, log_chance
from charrnn.inference.priming import Primed, without
from charrnn.options import SampleOptions
from charrnn.store.saved_model import SavedModel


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
        self._network, self._tokenizer = network, model.tokenizer
        self._banned, self._stop = model.tokenizer.never_written, options.stop
        self._chooser = Chooser(options, rng, (rows, len(model.tokenizer)))
        self._draws_only_after = model.tokenizer.ids.get(" ", -1) if options.sample == 2 else None
        self._ids, self._state = primed.last_id.repeat(rows), primed.state.repeat(rows, axis=2)
        self._read = network.stepper(self._state)

    def stream(self, n: int) -> Iterator[str]:
        """One row of running text, a token at a time, in memory that stays flat."""
        tokens, stop, tail = self._tokenizer.tokens, self._stop, ""
        for _ in range(n):
            token = tokens[self._step()[0].item()]
            yield token
            if stop and (tail := (tail + token)[-len(stop) :]) == stop:
                return

    def drafts(self, most: int) -> list[Draft]:
        """Write all rows as one batch. A row leaves the batch when it ends."""
        rows, tokenizer = len(self._ids), self._tokenizer
        endings = [tokenizer.encode(self._stop)[:, None]] if self._stop else []
        endings += [] if tokenizer.end_id is None else [np.array([[tokenizer.end_id]])]
        written: list[Ints] = []  # [step][row]; -1 once the row has ended
        log_probs, ended, active = np.zeros(rows), np.zeros(rows, bool), np.arange(rows)
        for _ in range(most):
            ids, logits = self._step()
            log_probs[active] += log_chance(logits, ids)
            written.append(np.full(rows, -1, np.int32))
            written[-1][active] = ids
            for ending in endings:
                if len(written) >= len(ending):
                    ended |= np.equal(written[-len(ending) :], ending).all(axis=0)
            if endings and (done := ended[active]).any():
                if done.all():
                    break
                active = active[~done]
                self._ids, self._state = ids[~done], self._state.compress(~done, axis=2)
                self._read = self._network.stepper(self._state)
        by_row = np.array(written, np.int32).reshape(-1, rows).T
        texts = [tokenizer.readable(ids[ids >= 0]) for ids in by_row]
        return list(map(Draft, texts, log_probs.tolist(), ended.tolist()))

    def _step(self) -> tuple[Ints, Floats]:
        logits = self._read(self._ids)
        allowed = without(logits, self._banned)
        ids = self._chooser.choose(allowed)
        if self._draws_only_after is not None:
            ids = np.where(self._ids == self._draws_only_after, ids, allowed.argmax(-1))
        self._ids = ids
        return ids, logits
