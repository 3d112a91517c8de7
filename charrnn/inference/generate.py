"""The sampling loop: feed the last token, get logits, apply the constraints, sample, and repeat.

`model.stream`, `model.generate` and the previews during training all run `Generator.steps`.
pipeline.py builds the `Generator` from the flags, and sampling.py picks a token from the logits.
Shapes are written with B for the batch size and V for the size of the vocabulary.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data.tokenizer import Tokenizer, describe_unknown
from charrnn.errors import CharRNNError
from charrnn.inference.constraints.base import Constraints, ConstraintState
from charrnn.inference.numpy_model import Network, finite_logits, log_softmax, token_log_probs
from charrnn.inference.sampling import TokenSampler
from charrnn.options import SampleOptions
from charrnn.store.model_file import SavedModel

PAD = -1  # This takes the place of a token once a text has ended.
_PREFILL_BLOCK_TOKENS = 1024


@dataclass(kw_only=True)
class Generator:
    network: Network
    tokenizer: Tokenizer
    constraints: Constraints  # It is empty, and so false, unless a flag restricts the text.
    options: SampleOptions
    rng: np.random.Generator
    max_tokens: int

    def steps(self, start: "PrefillState") -> Iterator[tuple[Ints, Ints, Floats]]:
        """Continue each row of `start`, one token at a time.

        Each step yields the indices [B] of the rows that are still running, their new token ids
        [B], and the model's logits [B, V].
        """
        ids, state = start.last_ids, start.state
        rows = np.arange(len(ids))
        constraint_states = [self.constraints.start] * len(rows)
        sampler = TokenSampler(self.options, self.rng, len(rows), self.tokenizer)
        step = self.network.step_fn(state)  # Each call updates the RNN's state in place.
        if self.constraints.is_finished(self.constraints.start):
            return

        for _ in range(self.max_tokens):
            logits = finite_logits(step, ids)
            allowed = self.tokenizer.mask_logits(logits, ids)  # This masks tokens such as <unk>.
            if self.constraints:
                ids = self._sample_constrained(sampler, allowed, ids, constraint_states)
            else:
                ids = sampler.sample(allowed, ids)
            yield rows, ids, logits

            # A finished row leaves the batch, so that it costs no more time.
            running = self._is_running(ids, constraint_states)
            if not any(running):
                return
            if not all(running):
                keep = np.array(running)
                rows, ids, state = rows[keep], ids[keep], state.compress(keep, axis=2)
                constraint_states = list(itertools.compress(constraint_states, running))
                step = self.network.step_fn(state)

    def stream(self, start: "PrefillState") -> Iterator[str]:
        """Yield the tokens of a single row as they are sampled, in constant memory."""
        for _, ids, _ in self.steps(start):
            token = ids.item()
            if token != PAD:
                yield self.tokenizer.tokens[token]

    def batch(self, start: "PrefillState") -> list["Hypothesis"]:
        """Generate all rows to their ends, and return their texts."""
        size = len(start.last_ids)
        columns: list[Ints] = []
        log_probs, lengths = np.zeros(size), np.zeros(size, int)
        for rows, ids, logits in self.steps(start):
            columns.append(np.full(size, PAD, np.int32))
            columns[-1][rows] = ids
            log_probs[rows] += np.where(ids == PAD, 0, token_log_probs(logits, ids))
            lengths[rows] = len(columns)

        ended = lengths < self.max_tokens
        if columns and self.tokenizer.has_records:
            ended |= columns[-1] == self.tokenizer.end_id
        table = np.array(columns, np.int32).reshape(-1, size).T  # [size, steps]
        texts = [self.tokenizer.decode_output(ids[ids != PAD]) for ids in table]
        return list(map(Hypothesis, texts, log_probs.tolist(), ended.tolist(), start.labels))

    def _sample_constrained(
        self, sampler: TokenSampler, logits: Floats, last_ids: Ints, states: list[ConstraintState]
    ) -> Ints:
        """Sample one token for each row, and advance the constraints' `states` in place."""
        constraints = self.constraints
        logits = logits + np.array([constraints.logit_bias(state) for state in states])
        ids = sampler.sample(logits, last_ids)
        for row, state in enumerate(states):
            # Some checks are too slow to run on the whole vocabulary, so they run only on the
            # sampled token. If it fails, it is masked and the row is sampled again.
            while (next_state := constraints.advance(state, int(ids[row]))) is None:
                logits[row, ids[row]] = -np.inf
                if np.isneginf(logits[row]).all():
                    break
                (ids[row],) = sampler.sample(logits[[row]], last_ids[[row]])
            if next_state is None or constraints.is_terminator(next_state):
                ids[row] = PAD
            states[row] = next_state or constraints.end_early(state)
        return ids

    def _is_running(self, ids: Ints, states: list[ConstraintState]) -> list[bool]:
        """A row runs until it samples the end of a record, or until a constraint ends it."""
        end_id = self.tokenizer.end_id
        if not self.constraints:
            return [token != end_id for token in ids.tolist()]
        return [
            token != end_id and not self.constraints.is_finished(state)
            for token, state in zip(ids.tolist(), states, strict=True)
        ]


class Hypothesis(NamedTuple):
    """The text that was generated after the prompt."""

    text: str
    log_prob: float  # It includes a record's end, and ignores temperature, filters and constraints.
    ended: bool  # This is false if the limit on tokens cut the text off.
    label: str | None = None


class PrefillState(NamedTuple):
    """The model after it has read the prompt. There is a row for each possible label, or one."""

    text: str  # This is the prompt after cleaning.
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


def prefill(
    model: SavedModel,
    network: Network,
    prompt: str,
    label: str | None = None,
    *,
    hide_start_token: bool = False,
) -> PrefillState:
    """Run the network on the prompt.

    Continuous text needs at least one token to start from, so an empty prompt gets a start token.
    With `hide_start_token`, that token is not part of the sample.
    """
    tokenizer, text = model.tokenizer, model.cleaning.apply(prompt)
    if missing := tokenizer.missing(text):
        advice = "Use only characters of its training text."
        if "\\n" in text:
            advice = "A typed \\n is a backslash and an n. In bash, write a line break as $'\\n'."
        raise CharRNNError(
            "The prompt has characters that the model doesn't know: "
            f"{describe_unknown(missing, tokenizer)}. {advice}"
        )
    hidden_start = ""
    if not (text or tokenizer.has_records):
        if hide_start_token or tokenizer.has_words:
            hidden_start = tokenizer.most_frequent if tokenizer.missing("\n") else "\n"
        else:
            text = tokenizer.most_frequent  # char-rnn-tensorflow starts with the same character.

    labels: list[str | None] = [tokenizer.find_label(label)] if label else [*tokenizer.labels]
    labels = labels or [None]
    prompt_ids = tokenizer.encode(hidden_start + text)
    ids = np.array([[*tokenizer.start_ids(name), *prompt_ids] for name in labels])  # [B, T]
    network, state = network.select_backend(*ids.shape), network.zero_state(len(ids))
    log_probs = np.zeros(len(ids))
    block_size = max(_PREFILL_BLOCK_TOKENS // len(ids), 1)
    for offset in range(0, ids.shape[1] - 1, block_size):
        block = ids[:, offset : offset + block_size + 1]
        logits = finite_logits(network.forward, block[:, :-1], state)
        log_probs += token_log_probs(logits, block[:, 1:]).sum(axis=1)
    return PrefillState(text, ids[:, -1], state, labels, np.exp(log_softmax(log_probs)))
