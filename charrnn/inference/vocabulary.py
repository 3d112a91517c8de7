"""Lending a fine-tuned model the characters that only its pretrained model knows.

Fine-tuning keeps just the text's characters, which makes its steps and its files small. The others'
weights would hardly have changed, so they are taken from the pretrained model when they are needed.
"""

import dataclasses
from collections.abc import Collection

import numpy as np

from charrnn.data.tokenizer import Tokenizer, find_lookalikes
from charrnn.inference.constraints.template import GAP
from charrnn.options import SampleOptions
from charrnn.options.train import PRETRAINED
from charrnn.store.lookup import pretrained_models
from charrnn.store.model_file import VOCAB_AXES, SavedModel

_COMPARED = "layer0.recurrent_kernel"
_MIN_CORRELATION = 0.5
_UNSAMPLED = 12.0  # A character whose logit is this much lower is written only if it is required.


def for_request(model: SavedModel, options: SampleOptions, context: str) -> SavedModel | None:
    """Add the characters that the user has typed. In a prompt, a lookalike serves better."""
    read = model.tokenizer.missing(model.cleaning.apply(context + options.prime))
    typed = {*read} - find_lookalikes(read, model.tokenizer.tokens).keys()
    written = [GAP.sub("", options.template or ""), *options.include]
    typed.update(model.tokenizer.missing(model.cleaning.apply("".join(written))))
    return with_pretrained_chars(model, typed) if typed else None


def with_pretrained_chars(
    model: SavedModel, typed: Collection[str] | None = None
) -> SavedModel | None:
    """Add the `typed` characters, or for scoring all of them. Return None if that adds nothing."""
    if PRETRAINED not in model.origin or model.is_changed or not (source := _source_of(model)):
        return None
    own, known = model.tokenizer, source.tokenizer
    new = [char for char in own.missing("".join(known.chars)) if typed is None or char in typed]
    if not new:
        return None
    weights = dict(model.weights)
    for name, axis in VOCAB_AXES.items():
        added = source.weights[name].take([known.ids[char] for char in new], axis)
        added -= _UNSAMPLED if name == "head.bias" and typed is not None else 0
        weights[name] = np.concatenate([weights[name], added], axis)
    return dataclasses.replace(
        model,
        architecture=dataclasses.replace(model.architecture, vocab_size=len(own) + len(new)),
        weights=weights,
        tokenizer=Tokenizer([*own.tokens, *new], own.has_records),
    )


def _source_of(model: SavedModel) -> SavedModel | None:
    """A model doesn't name the one that it came from, but its weights stay close to that one's."""
    best, highest, own = None, _MIN_CORRELATION, model.weights.get(_COMPARED)
    for other in pretrained_models().values():
        if own is not None and own.shape == np.shape(theirs := other.weights.get(_COMPARED, ())):
            correlation = np.corrcoef(own.ravel(), np.ravel(theirs))[0, 1]
            best, highest = (other, correlation) if correlation > highest else (best, highest)
    return best
