"""The pretrained model: when a run starts from it, and fitting it to the run's vocabulary."""

import bz2
import dataclasses
import math

import numpy as np
from threadpoolctl import threadpool_limits

from charrnn.arrays import Floats, Ints, Weights
from charrnn.cells import Cell
from charrnn.data.corpus import Stream
from charrnn.data.tokenizer import END, LABEL, Tokenizer, find_lookalikes
from charrnn.inference.numpy_model import NumpyNetwork, log_softmax, token_log_probs
from charrnn.options import TrainOptions
from charrnn.store.model_file import SavedModel
from charrnn.training.defaults import FineTuningRecipe, Hardware, default_width

RECIPE = FineTuningRecipe(
    batch_size=30,
    seq_length=100,  # This spans a line of text.
    epochs=(2, 1),
    min_tokens=(60_000, 100_000),
    learning_rate_by_size=(0.0005, 0.002),
    learning_rate_per_gap=0.005,
    epochs_without_dropout=2.5,
)
OUT_OF_DOMAIN = 1.0  # The domain gap of English text is below this.

_VOCAB_AXES = {"embedding": 0, "head.kernel": 1, "head.bias": 0}
_ROWS, _ROW_LENGTH, _WARMUP = 24, 100, 20  # These describe the sample that the model is scored on.
_MAX_COUNTED, _MAX_COMPRESSED = 200_000, 20_000
_MAX_LIST_LINE = 16  # The lines of a list have fewer characters on average.
_GAIN_OVER_BZIP2 = (
    1.1  # The model beats bzip2 by this many nats per character on text like its own.
)


def ruled_out_by(options: TrainOptions, cell: Cell) -> str | None:
    """Name what the user asked for that the pretrained model can't provide."""
    names = sorted(options.given.intersection(options.names("architecture")))
    if options.from_scratch:
        names.append("from_scratch")
    if options.tokens == "word":
        names.append("tokens")
    if names:
        return " and ".join(f"--{name}" for name in names)
    return None if cell.standard == "lstm" else "the edit to the LSTM"


def knows_script(model: SavedModel, tokenizer: Tokenizer, text: Stream) -> bool:
    """Whether it knows most of the text's characters, or similar ones."""
    return bool(_frequencies(text, tokenizer)[_fallback_ids(model, tokenizer) >= 0].sum() > 0.8)


def beats_random_weights(model: SavedModel, text: Stream, gap: float, hardware: Hardware) -> bool:
    """On a large out-of-domain text its lead runs out, since a small network trains five times as
    fast. A list of names has no sentences, so there the lead runs out sooner."""
    if default_width(len(text), hardware.flops) > model.architecture.rnn_size:
        return False
    line_ends = [token in ("\n", END) for token in model.tokenizer.tokens]
    is_list = _frequencies(text, model.tokenizer)[line_ends].sum() > 1 / _MAX_LIST_LINE
    if is_list and gap >= OUT_OF_DOMAIN:
        return len(text) < 30_000
    return len(text) < max(100_000 * math.exp(3 * (2.6 - gap)), 300_000)


def resize_vocab(weights: Weights, old_ids: Ints, fallback: Weights) -> Weights:
    """Give token i the weights of token `old_ids[i]`, or where that is -1, those in `fallback`.
    Only the weights that `fallback` names are resized."""
    resized = dict(weights)
    for name in fallback:
        axis = _VOCAB_AXES[name]
        is_new = np.expand_dims(old_ids < 0, 1) if name == "embedding" else old_ids < 0
        resized[name] = np.where(is_new, fallback[name], weights[name].take(old_ids, axis))
    return resized


def fit_to_text(model: SavedModel, tokenizer: Tokenizer, text: Stream) -> SavedModel:
    """Give the model the text's tokens and no others. A new token starts as the most similar old
    one, or else as the average one, and its probability starts as its frequency in the text."""
    averages = {
        name: model.weights[name].mean(axis, keepdims=True) for name, axis in _VOCAB_AXES.items()
    }
    weights = resize_vocab(model.weights, _fallback_ids(model, tokenizer), averages)
    architecture = dataclasses.replace(model.architecture, vocab_size=len(tokenizer))
    resized = dataclasses.replace(
        model, architecture=architecture, weights=weights, tokenizer=tokenizer
    )

    is_new = np.array([token not in model.tokenizer.ids for token in tokenizer.tokens])
    if is_new.any():
        logits, frequencies = _sample_logits(resized, text)[0], _frequencies(text, tokenizer)
        shift = np.zeros(len(tokenizer), np.float32)
        for _ in range(4):
            probs = np.exp(log_softmax(logits + shift)).mean(axis=(0, 1), dtype=np.float64)
            shift += is_new * np.log(frequencies / probs)
        weights["head.bias"] += shift
    return resized


def domain_gap(model: SavedModel, text: Stream) -> float:
    """How much the model has to learn from the text: 0 for English prose, 0.4 for a play and 2.6
    for German. A high loss may also mean that the text is hard, so bzip2 measures that part."""
    loss = -float(token_log_probs(*_sample_logits(model, text)).mean())
    count = min(len(text), _MAX_COMPRESSED)
    middle = text.take(np.arange(count) + (len(text) - count) // 2).astype(np.uint8)
    bzip2_loss = len(bz2.compress(middle.tobytes())) * math.log(256) / count
    return round(max(loss - (bzip2_loss - _GAIN_OVER_BZIP2), 0), 1)


def _fallback_ids(model: SavedModel, tokenizer: Tokenizer) -> Ints:
    """For each token, the model's id for it or for a similar one, or else -1."""
    known = model.tokenizer
    chars = "".join(token for token in tokenizer.tokens if len(token) == 1)
    similar = find_lookalikes(known.missing(chars), known.tokens)
    similar |= {token: "\n" for token in tokenizer.tokens if token[0] in (END, LABEL)}
    return np.array([known.ids.get(similar.get(token, token), -1) for token in tokenizer.tokens])


def _frequencies(text: Stream, tokenizer: Tokenizer) -> Floats:
    positions = np.linspace(0, len(text) - 1, min(len(text), _MAX_COUNTED)).astype(np.int64)
    counts = np.bincount(text.take(positions), minlength=len(tokenizer)) + 0.1
    return counts / counts.sum()


def _sample_logits(model: SavedModel, text: Stream) -> tuple[Floats, Ints]:
    """Logits [B, T, V] for rows from all through the text, and their targets [B, T]."""
    starts = np.arange(_ROWS)[:, None] * len(text) // _ROWS
    ids = text.take((starts + np.arange(_ROW_LENGTH + 1)) % len(text))
    network = NumpyNetwork(model.architecture, model.weights)
    with threadpool_limits(1):  # On a busy machine, several threads take 20 times as long.
        logits = network.forward(ids[:, :-1], network.zero_state(_ROWS))
    return logits[:, _WARMUP:], ids[:, _WARMUP + 1 :]
