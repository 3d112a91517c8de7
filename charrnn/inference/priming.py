"""Where generation starts: the model after it has read the prime."""

from typing import NamedTuple, Self

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.corpus.lookalikes import unknown_with_hints
from charrnn.errors import CharRNNError
from charrnn.inference.network import Network, finite_logits, log_chance, log_softmax
from charrnn.store.saved_model import SavedModel

_PRIME_BLOCK = 1024
LINE_BREAK_HINT = "A typed \\n is a backslash and an n; in bash, a line break is $'\\n'."


class Primed(NamedTuple):
    """It has a row for each label that the text may have, or else just one."""

    text: str  # the prime as the model read it
    last_ids: Ints  # [rows]: not yet read into the state
    state: Floats
    labels: list[str | None]
    chances: Floats  # [rows]: of each label, given the prime

    def rows(self, picks: Ints) -> Self:
        labels = [self.labels[row] for row in picks.tolist()]
        arrays = self.last_ids[picks], self.state.take(picks, axis=2)
        return type(self)(self.text, *arrays, labels, self.chances[picks])

    def drawn(self, count: int, rng: np.random.Generator | None) -> Self:
        """So many rows, with labels by their chances; with no `rng`, all with the likeliest."""
        if rng is None or len(self.labels) == 1:
            return self.rows(np.full(count, self.chances.argmax()))
        return self.rows(rng.choice(len(self.labels), count, p=self.chances))


def prime_model(
    model: SavedModel, network: Network, prime: str, label: str | None = None, *, bare: bool = False
) -> Primed:
    """Running text needs something to start from. With `bare`, that is no part of the text."""
    tokenizer, text, hidden = model.tokenizer, model.cleaning.apply(prime), ""
    if missing := tokenizer.missing(text):
        advice = LINE_BREAK_HINT if "\\n" in text else "Use only characters of its training text."
        raise CharRNNError(
            "The prime has characters that the model doesn't know: "
            f"{unknown_with_hints(missing, tokenizer)}. {advice}"
        )
    if not (text or tokenizer.has_records):
        text = tokenizer.commonest  # as the original does
        if bare or tokenizer.has_words:
            text, hidden = "", text if tokenizer.missing("\n") else "\n"
    labels: list[str | None] = [tokenizer.find_label(label)] if label else [*tokenizer.labels]
    labels = labels or [None]
    body = tokenizer.encode(hidden + text)
    ids = np.array([[*tokenizer.opening(each), *body] for each in labels])
    network, state = network.suited_to(*ids.shape), network.zero_state(len(ids))
    log_probs, block = np.zeros(len(ids)), max(_PRIME_BLOCK // len(ids), 1)
    for start in range(0, ids.shape[1] - 1, block):
        part = ids[:, start : start + block + 1]
        logits = finite_logits(network.read, part[:, :-1], state)
        log_probs += log_chance(logits, part[:, 1:]).sum(axis=1)
    return Primed(text, ids[:, -1], state, labels, np.exp(log_softmax(log_probs)))
