"""Reading a save folder of char-rnn-tensorflow. Nothing in it is ever changed."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Weights
from charrnn.data.cleaning import Cleaning
from charrnn.data.vocabulary import Vocabulary
from charrnn.errors import CharRNNError
from charrnn.files import read_plain_pickle
from charrnn.framework import import_tensorflow
from charrnn.store.model_file import SavedModel

_CONFIG, _VOCABULARY = "config.pkl", "chars_vocab.pkl"


def is_save_folder(folder: Path) -> bool:
    return (folder / _CONFIG).exists() or (folder / _VOCABULARY).exists()


def read_flags(folder: Path) -> dict[str, Any]:
    return dict(getattr(read_plain_pickle(folder / _CONFIG), "__dict__", {}))


def read_save_folder(folder: Path) -> SavedModel:
    flags, chars_and_ids = read_flags(folder), read_plain_pickle(folder / _VOCABULARY)
    prefix = _newest_checkpoint(folder)
    tf = import_tensorflow()
    try:
        vocabulary = Vocabulary(chars_and_ids[0])
        sizes = Architecture(
            flags["model"], flags["rnn_size"], flags["num_layers"], len(vocabulary)
        )
        if sizes.model not in ("lstm", "nas"):
            raise ValueError(f"only its lstm and nas models can be read, and this is {sizes.model}")
        weights = _convert(tf.train.load_checkpoint(str(prefix)), sizes)
        step = prefix.name.rpartition("-")[2]
        # The original cleans nothing, so its models know carriage returns and loose accents.
        model = SavedModel(
            sizes,
            weights,
            vocabulary,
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


def _convert(reader: Any, sizes: Architecture) -> Weights:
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
