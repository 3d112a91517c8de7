"""How well a model predicts a text. Texts stream through, so their size doesn't matter."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.inference.network import Network, finite_logits, log_chance, log_softmax

_ROWS_AT_ONCE = 1024
_UNKNOWN_NATS = math.log(0x110000)  # as if it were drawn blindly from all of Unicode


@dataclass(frozen=True)
class Score:
    """`loss` is the mean negative log-likelihood, in nats, of `chars` characters: each after the
    first. Of these, `unknown` are not in the vocabulary, and count as a blind guess from all of
    Unicode. With nothing to predict, the loss is NaN."""

    loss: float
    chars: int
    unknown: int
    # Of one text, from a model with labels: each one's probability, the likeliest first.
    labels: dict[str, float] = field(default_factory=dict, compare=False, repr=False)
    # Of records that came with labels: the share for which that was the likeliest.
    accuracy: float | None = field(default=None, repr=False)
    # How many the `chars` came in: as many, unless the model reads words.
    tokens: int = field(default=0, compare=False, repr=False)

    @property
    def surprise(self) -> float:
        """The loss, under the name that `evaluate --per_line` gives it for ranking."""
        return self.loss

    @property
    def label(self) -> str | None:
        return next(iter(self.labels), None)

    @property
    def bits_per_char(self) -> float:
        return self.loss / math.log(2)

    @property
    def bits_per_token(self) -> float:
        return self.bits_per_char * (self.chars / self.tokens if self.tokens else 1)

    @property
    def perplexity(self) -> float:
        return math.exp(self.loss) if not self.loss > 700 else math.inf

    @property
    def log_prob(self) -> float:
        return -self.loss * max(self.chars, 1)

    @classmethod
    def together(cls, scores: Iterable[Self]) -> "Score":
        totals = np.zeros(6)
        for each in scores:
            loss, is_judged = each.loss * each.chars if each.chars else 0, each.accuracy is not None
            totals += loss, each.chars, each.unknown, each.tokens, each.accuracy or 0, is_judged
        loss, chars, unknown, tokens, right, judged = totals.tolist()
        accuracy = right / judged if judged else None
        mean = loss / chars if chars else math.nan
        return Score(mean, int(chars), int(unknown), accuracy=accuracy, tokens=int(tokens))


class Scorer:
    def __init__(self, network: Network, tokenizer: Tokenizer) -> None:
        self._network, self._tokenizer = network, tokenizer
        self._seen = 0  # tokens
        self.unknown: Counter[str] = Counter()  # over all that was scored
        # Characters per pass: enough for fast products, few enough for small logits.
        self._block = max(min(4096, (1 << 22) // len(tokenizer)), 1)

    def stream(self, chunks: Iterable[str], context: int | None = None) -> Score:
        """Read all as one stream; with `context`, forget everything every so many characters."""
        unknown_before, total, count, tokens = self.unknown.total(), 0.0, 0, 0
        span = context * max(self._block // context, 1) if context else self._block
        state = self._network.zero_state(1)
        for ids in _overlapping(map(self.known_ids, self._tokenizer.rejoined(chunks)), span):
            if context:
                windows = [ids[at : at + context + 1] for at in range(0, len(ids) - 1, context)]
                total += self._separately(windows).sum()
            else:
                total += self._losses(ids[None], state).sum(dtype=np.float64)
            count, tokens = count + self._tokenizer.count_chars(ids[1:]), tokens + len(ids) - 1
        return _score(total, count, self.unknown.total() - unknown_before, tokens)

    def each(self, texts: Iterable[str]) -> Iterator[Score]:
        """Score every text on its own, many at a time. A model with labels reads it once for each
        label; those probabilities add up to the text's, and their shares are the labels'."""
        tokenizer, texts = self._tokenizer, iter(texts)
        labels, closing = tokenizer.labels, tokenizer.ending
        openings = [np.array(tokenizer.opening(each), np.int32) for each in labels or [None]]
        # Some label must come, so what little the model gives to other tokens there is left out.
        any_label = np.logaddexp.reduce(-self._separately(openings))
        while group := list(_limited(texts, max(_ROWS_AT_ONCE // len(openings), 1), 1 << 20)):
            bodies = [self.known_ids(text + closing, len(openings)) for text in group]
            rows = [np.concatenate([opening, body]) for body in bodies for opening in openings]
            log_probs = -self._separately(rows).reshape(len(group), -1)  # [text, label]
            for text, body, by_label in zip(group, bodies, log_probs, strict=True):
                predicted = body if closing else body[1:]
                count = tokenizer.count_chars(predicted)
                unknown = len(text + closing) - tokenizer.count_chars(body)
                total = any_label - np.logaddexp.reduce(by_label)
                score = _score(total, count, unknown, len(predicted))
                chances = zip(labels, np.exp(log_softmax(by_label)).tolist(), strict=False)
                yield replace(score, labels=dict(sorted(chances, key=lambda pair: -pair[1])))

    def known_ids(self, text: str, readings: int = 1) -> Ints:
        ids = self._tokenizer.encode(text)
        if len(unknown := np.flatnonzero(ids < 0)):
            self.unknown.update(map(self._tokenizer.pieces(text).__getitem__, unknown.tolist()))
        # The text's length is not known ahead, so the network is chosen by what has come so far.
        self._seen += len(ids) * readings
        self._network = self._network.suited_to(1, self._seen)
        return ids[ids >= 0]

    def _separately(self, rows: Sequence[Ints]) -> Floats:
        """Each row's summed loss from a zero state. Longest first, so that rows drop off the end
        of the batch as they finish, and nothing is padded."""
        order = sorted(range(len(rows)), key=lambda row: -len(rows[row]))
        totals, state, at = np.zeros(len(rows)), self._network.zero_state(len(rows)), 0
        while order := [row for row in order if len(rows[row]) - 1 > at]:
            stop = min(len(rows[order[-1]]) - 1, at + max(self._block // len(order), 1))
            ids = np.stack([rows[row][at : stop + 1] for row in order])
            totals[order] += self._losses(ids, state[:, :, : len(order)]).sum(1, np.float64)
            at = stop
        return totals

    def _losses(self, ids: Ints, state: Floats) -> Floats:
        """[B, T] for ids [B, T + 1]."""
        return -log_chance(finite_logits(self._network.read, ids[:, :-1], state), ids[:, 1:])


def _score(total: float, count: int, unknown: int, tokens: int) -> Score:
    """`total` is the summed loss of the `count` known characters, which came in `tokens`."""
    total, count = total + _UNKNOWN_NATS * unknown, count + unknown
    loss = float(total / count) if count else math.nan
    return Score(loss, count, unknown, tokens=tokens + unknown)


def _overlapping(pieces: Iterable[Ints], span: int) -> Iterator[Ints]:
    """Blocks of span + 1 ids, each starting on the last id of the one before."""
    held: Ints = np.empty(0, np.int32)
    for piece in pieces:
        held = np.concatenate([held, piece])
        while len(held) > span:
            yield held[: span + 1]
            held = held[span:]
    if len(held) > 1:
        yield held


def _limited(texts: Iterator[str], most_texts: int, most_chars: int) -> Iterator[str]:
    for text in itertools.islice(texts, most_texts):
        yield text
        if (most_chars := most_chars - len(text)) <= 0:
            return
