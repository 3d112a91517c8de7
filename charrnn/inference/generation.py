"""Writing text: draw a character, feed it back, and draw the next."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.inference.filters import Chooser
from charrnn.inference.network import Network, finite_logits, log_chance
from charrnn.inference.priming import Primed
from charrnn.inference.steering import NOTHING, Steering


class Draft(NamedTuple):
    text: str  # what was written after the prime
    log_prob: float  # of that, and of a record's end, before temperature, filters and constraints
    ended: bool  # by the end of a record or by --stop, and not by running out of room
    label: str | None = None


class Writer:
    """Goes on from each row of `primed`."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        network: Network,
        primed: Primed,
        chooser: Chooser,
        steering: Steering | None = None,
    ) -> None:
        self._network, self._tokenizer = network, tokenizer
        self._chooser, self._steering, self._labels = chooser, steering, primed.labels
        self._ids, self._state = primed.last_ids, primed.state
        self._read = network.stepper(self._state)

    def stream(self, n: int) -> Iterator[str]:
        """One row of running text, a token at a time, in memory that stays flat."""
        tokens, steering = self._tokenizer.tokens, self._steering
        for _ in range(n):
            if (steering and steering.are_over()[0]) or (
                token := self._step()[0].item()
            ) == NOTHING:
                return
            yield tokens[token]

    def drafts(self, most: int) -> list[Draft]:
        """Write all rows as one batch. A row leaves the batch when it ends."""
        rows, tokenizer = len(self._ids), self._tokenizer
        written: list[Ints] = []  # [step][row]
        log_probs, ended, active = np.zeros(rows), np.zeros(rows, bool), np.arange(rows)
        for _ in range(most):
            if self._steering:
                ended[active] |= self._steering.are_over()
            if (done := ended[active]).any():
                if done.all():
                    break
                active = active[~done]
                self._keep(~done)
            ids, logits = self._step()
            log_probs[active] += np.where(ids == NOTHING, 0, log_chance(logits, ids))
            written.append(np.full(rows, NOTHING, np.int32))
            written[-1][active] = ids
            if tokenizer.has_records:
                ended[active] = ids == tokenizer.end_id
        by_row = np.array(written, np.int32).reshape(-1, rows).T
        texts = [tokenizer.readable(ids[ids != NOTHING]) for ids in by_row]
        return list(map(Draft, texts, log_probs.tolist(), ended.tolist(), self._labels))

    def _step(self) -> tuple[Ints, Floats]:
        logits = finite_logits(self._read, self._ids)
        allowed = self._tokenizer.allowed(logits, self._ids)
        if self._steering:
            self._ids = self._steering.choose(self._chooser, allowed, self._ids)
        else:
            self._ids = self._chooser.choose(allowed, self._ids)
        return self._ids, logits

    def _keep(self, rows: np.ndarray) -> None:
        self._ids, self._state = self._ids[rows], self._state.compress(rows, axis=2)
        self._read = self._network.stepper(self._state)
        if self._steering:
            self._steering.keep(rows)
