"""Pretrained models: finding the one that suits a text, and fitting it to that text's tokens."""

import bz2
import dataclasses
import math
import unicodedata
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from charrnn.arrays import Floats, Ints, Weights
from charrnn.data.corpus import Stream
from charrnn.data.tokenizer import END, LABEL, Tokenizer, find_lookalikes, to_utf8
from charrnn.inference.network import Network, log_softmax, token_log_probs
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.model_card import FineTuningRecipe
from charrnn.store.model_file import VOCAB_AXES, SavedModel
from charrnn.training.labels import can_remember_labels, with_label_memory

_NEW_SCRIPT_SHARE = 0.25  # of the text's tokens, which the model doesn't know
_ROWS, _ROW_LENGTH, _WARMUP = 24, 100, 20  # These describe the sample that a model is scored on.
_MAX_COUNTED, _MAX_COMPRESSED = 200_000, 20_000
_UNKNOWN_FREQUENCY = 1e-7
_CLOSE_UNIGRAM_LOSS = 0.3  # A model that is further from the best one than this is not scored.


class Start(NamedTuple):
    """Trained weights that a run can start from."""

    name: str  # This is its value of --init_from.
    model: SavedModel
    recipe: FineTuningRecipe | None = None  # It is set if they come from a pretrained model.
    domain_gap: float | None = None


def best_start(models: dict[str, SavedModel], tokenizer: Tokenizer, text: Stream) -> Start:
    """Of the pretrained models, return the one with the lowest loss on a sample of the text."""
    frequencies = text.frequencies(len(tokenizer), _MAX_COUNTED)
    unigram_losses = {}
    for name, model in models.items():
        known = np.pad(_own_frequencies(model), (0, 1)) + _UNKNOWN_FREQUENCY
        unigram_losses[name] = -frequencies @ np.log(known[_similar_ids(model, tokenizer)])
    limit = min(unigram_losses.values()) + _CLOSE_UNIGRAM_LOSS
    # Without a card, a model's frequencies are too rough to rule it out.
    close = [
        name for name, loss in unigram_losses.items() if loss <= limit or not models[name].card
    ]
    fitted = {name: fit_to_text(models[name], tokenizer, text) for name in close}
    losses = {name: _sample_loss(model, text) for name, model in fitted.items()}
    name = min(losses, key=losses.__getitem__)
    recipe = recipe_of(models[name])
    return Start(name, fitted[name], recipe, _domain_gap(losses[name], tokenizer, text, recipe))


def recipe_of(model: SavedModel) -> FineTuningRecipe:
    return model.card.recipe if model.card else FineTuningRecipe()


def domain_gap(fitted: SavedModel, text: Stream, recipe: FineTuningRecipe) -> float:
    return _domain_gap(_sample_loss(fitted, text), fitted.tokenizer, text, recipe)


