"""Measuring whether a model's weights recite its training text.

This does what a recipient of the model could do: it generates without the check for copies, both
freely and after prompts from the text. The prompts lead to the likeliest recitals, which are the
secrets and the passages that the text repeats.
"""

import re

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data import sensitive
from charrnn.data.corpus import MAX_LIST_ITEM_CHARS
from charrnn.data.tokenizer import END, LABEL, code_points
from charrnn.inference import rollouts
from charrnn.inference.fastest import fastest
from charrnn.inference.network import Network
from charrnn.inference.ngrams import rolling_hashes, runs_of
from charrnn.inference.prompt import prefill
from charrnn.inference.training_text import TrainingText
from charrnn.store.model_file import SavedModel

_PROMPTS, _PROMPT_TOKENS, _CONTINUATION_TOKENS = 16, 40, 72  # There are three kinds of prompt.
_FREE_SAMPLES, _FREE_TOKENS, _FREE_TEMPERATURE = 16, 200, 0.5
# These are multiples of a copy's length, which some of so many samples reach by chance. Below the
# second, a passage doesn't count if it is made of stock phrases.
_RECITAL_FACTOR, _STOCK_FACTOR = 1.4, 3
_MIN_UNPROMPTED_SECRET = 7  # A shorter one can come out by chance.
# A model of names invents many that exist. It recites a list if it writes more of it than this.
_RECORDS, _MAX_KNOWN_SHARE = 300, 0.3
_SPEAKER = re.compile(r"(?m)^[^\n:]{1,80}: ")


def find_recitals(model: SavedModel, network: Network, text: TrainingText) -> list[str]:
    """Return what the model recites, with the secrets first and then the longest passages."""
    network = fastest(network, 3 * _PROMPTS, 2 * (_PROMPT_TOKENS + _CONTINUATION_TOKENS))
    rng, secrets = np.random.default_rng(0), text.secrets.values
    start = prefill(model, network, "").expand(_FREE_SAMPLES, rng)
    samples = _continue(model, network, start.last_ids[:, None], start.state, _FREE_TOKENS, rng)
    found = [label for label in model.tokenizer.labels if any(sensitive.find(label))]
    excerpts = list(text.excerpts())
    for excerpt in excerpts:
        prompts, expected = _prompts(model, excerpt, text)
        continuations = _continue(
            model, network, prompts, network.zero_state(len(prompts)), _CONTINUATION_TOKENS
        )
        pairs = zip(continuations, expected, strict=False)
        found += [secret for written, secret in pairs if written.startswith(secret)]
        samples += continuations

    passages = []
    for sample in samples:
        for _, begin, end in sensitive.find(sample):
            value = sensitive.normalise(sample[begin:end])
            if len(value) >= _MIN_UNPROMPTED_SECRET and value in secrets:
                found.append(sample[begin:end])
        for begin, end in runs_of(text.ngrams.copied(sample)):
            passage = sample[begin:end].replace(LABEL, "").replace(END, "\n").strip()
            said = _SPEAKER.sub("", passage) if model.settings.get("chat") else passage
            factor = len(re.sub(r"(?s)(.)\1{2,}", r"\1", said)) / text.quote_length
            if factor >= _STOCK_FACTOR or (
                factor >= _RECITAL_FACTOR and not _is_stock(sample[begin:end], excerpts, text)
            ):
                passages.append(passage)
    found += sorted(passages, key=len, reverse=True)
    if model.has_records and model.longest_record <= 2 * MAX_LIST_ITEM_CHARS:
        records = rollouts.sample_plainly(model, network, model.longest_record + 1, _RECORDS, rng)
        known = list(filter(text.has_record, records))
        found += known if len(known) > _MAX_KNOWN_SHARE * _RECORDS else []
    return list(dict.fromkeys(found))


def _is_stock(passage: str, excerpts: list[str], text: TrainingText) -> bool:
    """Return whether the passage's short pieces are much commoner than its long ones."""

    def median_count(length: int) -> float:
        pieces = [passage[i : i + length] for i in range(0, len(passage) - length + 1, 4)]
        return float(np.median([sum(e.count(piece) for e in excerpts) for piece in pieces]))

    return median_count(text.piece_length) > 3 * max(median_count(text.quote_length), 1)


def _prompts(model: SavedModel, excerpt: str, text: TrainingText) -> tuple[Ints, list[str]]:
    """Return the prompts [B, T]. The first ones lead to secrets, which are returned too."""
    ends: dict[str, int] = {}
    for _, start, end in sensitive.find(excerpt.replace(END, "\n")):
        if len(ends) < _PROMPTS and sensitive.normalise(excerpt[start:end]) in text.secrets.values:
            ends.setdefault(excerpt[start:end], start)
    hashes = rolling_hashes(code_points(excerpt), text.quote_length)
    _, first, inverse, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    # These are the first occurrences of repeated passages, at the places where they get commoner.
    repeats = counts[inverse]
    starts = first[(counts > 1) & (repeats[first] > repeats[np.maximum(first - 1, 0)])]
    repeated = starts[np.argsort(-repeats[starts], kind="stable")[:_PROMPTS]] + text.piece_length
    spread = np.arange(1, _PROMPTS + 1) * len(excerpt) // (_PROMPTS + 1)

    rows = []
    for end in [*ends.values(), *repeated.tolist(), *spread.tolist()]:
        ids = model.tokenizer.encode(excerpt[max(end - 8 * _PROMPT_TOKENS, 0) : end])
        ids = ids[ids >= 0][-_PROMPT_TOKENS:]
        rows.append(np.pad(ids, (_PROMPT_TOKENS - len(ids), 0)))
    return np.array(rows), list(ends)


def _continue(
    model: SavedModel,
    network: Network,
    prompts: Ints,
    state: Floats,
    length: int,
    rng: np.random.Generator | None = None,
) -> list[str]:
    """Continue the prompts [B, T], also past a record's end. Without `rng`, this is greedy."""
    columns = []
    with np.errstate(all="ignore"):  # A network that overflows recites nothing.
        logits, step = network.forward(prompts, state)[:, -1], network.step_fn(state)
        for _ in range(length):
            noise = _FREE_TEMPERATURE * rng.gumbel(size=logits.shape) if rng else 0
            columns.append((logits + noise).argmax(-1))
            logits = step(columns[-1])
    return list(map(model.tokenizer.decode_fast, np.array(columns).T))
