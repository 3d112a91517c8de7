"""The pretrained starter: whether a run may begin with it, and fitting it to the run's text."""

import bz2
import dataclasses
import math

import numpy as np
from threadpoolctl import threadpool_limits

from charrnn.arrays import Floats, Ints
from charrnn.corpus.lookalikes import nearest
from charrnn.corpus.streams import Stream
from charrnn.corpus.tokenizer import END, LABEL, Tokenizer
from charrnn.edits.network_file import NetworkFile
from charrnn.inference.network import log_chance, log_softmax
from charrnn.inference.numpy_network import NumpyNetwork
from charrnn.options import TrainOptions
from charrnn.store.saved_model import SavedModel

_OWN_START = {"preset", "model", "rnn_size", "num_layers", "skip_connections"}
_ROWS, _ROW_LENGTH, _WARM_UP = 24, 100, 20
_COUNTED, _COMPRESSED = 200_000, 20_000
_LIST_LINE = 16  # characters; the lines of a list average fewer
_BEATS_BZIP2_BY = 1.1  # nats a character, on the kind of text that it has learnt


def ruled_out_by(options: TrainOptions, network: NetworkFile) -> str | None:
    """What the user asked for that the starter can't be."""
    flags = sorted(options.given & _OWN_START) + ["from_scratch"] * options.from_scratch
    flags += ["tokens"] * (options.tokens == "word")
    if flags:
        return " and ".join(f"--{name}" for name in flags)
    return "the changed network" if network.changed_source else None


def knows_script(starter: SavedModel, tokenizer: Tokenizer, text: Stream) -> bool:
    """Whether it knows most of the text's characters, or ones like them."""
    return bool(_shares(text, tokenizer)[_stand_ins(starter, tokenizer) >= 0].sum() > 0.8)


def is_list(tokenizer: Tokenizer, text: Stream) -> bool:
    """Whether its lines or records are a word or two each."""
    ends = [token in ("\n", END) for token in tokenizer.tokens]
    return bool(_shares(text, tokenizer)[ends].sum() > 1 / _LIST_LINE)


def fitted(starter: SavedModel, tokenizer: Tokenizer, text: Stream) -> SavedModel:
    """With the text's tokens and no others. A new token starts as the one that is most like it, or
    else as the average one, and is as likely as it is common in the text."""
    like, weights = _stand_ins(starter, tokenizer), dict(starter.weights)
    for name, axis in ("embedding", 0), ("head.kernel", 1), ("head.bias", 0):
        average = weights[name].mean(axis, keepdims=True)  # at -1
        weights[name] = np.concatenate([weights[name], average], axis).take(like, axis)
    sizes = dataclasses.replace(starter.architecture, vocab_size=len(tokenizer))
    model = dataclasses.replace(starter, architecture=sizes, weights=weights, tokenizer=tokenizer)

    is_new = np.array([token not in starter.tokenizer.ids for token in tokenizer.tokens])
    if is_new.any():
        logits, shares = _read_some(model, text)[0], _shares(text, tokenizer)
        shift = np.zeros(len(tokenizer), np.float32)
        for _ in range(4):
            expected = np.exp(log_softmax(logits + shift)).mean(axis=(0, 1), dtype=np.float64)
            shift += is_new * np.log(shares / expected)
        weights["head.bias"] += shift
    return model


def distance(model: SavedModel, text: Stream) -> float:
    """How much it has to learn: 0 for plain English prose, 0.4 for a play, 2.6 for German. Its loss
    alone can't tell a strange text from a hard one, so a compressor says how hard the text is."""
    loss = -float(log_chance(*_read_some(model, text)).mean())
    count = min(len(text), _COMPRESSED)
    middle = text.take(np.arange(count) + (len(text) - count) // 2).astype(np.uint8)
    compressed = len(bz2.compress(middle.tobytes())) * math.log(256) / count
    return round(max(loss - (compressed - _BEATS_BZIP2_BY), 0), 1)


def _stand_ins(starter: SavedModel, tokenizer: Tokenizer) -> Ints:
    """For each token, the starter's id for it or for one like it; or -1."""
    known = starter.tokenizer
    alike = nearest(
        known.missing("".join(t for t in tokenizer.tokens if len(t) == 1)), known.tokens
    )
    alike |= {token: "\n" for token in tokenizer.tokens if token[0] in (END, LABEL)}
    return np.array([known.ids.get(alike.get(token, token), -1) for token in tokenizer.tokens])


def _shares(text: Stream, tokenizer: Tokenizer) -> Floats:
    ids = text.take(np.linspace(0, len(text) - 1, min(len(text), _COUNTED)).astype(np.int64))
    counts = np.bincount(ids, minlength=len(tokenizer)) + 0.1
    return counts / counts.sum()


def _read_some(model: SavedModel, text: Stream) -> tuple[Floats, Ints]:
    """Logits [B, T, V], and the ids [B, T] that really came."""
    starts = np.arange(_ROWS)[:, None] * len(text) // _ROWS
    ids = text.take((starts + np.arange(_ROW_LENGTH + 1)) % len(text))
    network = NumpyNetwork(model.architecture, model.weights)
    with threadpool_limits(1):  # on a busy machine, threads take 20 times as long over this
        logits = network.read(ids[:, :-1], network.zero_state(_ROWS))
    return logits[:, _WARM_UP:], ids[:, _WARM_UP + 1 :]
