"""A model for JavaScript: its data, the scripts in web/ that run it, and a module with both."""

import base64
import dataclasses
import json
from collections.abc import Iterable
from functools import partial
from importlib import resources

import numpy as np

from charrnn.data.tokenizer import PLAIN_FORMS, Tokenizer
from charrnn.data.words import WordTokenizer
from charrnn.errors import CharRNNError
from charrnn.inference import particles, request
from charrnn.inference.config import HORIZON, default_temperature, resolve
from charrnn.inference.constraints import endings
from charrnn.inference.form import Form
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.inference.prompt import separator
from charrnn.inference.style import Style
from charrnn.inference.training_text import TrainingText
from charrnn.inference.voice import NEW, VOICE, Lexicon
from charrnn.options import SampleOptions
from charrnn.store.model_file import SavedModel

_MAX_PARAMETERS = 50_000_000  # A browser needs about 12 bytes for each while it loads them.
_MIN_QUANTIZED, _BLOCK = 100_000, 64  # web/model.js has the same block size.
# A rarer word might give something away. Each label has its own style, if there are few.
_MIN_SHARED_COUNT, _MAX_SHARED_WORDS, _MAX_STYLES, _SCENES = 5, 2000, 20, 6
_ENGINE_SCRIPTS = (
    "matmul.js",
    "model.js",
    "tokenizer.js",
    "voice.js",
    "search.js",
    "generate.js",
)
_MODULE_HEADER = """// Made with charrnn. This ES module holds a model, and has no dependencies:
//   import { generate } from "./model.mjs";
//   console.log(generate("Once upon a time", { seed: 1 }));
"""


def to_module(model: SavedModel, text: TrainingText) -> bytes:
    data = f"const data = {to_json(model_data(model, text))};"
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


def model_data(model: SavedModel, text: TrainingText | None) -> dict[str, object]:
    """Without the `text`, from which the search takes its style, there are no weights either."""
    with_weights = text is not None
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
        "search": _search_settings(model, text),
        "step": model.step,
        "valLoss": model.val_loss,
        "startState": None if model.start_state is None else _encode(model.start_state),
        "weights": weights or None,
    }


def _search_settings(model: SavedModel, text: TrainingText | None) -> dict[str, object]:
    """The constants of the search are defined only in Python, so that the two can't drift apart."""
    if text is None:
        return {}
    style, labels = (
        partial(text.style, NumpyNetwork(model.architecture, model.weights)),
        model.tokenizer.labels,
    )
    styles = {label: style({label: 1}) for label in labels if len(labels) <= _MAX_STYLES}
    return {
        "particles": resolve(SampleOptions(), model, style).particles,
        "temperature": default_temperature(style(), with_phrases=False),
        "negligible": particles.NEGLIGIBLE,
        "unlikelyEnd": particles.UNLIKELY_END,
        "maxEndBias": particles.MAX_END_BIAS,
        "horizon": HORIZON,
        "passageTokens": request.passage_tokens(model),
        "sentenceEnd": endings.SENTENCE_END.pattern,
        "heading": endings.HEADING.pattern,
        "tailChars": endings.TAIL_CHARS,
        "lineAfter": endings.LINE_AFTER,
        "wordAfter": endings.WORD_AFTER,
        "cutAfter": endings.CUT_AFTER,
        "voice": VOICE._asdict(),
        "styles": [
            (label, _shared_style(one, model.tokenizer))
            for label, one in ({"": style()} | styles).items()
        ],
    }


def _shared_style(style: Style, tokenizer: Tokenizer) -> dict[str, object]:
    common = style.counts.most_common(_MAX_SHARED_WORDS)
    counts = {word: count for word, count in common if count >= _MIN_SHARED_COUNT and word != NEW}
    counts[NEW] = style.counts.total() - style.counts[NEW] - sum(counts.values()) + 1
    lexicon = Lexicon(counts, tokenizer)
    rng, script, sections = np.random.default_rng(0), style.script, style.sections
    regexes = (
        [script.scene((), rng) for _ in range(_SCENES)]
        if script
        else [style.form_regex(is_at_start=True)]
    )
    forms = filter(None, (Form.of(regex, tokenizer, "") for regex in regexes))
    return {
        "words": lexicon.words,
        "frequencies": lexicon.frequencies.round(9).tolist(),
        "refunds": lexicon.refunds.round(4).tolist(),
        "forms": [form.pattern.as_table() for form in forms],
        "sections": sections[:3] if sections and not tokenizer.has_words else None,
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
