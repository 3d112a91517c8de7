"""Reading a save folder of char-rnn-tensorflow. Nothing in it is ever changed."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from charrnn import pickles
from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Weights
from charrnn.cells.builtin import standard_cell
from charrnn.data.cleaning import Cleaning
from charrnn.data.tokenizer import Tokenizer
from charrnn.errors import CharRNNError
from charrnn.framework import start_keras
from charrnn.store.model_file import SavedModel

if TYPE_CHECKING:
    import tensorflow as tf

_CONFIG, _VOCABULARY = "config.pkl", "chars_vocab.pkl"


@dataclass(frozen=True)
class _Sizes:
    model: str
    rnn_size: int
    num_layers: int


def is_save_folder(folder: Path) -> bool:
    return (folder / _CONFIG).exists() or (folder / _VOCABULARY).exists()


def read_flags(folder: Path) -> dict[str, object]:
    return pickles.read_flags(folder / _CONFIG)


def read_save_folder(folder: Path) -> SavedModel:
    flags, chars = read_flags(folder), pickles.read_characters(folder / _VOCABULARY)
    prefix = _newest_checkpoint(folder)
    start_keras("tensorflow")
    import tensorflow as tf

    try:
        tokenizer, config = Tokenizer(chars), msgspec.convert(flags, _Sizes)
        if config.model not in ("lstm", "nas"):
            raise ValueError(
                f"only its lstm and nas models can be read, and this is {config.model}"
            )
        cell = standard_cell(config.model)
        sizes = Architecture(cell, config.rnn_size, config.num_layers, len(tokenizer))
        weights = _convert(tf.train.load_checkpoint(str(prefix)), sizes)
        step = prefix.name.rpartition("-")[2]
        # That program cleans nothing, so its models know carriage returns and combining accents.
        model = SavedModel(
            sizes,
            weights,
            tokenizer,
            Cleaning(verbatim=True),
            step=int(step) if step.isdigit() else 0,
        )
        model.check()
    except (tf.errors.OpError, RuntimeError, LookupError, ValueError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise CharRNNError(f"Can't read the model {prefix}: {reason}.") from error
    return model


def _newest_checkpoint(folder: Path) -> Path:
    """`checkpoint` may name a path on another computer, so only the last part of it counts."""
    pointer = folder / "checkpoint"
    text = pointer.read_text("utf-8", "replace") if pointer.is_file() else ""
    named = re.search(r'^model_checkpoint_path: ".*?([^/\\"]+)"', text, re.MULTILINE)
    if named and (folder / f"{named[1]}.index").exists():
        return folder / named[1]
    found = sorted(folder.glob("*.ckpt*.index"), key=lambda path: (len(path.name), path.name))
    if not found:
        raise CharRNNError(f"{folder} has no model.ckpt-N.index. Copy the whole save folder.")
    return found[-1].with_suffix("")


def _convert(reader: "tf.compat.v1.train.NewCheckpointReader", sizes: Architecture) -> Weights:
    names = list(reader.get_variable_to_shape_map())

    def tensor(pattern: str) -> Floats:
        for name in names:
            if re.fullmatch(pattern, name):
                return np.asarray(reader.get_tensor(name))
        raise ValueError(f"it has no variable like {pattern}")

    weights = {
        "embedding": tensor("(rnnlm/)?embedding"),
        "head.kernel": tensor("rnnlm/softmax_w"),
        "head.bias": tensor("rnnlm/softmax_b"),
    }
    for depth in range(sizes.num_layers):
        cell, layer = f"rnnlm/multi_rnn_cell/cell_{depth}/", f"layer{depth}."
        if sizes.model == "nas":
            for name in ("kernel", "recurrent_kernel"):
                weights[layer + name] = tensor(f"{cell}nas_cell/{name}")
            continue
        cell += "(basic_)?lstm_cell/"
        kernels = _to_keras_order(tensor(cell + "(kernel|weights)"))
        weights[layer + "kernel"], weights[layer + "recurrent_kernel"] = np.split(kernels, 2)
        weights[layer + "bias"] = _to_keras_order(tensor(cell + "bias(es)?"), forget_bias=1.0)
    return weights


def _to_keras_order(gates: Floats, forget_bias: float = 0.0) -> Floats:
    """TensorFlow 1 adds the forget bias at run time; Keras keeps it in the weights."""
    input_gate, candidate, forget, output = np.split(gates, 4, axis=-1)
    return np.concatenate([input_gate, forget + forget_bias, candidate, output], axis=-1)
