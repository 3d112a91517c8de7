"""A model for JavaScript: its data, the scripts in web/ that run it, and a module with both."""

import base64
import dataclasses
import json
from collections.abc import Iterable
from importlib import resources

import numpy as np

from charrnn.data.tokenizer import PLAIN_FORMS
from charrnn.data.words import WordTokenizer
from charrnn.errors import CharRNNError
from charrnn.inference import particles, potentials, request
from charrnn.inference.config import resolve
from charrnn.inference.constraints import endings
from charrnn.inference.prompt import separator
from charrnn.options import SampleOptions
from charrnn.store.model_file import SavedModel

_MAX_PARAMETERS = 50_000_000  # A browser needs about 12 bytes for each while it loads them.
_MIN_QUANTIZED, _BLOCK = 100_000, 64  # web/model.js has the same block size.
_ENGINE_SCRIPTS = (
    "matmul.js",
    "model.js",
    "tokenizer.js",
    "repetition.js",
    "search.js",
    "generate.js",
)
_MODULE_HEADER = """// Made with charrnn. This ES module holds a model, and has no dependencies:
//   import { generate } from "./model.mjs";
//   console.log(generate("Once upon a time", { seed: 1 }));
"""


def to_module(model: SavedModel) -> bytes:
    data = f"const data = {to_json(model_data(model, with_weights=True))};"
    return "\n".join([_MODULE_HEADER, engine_script(), data, read_asset("module.js")]).encode()


def engine_script() -> str:
    """Return the code that generates text. It needs no page."""
    return join_scripts(_ENGINE_SCRIPTS)


def join_scripts(names: Iterable[str]) -> str:
    return "\n".join(['"use strict";', *map(read_asset, names)])


def read_asset(name: str) -> str:
    return (resources.files("charrnn.export") / "web" / name).read_text("utf-8")


def to_json(data: object) -> str:
    """Without a "<", nothing in the data can close a <script> element."""
    return json.dumps(data).replace("<", "\\u003c")


def model_data(model: SavedModel, with_weights: bool) -> dict[str, object]:
    if with_weights and model.parameters > _MAX_PARAMETERS:
        raise CharRNNError(
            f"JavaScript can load at most {_MAX_PARAMETERS:,} parameters. Use --format onnx."
        )
    model = model.shared()
    sizes, tokenizer = dataclasses.asdict(model.architecture), model.tokenizer
    weights = {name: _encode(array) for name, array in model.weights.items() if with_weights}
    return {
        "cell": sizes.pop("cell"),
        "architecture": {"model": model.architecture.model, **sizes},
        "parameters": model.parameters,
        "vocabulary": tokenizer.names,
        "labels": tokenizer.labels,
        "separator": separator(tokenizer),
        "wordPattern": tokenizer.pattern.pattern if isinstance(tokenizer, WordTokenizer) else None,
        "plainForms": PLAIN_FORMS,
        "start": model.origin or None,
        "cleaning": dataclasses.asdict(model.cleaning),
        "longestRecord": model.longest_record if model.has_records else None,
        "settings": {name: v for name, v in model.settings.items() if v not in (None, ())},
        "search": _search_settings(model),
        "step": model.step,
        "valLoss": model.val_loss,
        "startState": None if model.start_state is None else _encode(model.start_state),
        "weights": weights or None,
    }


def _search_settings(model: SavedModel) -> dict[str, object]:
    """The constants of the search are defined only in Python, so that the two can't drift apart."""
    return {
        "particles": resolve(SampleOptions(), model).particles,
        "temperature": resolve(SampleOptions(particles=2), model).temperature,
        "negligible": particles.NEGLIGIBLE,
        "maxPending": particles.MAX_PENDING_CHARS,
        "passageTokens": request.passage_tokens(model),
        "sentenceEnd": endings.SENTENCE_END.pattern,
        "lineAfter": endings.LINE_AFTER,
        "wordAfter": endings.WORD_AFTER,
        "cutAfter": endings.CUT_AFTER,
        "repetition": potentials.REPETITION._asdict(),
    }


def _encode(array: np.ndarray) -> dict[str, str]:
    """A large array gets one byte for each value, and a scale for each block of values."""
    if array.size < _MIN_QUANTIZED:
        return {"floats": _base64(array.astype("<f4"))}
    blocks = np.pad(array.ravel(), (0, -array.size % _BLOCK)).reshape(-1, _BLOCK).astype("f8")
    scales = np.abs(blocks).max(axis=1, keepdims=True) / 127
    levels = np.rint(blocks / np.where(scales, scales, 1)).astype(np.int8).ravel()[: array.size]
    return {"floats": _base64(scales.astype("<f4")), "levels": _base64(levels)}


def _base64(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()