def _domain_gap(loss: float, tokenizer: Tokenizer, text: Stream, recipe: FineTuningRecipe) -> float:
    """How much a model has to learn from the text: 0 for familiar prose, and 2 or more for tunes or
    another language. A high loss may also mean that the text is hard, so bzip2 measures that."""
    count = min(len(text), _MAX_COMPRESSED)
    middle = tokenizer.decode_fast(text.take(np.arange(count) + (len(text) - count) // 2))
    bzip2_loss = len(bz2.compress(to_utf8(middle))) * math.log(256) / count
    return round(max(loss - (bzip2_loss - recipe.gain_over_bzip2), 0), 1)


def resize_vocab(weights: Weights, old_ids: Ints, fallback: Weights) -> Weights:
    """Give token i the weights of token `old_ids[i]`, or where that is -1, those in `fallback`.
    Only the weights that `fallback` names are resized."""
    resized = dict(weights)
    for name in fallback:
        axis = VOCAB_AXES[name]
        is_new = np.expand_dims(old_ids < 0, 1) if name == "embedding" else old_ids < 0
        resized[name] = np.where(is_new, fallback[name], weights[name].take(old_ids, axis))
    return resized


def fit_to_text(model: SavedModel, tokenizer: Tokenizer, text: Stream) -> SavedModel:
    """Give the model the text's tokens and no others. A new token starts with the weights of
    similar old ones, and its probability starts as its frequency in the text."""
    frequencies = text.frequencies(len(tokenizer), _MAX_COUNTED)
    old_ids = _similar_ids(model, tokenizer)
    if frequencies[old_ids < 0].sum() > _NEW_SCRIPT_SHARE:
        old_ids = _with_unused_ids(old_ids, model, tokenizer, frequencies)
    # Any other new token acts like the text's rare ones. With the weights of a single token, or of
    # another language's, new tokens would predict each other.
    shared = old_ids[old_ids >= 0] if (old_ids >= 0).any() else np.arange(len(model.tokenizer))
    rare = shared[np.argsort(_own_frequencies(model)[shared])[: max(len(shared) // 4, 1)]]
    averages = {
        name: model.weights[name].take(rare, axis).mean(axis, keepdims=True)
        for name, axis in VOCAB_AXES.items()
    }
    weights = resize_vocab(model.weights, old_ids, averages)
    architecture = dataclasses.replace(model.architecture, vocab_size=len(tokenizer))
    if len(tokenizer.labels) > 1 and can_remember_labels(architecture):
        weights = with_label_memory(weights, [tokenizer.ids[LABEL + n] for n in tokenizer.labels])
    resized = dataclasses.replace(
        model, architecture=architecture, weights=weights, tokenizer=tokenizer, card=None
    )

    is_new = np.array([token not in model.tokenizer.ids for token in tokenizer.tokens])
    if is_new.any():
        logits, shift = _sample_logits(resized, text)[0], np.zeros(len(tokenizer), np.float32)
        for _ in range(10):
            probs = np.exp(log_softmax(logits + shift)).mean(axis=(0, 1), dtype=np.float64)
            shift += is_new * np.log(frequencies / probs)
        weights["head.bias"] += shift
    return resized


def _similar_ids(model: SavedModel, tokenizer: Tokenizer) -> Ints:
    """For each token, the model's id for it or for one that looks like it, or else -1."""
    known = model.tokenizer
    chars = "".join(token for token in tokenizer.tokens if len(token) == 1)
    missing = known.missing(chars)
    similar = find_lookalikes(missing, known.tokens) if missing else {}
    similar |= {token: "\n" for token in tokenizer.tokens if token[0] in (END, LABEL)}
    return np.array([known.ids.get(similar.get(token, token), -1) for token in tokenizer.tokens])


def _with_unused_ids(
    ids: Ints, model: SavedModel, tokenizer: Tokenizer, frequencies: Floats
) -> Ints:
    """Give each unknown letter the id of an unused letter that is about as frequent. Unlike
    averages, their weights differ from each other, and already act like those of letters."""
    own, ids = _own_frequencies(model), ids.copy()
    is_free = np.array([_is_letter(token) for token in model.tokenizer.tokens])
    is_free[ids[ids >= 0]] = False
    log_own = np.log(own + _UNKNOWN_FREQUENCY)
    for index in np.argsort(-frequencies, kind="stable"):
        if ids[index] < 0 and _is_letter(tokenizer.tokens[index]) and is_free.any():
            distances = np.where(is_free, np.abs(log_own - np.log(frequencies[index])), np.inf)
            ids[index] = distances.argmin()
            is_free[ids[index]] = False
    return ids


def _is_letter(token: str) -> bool:
    return unicodedata.category(token[0])[0] in "LM"


def _own_frequencies(model: SavedModel) -> Floats:
    if model.card:
        return np.array(model.card.frequencies)
    return np.exp(log_softmax(model.weights["head.bias"]))  # The biases roughly follow them.


def _sample_loss(model: SavedModel, text: Stream) -> float:
    return -float(token_log_probs(*_sample_logits(model, text)).mean())


def _sample_logits(model: SavedModel, text: Stream) -> tuple[Floats, Ints]:
    """Logits [B, T, V] for rows from all through the text, and their targets [B, T]."""
    starts = np.arange(_ROWS)[:, None] * len(text) // _ROWS
    ids = text.take((starts + np.arange(_ROW_LENGTH + 1)) % len(text))
    plain = NumpyNetwork(model.architecture, model.weights)
    network: Network = plain
    if find_spec("llvmlite"):  # Unlike NumPy's many calls, the kernel doesn't wait for the GIL.
        from charrnn.inference.compiled_model import CompiledNetwork

        network = CompiledNetwork(plain, threads=1)
    logits = network.forward(ids[:, :-1], network.zero_state(_ROWS))
    return logits[:, _WARMUP:], ids[:, _WARMUP + 1 :]
