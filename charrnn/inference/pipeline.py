"""From the flags to finished samples.

The pipeline reads the prompt, builds the constraints, and runs the sampling loop of generate.py
or beam search. It rejects whole records that do not fit the flags, and samples others instead.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from charrnn.arrays import Floats, Ints
from charrnn.data.tokenizer import record_hash
from charrnn.errors import CharRNNError
from charrnn.inference.beam import beam_search
from charrnn.inference.constraints import words
from charrnn.inference.constraints.base import Constraint, Constraints
from charrnn.inference.constraints.pattern import Pattern
from charrnn.inference.generate import Generator, Hypothesis, PrefillState, prefill
from charrnn.inference.numpy_model import Network, finite_logits, log_softmax
from charrnn.inference.training_text import TrainingText
from charrnn.options import SampleOptions
from charrnn.store.model_file import SavedModel

# These limits keep memory from growing with the number of samples.
_MAX_BATCH_SIZE, _MAX_BATCH_LOGITS, _MAX_BATCH_TOKENS = 1024, 1 << 20, 1 << 24
_MAX_BEAM_LOGITS = 20_000_000
_MAX_CONSECUTIVE_REJECTIONS = 2000
_MAX_LINE_TOKENS, _TYPICAL_LINE_TOKENS = 2000, 40
_BIGRAM_BATCH_SIZE, _BIGRAM_STEPS = 48, 64
_MAX_PREVIEW_RECORDS, _MAX_PREVIEW_ATTEMPTS = 8, 4


class Sample(str):
    """Generated text, including the prompt. `log_prob` covers only the generated part. If the model
    has labels, `label` is the one that the text was generated for."""

    log_prob: float
    label: str | None

    def __new__(cls, text: str, log_prob: float = 0.0, label: str | None = None) -> Self:
        sample = super().__new__(cls, text)
        sample.log_prob, sample.label = log_prob, label
        return sample


class Pipeline:
    def __init__(
        self, model: SavedModel, network: Network, options: SampleOptions, text: TrainingText
    ) -> None:
        self._model, self._options, self._training_text = model, options, text
        self._rejections = Counter[str]()  # These are counted since the last accepted record.
        self._accepted_hashes = set[int]()

        # A word token includes the space before it, so the model must generate a trailing space.
        prompt = options.prime
        needs_space = model.tokenizer.has_words and prompt.endswith(" ") and options.n > 0
        if needs_space:
            prompt = prompt[:-1]
        hide_start = bool(options.pattern or options.lines)
        self._prefill = prefill(model, network, prompt, options.label, hide_start_token=hide_start)
        self._prompt = self._prefill.text
        if options.max_length and len(self._prompt) > options.max_length:
            raise CharRNNError("The prompt is longer than --max_length. Raise --max_length.")

        self._max_tokens, expected_tokens = self._token_budget()
        batch_size = options.beam_width or options.num_samples
        self._network = network.select_backend(batch_size, expected_tokens, generating=True)
        self._constraints = self._build_constraints(needs_space)
        self._generator = Generator(
            network=self._network,
            tokenizer=model.tokenizer,
            constraints=self._constraints,
            options=options,
            rng=np.random.default_rng(options.seed),
            max_tokens=self._max_tokens,
        )

    def stream(self) -> Iterator[str]:
        """Yield one sample in pieces. A record or a result of beam search is known only at its end,
        so it comes as one piece."""
        if self._model.has_records or self._options.beam_width:
            yield from map(str, self.samples())
        else:
            yield self._prompt
            yield from self._generator.stream(self._start(1))

    def samples(self) -> Iterator[Sample]:
        results = self._beam_search() if self._options.beam_width else self._sample_batches()
        for result in results:
            yield Sample(self._prompt + result.text, result.log_prob, result.label)

    def _start(self, batch_size: int) -> PrefillState:
        rng = self._generator.rng if self._options.is_random else None
        return self._prefill.expand(batch_size, rng)

    def _sample_batches(self) -> Iterator[Hypothesis]:
        model, options = self._model, self._options
        tokens_per_row = 1 if model.has_records else max(self._max_tokens, 1)
        max_batch_size = min(
            _MAX_BATCH_SIZE,
            _MAX_BATCH_LOGITS // len(model.tokenizer),
            _MAX_BATCH_TOKENS // tokens_per_row,
        )
        max_rejections = _MAX_CONSECUTIVE_REJECTIONS if options.is_random else 1
        found = 0
        while found < options.num_samples:
            # The batch grows with the rejections, so that an impossible request fails quickly.
            wanted = options.num_samples - found + self._rejections.total()
            start = self._start(min(wanted, max(max_batch_size, 1)))
            for hypothesis in self._generator.batch(start):
                if found < options.num_samples and self._accepts(hypothesis):
                    found += 1
                    self._rejections.clear()
                    yield hypothesis
            if self._rejections.total() >= max_rejections:
                raise self._too_few_samples_error(found, "Raise --temperature")

    def _beam_search(self) -> Iterator[Hypothesis]:
        results = beam_search(
            self._network,
            self._model.tokenizer,
            self._prefill.expand(1, rng=None),
            constraints=self._constraints,
            width=self._options.beam_width or 1,
            num_results=self._options.num_samples,
            max_tokens=self._max_tokens,
            accepts=self._accepts,
        )
        yield from results
        if len(results) < self._options.num_samples:
            raise self._too_few_samples_error(len(results), "Raise --beam_width")

    def _accepts(self, hypothesis: Hypothesis) -> bool:
        """Check a whole record against the flags, and count the reason if it is rejected."""
        model, options, text = self._model, self._options, self._prompt + hypothesis.text
        if not model.has_records:
            return True
        if not hypothesis.ended or len(text) > (options.max_length or len(text)):
            self._rejections["too long"] += 1
        elif len(text) < (options.min_length or 1):
            self._rejections["too short"] += 1
        elif (options.novel or not options.allow_copies) and self._training_text.has_record(text):
            self._rejections["in the corpus"] += 1
        elif not options.novel:
            return True
        elif (key := record_hash(model.cleaning.trim_record(text))) in self._accepted_hashes:
            self._rejections["repeats"] += 1
        else:
            self._accepted_hashes.add(key)
            return True
        return False

    def _too_few_samples_error(self, found: int, advice: str) -> CharRNNError:
        options, rejections = self._options, self._rejections
        problem = f"Gave up after finding {found:,} of {options.num_samples:,} samples."
        if rejections:
            counts = ", ".join(f"{count:,} {reason}" for reason, count in rejections.most_common())
            problem += f" The last attempts were rejected: {counts}."
        if rejections["too short"] and not options.pattern:
            advice = f"Enforce the length with --pattern '.{{{options.min_length or 1},}}'"
        elif rejections["in the corpus"] and not options.novel:
            advice = f"To allow records of the training text, add --allow_copies. {advice}"
        return CharRNNError(f"{problem} {advice}, or relax the other flags.")

    def _token_budget(self) -> tuple[int, int]:
        """Return the maximum number of tokens in a sample, and the expected number."""
        model, options = self._model, self._options
        if model.has_records:
            max_length = options.max_length or max(2 * model.longest_record, options.n)
            max_tokens = max(max_length - len(self._prompt), 0) + 1  # The end is a token too.
            return max_tokens, min(max_tokens, model.longest_record // 2)
        if options.lines and "n" not in options.given:
            return options.lines * _MAX_LINE_TOKENS, options.lines * _TYPICAL_LINE_TOKENS
        return options.n, options.n

    def _build_constraints(self, needs_space: bool) -> Constraints:
        model, options, text = self._model, self._options, self._training_text
        tokenizer = model.tokenizer
        parts: list[Constraint[Any]] = []
        if needs_space:
            parts.append(words.LeadingSpace(tokenizer))
        if options.stop:
            parts.append(words.Stop(options.stop, tokenizer))
        if options.lines:
            parts.append(words.Lines(options.lines, tokenizer))
        if options.pattern:
            parts.append(self._build_pattern(options.pattern))
        if options.real_words or options.word_list:
            flag = "--word_list" if options.word_list else "--real_words"
            words.check_script_has_spaces(flag, tokenizer)
            allowed = set[str]()
            if options.word_list:
                allowed |= words.read_word_list(Path(options.word_list), model)
            if options.real_words:
                allowed |= text.words
            parts.append(words.Words(flag, allowed, model, self._prompt))
        parts += text.copy_constraints(self._prompt, options.max_quote, options.allow_copies)
        return Constraints(parts, tokenizer, self._max_tokens)

    def _build_pattern(self, regex: str) -> Pattern:
        model = self._model
        if not (model.cleaning.verbatim or model.cleaning.raw_bytes):
            regex = unicodedata.normalize("NFC", regex)
        pattern = Pattern(regex, model.tokenizer, self._prompt)
        min_tokens = pattern.min_tokens_at_start()
        max_tokens = self._max_tokens - 1 if model.has_records else self._max_tokens
        if min_tokens > max_tokens:
            fix = f"-n {min_tokens:.0f}"
            if model.has_records:
                fix = f"--max_length {len(self._prompt) + min_tokens:.0f}"
            raise CharRNNError(f"--pattern has no match that is short enough. Use {fix}.")
        pattern.plan_lookahead(self._estimate_bigram_probs, self._max_tokens)
        return pattern

    def _estimate_bigram_probs(self, group_of: Ints) -> Floats:
        """Estimate the probability [G, G] that one group of tokens follows another.

        The estimate comes from a short rollout with a fixed seed, in which a finished record starts
        again. `group_of` [V] gives the group of each token.
        """
        rng, num_groups = np.random.default_rng(0), group_of.max() + 1
        start = self._prefill.expand(_BIGRAM_BATCH_SIZE, rng)
        one_hot = np.eye(num_groups, dtype=np.float32)[group_of]  # [V, G]
        ids, state = start.last_ids, start.state.copy()
        step, counts = self._network.step_fn(state), np.zeros((num_groups, num_groups))
        for _ in range(_BIGRAM_STEPS):
            logits = finite_logits(step, ids)
            counts += one_hot[ids].T @ (np.exp(log_softmax(logits)) @ one_hot)
            ids = (logits + rng.gumbel(size=logits.shape)).argmax(-1)
            ended = ids == self._model.tokenizer.end_id
            ids[ended], state[:, :, ended] = start.last_ids[ended], start.state[:, :, ended]
        counts += counts.sum(axis=0) / counts.sum() + 1e-9  # Smoothing covers the unseen groups.
        return counts / counts.sum(axis=1, keepdims=True)


def check_options(model: SavedModel, options: SampleOptions) -> None:
    """Refuse the flags that do not apply to this model."""
    for name in ("novel", "min_length", "max_length"):
        if getattr(options, name) and not model.has_records:
            instead = "--max_quote to limit copying" if name == "novel" else "-n to set the length"
            raise CharRNNError(
                f"--{name} works on records, but this model was trained on continuous text. "
                f"Use {instead}, or train with --records."
            )
    for name in ("pattern", "real_words", "word_list"):
        if getattr(options, name) and model.tokenizer.has_words:
            raise CharRNNError(
                f"--{name} needs a character-level model, but this one generates whole words of "
                f"its training text. Remove --{name}."
            )
    if options.sample == 2 and model.tokenizer.has_words:
        raise CharRNNError(
            "--sample 2 needs a character-level model, but this one generates whole words. "
            "Use --sample 1, which already samples once per word."
        )
    max_width = _MAX_BEAM_LOGITS // len(model.tokenizer)
    if (options.beam_width or 0) > max_width:
        raise CharRNNError(
            f"--beam_width times the vocabulary size must be at most {_MAX_BEAM_LOGITS:,}. "
            f"For this model, use a width of at most {max_width:,}."
        )


def preview(
    model: SavedModel, network: Network, text: TrainingText, seed: int, chars: int
) -> list[str]:
    """Generate the short samples that show the progress of training.

    They are stored, so they never copy the training text. Unlike real samples, they may include a
    record that never ends, and the list may be empty.
    """
    tokenizer, count = model.tokenizer, 1
    if model.has_records:
        count = min(max(chars // model.longest_record, 1), _MAX_PREVIEW_RECORDS)
    max_tokens = chars // 4 if tokenizer.has_words else chars
    generator = Generator(
        network=network,
        tokenizer=tokenizer,
        constraints=Constraints(text.copy_constraints(prompt=""), tokenizer, max_tokens),
        options=SampleOptions(temperature=0.8),
        rng=np.random.default_rng(seed),
        max_tokens=max_tokens,
    )
    samples: list[str] = []
    with suppress(CharRNNError):  # The training loop reports a network that overflows.
        start = prefill(model, network, "", hide_start_token=True)
        for _ in range(_MAX_PREVIEW_ATTEMPTS):
            batch = generator.batch(start.expand(count, generator.rng))
            samples += [sample.text for sample in batch if not text.has_record(sample.text)]
            if len(samples) >= count:
                break
    return samples[:count]


def format_preview(model: SavedModel, samples: list[str]) -> str:
    text = "\n".join(samples)
    return text.encode("latin-1").decode(errors="replace") if model.cleaning.raw_bytes else text
