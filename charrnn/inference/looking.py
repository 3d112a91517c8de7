"""What goes on inside a model as it reads."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.inference.network import Network, finite_logits, log_chance

_ROWS_AT_ONCE = 256


class Inspection(NamedTuple):
    tokens: list[str]  # with a record's <end>, and without what the model doesn't know
    loss: Floats  # [tokens], in nats; NaN for the first of running text, which nothing predicts
    hidden: Floats  # [layers, tokens, width]: each layer's h, once it has read that token


def inspect(network: Network, tokenizer: Tokenizer, opening: list[int], ids: Ints) -> Inspection:
    row, state = np.array([*opening, *ids], np.int64), network.zero_state(1)
    loss = np.full(len(row), np.nan, np.float32)
    hidden = np.empty((len(state), len(row), state.shape[-1]), np.float32)
    for at, logits in enumerate(_steps(network, row[None], state)):
        hidden[:, at] = state[:, 0, 0]
        if at + 1 < len(row):
            loss[at + 1] = -log_chance(logits, row[[at + 1]])[0]
    tokens = [tokenizer.names[index] for index in ids.tolist()]
    return Inspection(tokens, loss[len(opening) :], hidden[:, len(opening) :])


def embed(network: Network, openings: Sequence[list[int]], texts: Sequence[Ints]) -> Floats:
    """[texts, width]: the mean of the last layer's h over each one's tokens."""
    vectors = np.zeros((len(texts), network.zero_state(1).shape[-1]), np.float32)
    by_length = np.argsort(list(map(len, texts)), kind="stable")  # so that little is padding
    for first in range(0, len(texts), _ROWS_AT_ONCE):
        picks = by_length[first : first + _ROWS_AT_ONCE]
        lengths, skipped = np.array([len(texts[at]) for at in picks]), len(openings[0])
        rows = np.zeros((len(picks), skipped + lengths.max()), np.int64)
        for row, at in zip(rows, picks, strict=True):
            row[: skipped + len(texts[at])] = [*openings[at], *texts[at]]
        state = network.zero_state(len(picks))
        for at, _ in enumerate(_steps(network, rows, state), start=-skipped):
            shares = ((at >= 0) & (at < lengths)) / np.maximum(lengths, 1)
            vectors[picks] += shares[:, None] * state[-1, 0]
    return vectors


def _steps(network: Network, rows: Ints, state: Floats) -> Iterator[Floats]:
    """The logits [B, V] after each of the ids [B, T], while `state` follows along."""
    return map(partial(finite_logits, network.stepper(state)), np.ascontiguousarray(rows.T))
