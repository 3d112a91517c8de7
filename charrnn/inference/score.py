"""Running a model on a given text: its loss, its hidden states, and embeddings."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data.tokenizer import Tokenizer
from charrnn.inference.fastest import fastest
from charrnn.inference.network import Network, finite_logits, log_softmax, token_log_probs
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.inference.vocabulary import with_pretrained_chars
from charrnn.store.model_file import SavedModel

_MAX_BATCH_SIZE, _MAX_BATCH_CHARS = 1024, 1 << 20
_EMBED_BATCH_SIZE, _HEAD_CHARS = 256, 30_000
_UNKNOWN_CHAR_LOSS = math.log(0x110000)  # This is the loss of a uniform guess over Unicode.


@dataclass(frozen=True)
class Score:
    """`loss` is the mean negative log-likelihood, in nats, of the `chars` characters after the
    first one. `unknown` of them are not in the vocabulary, and are scored as a uniform guess over
    all of Unicode. If there is nothing to predict, the loss is NaN."""

    loss: float
    chars: int
    unknown: int
    # For one text and a model with labels, this has each label's probability, the highest first.
    labels: dict[str, float] = field(default_factory=dict, compare=False, repr=False)
    # For labelled records, this is the fraction whose own label was the most likely one.
    accuracy: float | None = field(default=None, repr=False)
    # The number of tokens equals `chars`, unless the model has word tokens.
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
        return math.inf if self.loss > 700 else math.exp(self.loss)

    @property
    def log_prob(self) -> float:
        return -self.loss * max(self.chars, 1)

    @classmethod
    def together(cls, scores: Iterable[Self]) -> "Score":
        """Combine the scores of several texts, weighting each loss by its number of characters."""
        total_loss = correct = 0.0
        chars = unknown = tokens = labelled = 0
        for score in scores:
            total_loss += score.loss * score.chars if score.chars else 0
            chars += score.chars
            unknown += score.unknown
            tokens += score.tokens
            if score.accuracy is not None:
                correct += score.accuracy
                labelled += 1
        loss = total_loss / chars if chars else math.nan
        accuracy = correct / labelled if labelled else None
        return Score(loss, chars, unknown, accuracy=accuracy, tokens=tokens)


class Scorer:
    """Scores texts block by block, so memory does not grow with their size."""

    def __init__(self, network: Network, model: SavedModel) -> None:
        self._network, self._model = network, model
        self._tokenizer = tokenizer = model.tokenizer
        self._start = model.record_state
        self._tokens_seen = 0
        self._unknown = Counter[str]()
        # A block has enough tokens for fast matmuls, and few enough to keep the logits small.
        self._block_size = max(min(4096, (1 << 22) // len(tokenizer)), 1)

    def stream(self, chunks: Iterable[str], context: int | None = None) -> Score:
        """Score the chunks as one text. With `context`, reset the state after that many tokens."""
        chunks, head = iter(chunks), ""
        while len(head) < _HEAD_CHARS and (chunk := next(chunks, None)) is not None:
            head += chunk
        text, head = itertools.chain([head], chunks), head[:_HEAD_CHARS]
        if self._tokenizer.missing(head) and (wider := self._wider):
            own, other = (
                Scorer(s._network, s._model)._stream([head], context) for s in (self, wider)
            )
            if other.loss < own.loss:
                wider._unknown = self._unknown
                return wider._stream(text, context)
        return self._stream(text, context)

    def separately(self, texts: Iterable[str]) -> Iterator[Score]:
        """Score every text on its own, in batches."""
        texts, size = iter(texts), max(_MAX_BATCH_SIZE // max(len(self._tokenizer.labels), 1), 1)
        while batch := list(_take_batch(texts, size)):
            scores = list(self._batch(batch))
            rows = [row for row, score in enumerate(scores) if score.unknown]
            if rows and self._wider:
                for row, score in zip(
                    rows, self._wider._batch([batch[i] for i in rows]), strict=True
                ):
                    scores[row] = min(scores[row], score, key=lambda score: score.loss)
            yield from scores

    @property
    def unknown(self) -> Counter[str]:
        """The characters that could not be scored, in all texts so far."""
        known = self._wider._tokenizer.ids if self._unknown and self._wider else {}
        return Counter({char: n for char, n in self._unknown.items() if char not in known})

    @cached_property
    def _wider(self) -> "Scorer | None":
        """With all the pretrained model's characters, each of the text's own is a little less
        likely. So a text is scored in this way only if that is better."""
        if not (model := with_pretrained_chars(self._model)):
            return None
        return Scorer(NumpyNetwork(model.architecture, model.weights), model)

    def _stream(self, chunks: Iterable[str], context: int | None) -> Score:
        unknown_before, total_loss, chars, tokens = self._unknown.total(), 0.0, 0, 0
        span = context * max(self._block_size // context, 1) if context else self._block_size
        state = self._network.zero_state(1)
        encoded = map(self.encode_known, self._tokenizer.align_chunks(chunks))
        for ids in _overlapping_blocks(encoded, span):
            if context:
                starts = range(0, len(ids) - 1, context)
                windows = [ids[start : start + context + 1] for start in starts]
                total_loss += self._row_losses(windows, None).sum()
            else:
                total_loss += self._losses(ids[None], state).sum(dtype=np.float64)
            chars += self._tokenizer.count_chars(ids[1:])
            tokens += len(ids) - 1
        unknown = self._unknown.total() - unknown_before
        return _make_score(total_loss, chars=chars, tokens=tokens, unknown=unknown)

    def _batch(self, texts: Sequence[str]) -> Iterator[Score]:
        """A model with labels reads a text once for each label. The text's probability is the sum
        of those probabilities, and normalising them gives the probabilities of the labels."""
        tokenizer = self._tokenizer
        labels, ending = tokenizer.labels, tokenizer.end_token
        prefixes = [np.array(tokenizer.start_ids(label), np.int32) for label in labels or [None]]
        # A record always starts with a label, so the probabilities are conditioned on that.
        any_label_log_prob = np.logaddexp.reduce(-self._row_losses(prefixes, self._start))
        encoded = [self.encode_known(text + ending, passes=len(prefixes)) for text in texts]
        rows = [np.concatenate([prefix, ids]) for ids in encoded for prefix in prefixes]
        log_probs = -self._row_losses(rows, self._start).reshape(len(texts), -1)  # [texts, labels]
        for text, ids, by_label in zip(texts, encoded, log_probs, strict=True):
            targets = ids if ending else ids[1:]
            score = _make_score(
                any_label_log_prob - np.logaddexp.reduce(by_label),
                chars=tokenizer.count_chars(targets),
                tokens=len(targets),
                unknown=len(text + ending) - tokenizer.count_chars(ids),
            )
            probs = zip(labels, np.exp(log_softmax(by_label)).tolist(), strict=False)
            yield replace(score, labels=dict(sorted(probs, key=lambda pair: -pair[1])))

    def encode_known(self, text: str, passes: int = 1) -> Ints:
        """Return the ids of the known tokens, and count the others in `unknown`."""
        ids = self._tokenizer.encode(text)
        if unknown_indices := np.flatnonzero(ids < 0).tolist():
            pieces = self._tokenizer.pieces(text)
            self._unknown.update(pieces[index] for index in unknown_indices)
        # The total length is not known in advance, so the length so far selects the backend.
        self._tokens_seen += len(ids) * passes
        self._network = fastest(self._network, 1, self._tokens_seen)
        return ids[ids >= 0]

    def _row_losses(self, rows: Sequence[Ints], initial: Floats | None) -> Floats:
        """Return each row's total loss, starting from the `initial` state.

        The longest rows come first, so finished rows drop off the end and no padding is needed.
        """
        order = sorted(range(len(rows)), key=lambda row: -len(rows[row]))
        totals, state, start = np.zeros(len(rows)), self._network.state_from(initial, len(rows)), 0
        while order := [row for row in order if len(rows[row]) - 1 > start]:
            stop = min(len(rows[order[-1]]) - 1, start + max(self._block_size // len(order), 1))
            ids = np.stack([rows[row][start : stop + 1] for row in order])
            totals[order] += self._losses(ids, state[:, :, : len(order)]).sum(1, np.float64)
            start = stop
        return totals

    def _losses(self, ids: Ints, state: Floats) -> Floats:
        """Return the losses [B, T] for the ids [B, T + 1]."""
        logits = finite_logits(self._network.forward, ids[:, :-1], state)
        return -token_log_probs(logits, ids[:, 1:])


def _make_score(total_loss: float, *, chars: int, tokens: int, unknown: int) -> Score:
    """Add the unknown characters to the totals of the known ones."""
    total_loss, chars = total_loss + _UNKNOWN_CHAR_LOSS * unknown, chars + unknown
    loss = float(total_loss / chars) if chars else math.nan
    return Score(loss, chars, unknown, tokens=tokens + unknown)


def _overlapping_blocks(chunks: Iterable[Ints], span: int) -> Iterator[Ints]:
    """Yield blocks of span + 1 ids. Each block starts with the last id of the block before."""
    buffer: Ints = np.empty(0, np.int32)
    for chunk in chunks:
        buffer = np.concatenate([buffer, chunk])
        while len(buffer) > span:
            yield buffer[: span + 1]
            buffer = buffer[span:]
    if len(buffer) > 1:
        yield buffer


def _take_batch(texts: Iterator[str], max_texts: int) -> Iterator[str]:
    chars = 0
    for text in itertools.islice(texts, max_texts):
        yield text
        chars += len(text)
        if chars >= _MAX_BATCH_CHARS:
            return


class Inspection(NamedTuple):
    tokens: list[str]  # These include a record's <end>, and omit unknown characters.
    loss: Floats  # [tokens], in nats. It is NaN for the first token of continuous text.
    hidden: Floats  # [layers, tokens, H]. This is each layer's h after it has read the token.


def inspect(
    network: Network, tokenizer: Tokenizer, start: Floats | None, prefix: list[int], ids: Ints
) -> Inspection:
    """`prefix` holds the special tokens that come before the text."""
    row, state = np.array([*prefix, *ids], np.int64), network.state_from(start, 1)
    loss = np.full(len(row), np.nan, np.float32)
    hidden = np.empty((len(state), len(row), state.shape[-1]), np.float32)
    step = network.step_fn(state)
    for t in range(len(row)):
        logits = finite_logits(step, row[t : t + 1])
        hidden[:, t] = state[:, 0, 0]
        if t + 1 < len(row):
            loss[t + 1] = -token_log_probs(logits, row[[t + 1]])[0]
    tokens = [tokenizer.names[index] for index in ids.tolist()]
    return Inspection(tokens, loss[len(prefix) :], hidden[:, len(prefix) :])


def embed(
    network: Network, initial: Floats | None, prefixes: Sequence[list[int]], texts: Sequence[Ints]
) -> Floats:
    """Return the mean [texts, H] of the last layer's h over the tokens of each text."""
    vectors = np.zeros((len(texts), network.zero_state(1).shape[-1]), np.float32)
    by_length = np.argsort(list(map(len, texts)), kind="stable")  # Sorting reduces the padding.
    for start in range(0, len(texts), _EMBED_BATCH_SIZE):
        indices = by_length[start : start + _EMBED_BATCH_SIZE]
        lengths, prefix_length = np.array([len(texts[i]) for i in indices]), len(prefixes[0])
        ids = np.zeros((prefix_length + lengths.max(), len(indices)), np.int64)  # [T, B]
        for row, index in enumerate(indices):
            ids[: prefix_length + lengths[row], row] = [*prefixes[index], *texts[index]]
        state = network.state_from(initial, len(indices))
        step = network.step_fn(state)
        for t, step_ids in enumerate(ids, start=-prefix_length):
            finite_logits(step, step_ids)
            weights = ((t >= 0) & (t < lengths)) / np.maximum(lengths, 1)
            vectors[indices] += weights[:, None] * state[-1, 0]
    return vectors
