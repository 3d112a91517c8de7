"""Reading the prompt, and the state from which a text without a prompt starts."""

import re
import unicodedata
from typing import NamedTuple, Self

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data.corpus import Stream
from charrnn.data.tokenizer import END, Tokenizer, find_lookalikes
from charrnn.inference.fastest import fastest
from charrnn.inference.network import Network, finite_logits, log_softmax, token_log_probs
from charrnn.store.model_file import SavedModel

_PREFILL_BLOCK_TOKENS = 1024
_NUM_CONTEXTS, _MIN_CONTEXTS, _CONTEXT_TOKENS, _MAX_SCANNED_TOKENS = 32, 4, 64, 200_000
# These match what comes before a record, a paragraph, a line, a sentence, a word and any token.
_STARTS = END, r"(?<=\n)\n(?=[^\n])", r"\n(?=[^\n])", r"(?<=[.!?]) |(?<=\u3002)", " ", "(?s)."


class PrefillState(NamedTuple):
    """The model after it has read the prompt. There is a row for each possible label, or one."""

    last_ids: Ints  # [B]. The state does not include these tokens yet.
    state: Floats  # [layers, parts, B, H]
    labels: list[str | None]
    label_probs: Floats  # [B]. These are conditional on the prompt.

    def expand(self, batch_size: int, rng: np.random.Generator | None) -> Self:
        """Return a batch whose labels are sampled. Without `rng`, all get the most likely label."""
        if rng is None or len(self.labels) == 1:
            rows = np.full(batch_size, self.label_probs.argmax())
        else:
            rows = rng.choice(len(self.labels), batch_size, p=self.label_probs)
        return self._replace(
            last_ids=self.last_ids[rows],
            state=self.state.take(rows, axis=2),
            labels=[self.labels[row] for row in rows.tolist()],
            label_probs=self.label_probs[rows],
        )


def readable(model: SavedModel, text: str) -> str:
    """Return typed text as the model reads it. It is cleaned like the training text, and each
    unknown character becomes the nearest known one, or is skipped."""
    tokenizer, text = model.tokenizer, model.cleaning.apply(text)
    if not tokenizer.missing(text):
        return text
    known = [char for char in tokenizer.chars if not tokenizer.missing(char)]
    unknown = set(text) - set(known)
    # A byte is only a part of a character, so it has no lookalike.
    candidates = [char for char in unknown if char.isascii() or not model.cleaning.raw_bytes]
    nearest = dict.fromkeys(unknown, "") | find_lookalikes(candidates, known)
    for char in candidates:  # Some stand for several characters, such as "…" and "ß".
        parts = unicodedata.normalize("NFKC", char).casefold()
        if len(parts) > 1 and set(parts).issubset(known):
            nearest[char] = parts
    return text.translate(str.maketrans(nearest))


def prefill(
    model: SavedModel,
    network: Network,
    prompt: str,
    label: str | None = None,
    *,
    starts_paragraph: bool = False,
) -> PrefillState:
    """Run the network on a `readable` prompt.

    A record is read from the model's start state. So is continuous text, as a new paragraph, if
    `starts_paragraph` is true or the prompt is empty. Otherwise it is read from a zero state.
    """
    tokenizer = model.tokenizer
    labels: list[str | None] = [tokenizer.find_label(label)] if label else [*tokenizer.labels]
    labels = labels or [None]
    starts = tokenizer.has_records or starts_paragraph or not prompt
    state = network.state_from(model.start_state if starts else None, len(labels))
    if starts and not tokenizer.has_records:
        prompt = separator(tokenizer) + prompt

    prompt_ids = tokenizer.encode(prompt)
    ids = np.array([[*tokenizer.start_ids(name), *prompt_ids] for name in labels])  # [B, T]
    network, log_probs = fastest(network, *ids.shape), np.zeros(len(ids))
    block_size = max(_PREFILL_BLOCK_TOKENS // len(ids), 1)
    for offset in range(0, ids.shape[1] - 1, block_size):
        block = ids[:, offset : offset + block_size + 1]
        logits = finite_logits(network.forward, block[:, :-1], state)
        log_probs += token_log_probs(logits, block[:, 1:]).sum(axis=1)
    return PrefillState(ids[:, -1], state, labels, np.exp(log_softmax(log_probs)))


def separator(tokenizer: Tokenizer) -> str:
    """Return the token that comes before a paragraph."""
    return next((char for char in "\n " if char in tokenizer.ids), tokenizer.most_frequent)


def start_contexts(train: Stream, tokenizer: Tokenizer) -> Ints:
    """Return passages [B, T] of the training text that come before a record or a paragraph. In a
    text with few paragraphs, lines, sentences or words take their place."""
    ids = train.shuffled(np.random.default_rng(0))[:_MAX_SCANNED_TOKENS]
    # One character stands for each token, so that a match's position is a token's position.
    text = "".join(np.array([token[-1] for token in tokenizer.tokens])[ids].tolist())
    for pattern in _STARTS:
        ends = np.array([match.start() for match in re.finditer(pattern, text)], int)
        if len(ends) >= (1 if pattern == END else _MIN_CONTEXTS):
            break
    ends = ends[:: max(len(ends) // _NUM_CONTEXTS, 1)][:_NUM_CONTEXTS]
    return ids[(ends[:, None] + np.arange(-_CONTEXT_TOKENS, 0)) % (len(ids) - 1)]


def mean_state(network: Network, contexts: Ints) -> Floats | None:
    """Return the mean state [layers, parts, H] after the contexts, or None if it overflows.

    The mean keeps what they have in common, such as the language and the form, but not their words.
    """
    state = network.zero_state(len(contexts))
    with np.errstate(all="ignore"):
        network.forward(contexts, state)
        mean = state.mean(axis=2)
    return mean if np.isfinite(mean).all() else None
