"""From a request to finished samples.

The pipeline reads the prompt, chooses the search, and runs the loop of generate.py. It rejects
whole samples that do not fit the flags, and generates others instead.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np

from charrnn.data.tokenizer import record_hash
from charrnn.errors import CharRNNError
from charrnn.inference import rollouts
from charrnn.inference.fastest import fastest
from charrnn.inference.generate import Hypothesis, Search, complete, stream
from charrnn.inference.network import Network
from charrnn.inference.particles import BeamSearch, ParticleSearch, Target
from charrnn.inference.potentials import CheckFunction, Potential, Repetition, UserCheck
from charrnn.inference.prompt import prefill, readable
from charrnn.inference.request import Request
from charrnn.inference.sampling import PlainSampling
from charrnn.inference.training_text import TrainingText
from charrnn.options import GenerationConfig
from charrnn.store.model_file import SavedModel

# These limits keep memory from growing with the number of samples.
_MAX_BATCH_SIZE, _MAX_BATCH_LOGITS, _MAX_BATCH_TOKENS = 1024, 1 << 20, 1 << 24
# The pipeline gives up after this many failures in a row.
_MAX_FAILED_RECORDS, _MAX_FAILED_TEXTS, _MAX_FAILED_SEARCHES = 2000, 100, 4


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
    """The model reads `context` before the prompt, but it is not part of the samples."""

    def __init__(
        self,
        model: SavedModel,
        network: Network,
        options: GenerationConfig,
        text: TrainingText,
        *,
        check: CheckFunction | None = None,
        context: str = "",
    ) -> None:
        self._model, self._options, self._training_text = model, options, text
        self._request = request = Request(model, options, text)
        self._check = UserCheck(check, request.shown_prompt) if check else None
        self._rng = np.random.default_rng(options.seed)
        self._rejections = Counter[str]()  # These are counted since the last accepted sample.
        self._accepted_hashes = set[int]()

        self._history = readable(model, context) + request.prompt
        self._prefill = prefill(
            model, network, self._history, options.label, starts_paragraph=options.starts_paragraph
        )
        rows, steps = options.beam_width or options.num_samples, request.expected_tokens
        if options.particles > 1:
            rows, steps = options.particles, steps * options.num_samples
        self._network = fastest(network, rows, steps, generating=True)
        self._constraints = request.constraints(
            partial(rollouts.bigram_probs, model, self._network, self._prefill),
            partial(rollouts.example_text, model, self._network),
        )

    def stream(self) -> Iterator[str]:
        """Yield one sample in pieces. If it can't be judged before its end, it is one piece."""
        options = self._options
        if self._model.has_records or options.beam_width or options.template or self._check:
            yield from map(str, self.samples())
            return
        search = self._new_search(1, is_streamed=True)
        yield self._request.shown_prompt
        yield from stream(self._network, search)
        if not search.results():
            raise self._constraints.unsatisfiable_error()

    def samples(self) -> Iterator[Sample]:
        options, template = self._options, self._request.template
        found = failures = 0
        while found < options.num_samples:
            # The batch grows with the failures, so that an impossible request fails quickly.
            search = self._new_search(options.num_samples - found + failures)
            results = complete(self._network, search)
            failures += max(len(results), 1)
            for result in results:
                if found < options.num_samples and self._accepts(result):
                    found, failures = found + 1, 0
                    self._remember(result)
                    text = template.as_typed(result.text) if template else result.text
                    yield Sample(self._request.shown_prompt + text, result.log_prob, result.label)
            if found < options.num_samples and failures >= self._max_failures():
                raise self._too_few_samples_error(found)

    def _new_search(self, num_samples: int, is_streamed: bool = False) -> Search:
        """Plain sampling generates many samples at once, and the particle search only one."""
        options, tokenizer, constraints = self._options, self._model.tokenizer, self._constraints
        rng = self._rng if options.is_random and not options.beam_width else None
        if options.particles == 1 and not options.beam_width:
            start = self._prefill.expand(min(num_samples, self._max_batch_size()), rng)
            return PlainSampling(
                start, options, self._rng,
                tokenizer=tokenizer, constraints=constraints, is_streamed=is_streamed,
            )  # fmt: skip

        potentials: list[Potential[Any]] = [self._check] if self._check else []
        if options.temperature < 1:
            potentials.append(Repetition(self._history, options.temperature))
        start = self._prefill.expand(1, rng)
        target = Target(tokenizer, constraints, potentials, self._accepts)
        if options.beam_width:
            return BeamSearch(start, target, options)
        return ParticleSearch(start, target, options, self._rng)

    def _max_batch_size(self) -> int:
        model = self._model
        tokens_per_row = 1 if model.has_records else max(self._request.max_tokens, 1)
        limits = _MAX_BATCH_LOGITS // len(model.tokenizer), _MAX_BATCH_TOKENS // tokens_per_row
        return max(min(_MAX_BATCH_SIZE, *limits), 1)

    def _max_failures(self) -> int:
        if self._options.beam_width:
            return 0  # It would only find the same texts again.
        if not self._options.is_random:
            return 1
        if self._options.particles > 1:
            return _MAX_FAILED_SEARCHES
        return _MAX_FAILED_RECORDS if self._model.has_records else _MAX_FAILED_TEXTS

    def _accepts(self, hypothesis: Hypothesis) -> bool:
        """Check a whole sample against the flags, and count the reason if it is rejected."""
        reason = self._problem_of_record(hypothesis) if self._model.has_records else None
        if not reason and self._check and self._check.rejects(hypothesis.text):
            reason = "by your check"
        if reason:
            self._rejections[reason] += 1
        return not reason

    def _problem_of_record(self, hypothesis: Hypothesis) -> str | None:
        options, text = self._options, self._request.prompt + hypothesis.text
        if not hypothesis.ended or len(text) > (options.max_length or len(text)):
            return "too long"
        if len(text) < (options.min_length or 1):
            return "too short"
        if (options.novel or not options.allow_copies) and self._training_text.has_record(text):
            return "in the corpus"
        is_repeat = options.novel and self._hash_of(hypothesis) in self._accepted_hashes
        return "repeats" if is_repeat else None

    def _remember(self, accepted: Hypothesis) -> None:
        self._rejections.clear()
        if self._options.novel:
            self._accepted_hashes.add(self._hash_of(accepted))

    def _hash_of(self, hypothesis: Hypothesis) -> int:
        return record_hash(self._model.cleaning.trim_record(self._request.prompt + hypothesis.text))

    def _too_few_samples_error(self, found: int) -> CharRNNError:
        options, rejections = self._options, self._rejections
        if not (rejections or found or self._check):
            return self._constraints.unsatisfiable_error()
        problem = f"Gave up after finding {found:,} of {options.num_samples:,} samples."
        if rejections:
            counts = ", ".join(f"{count:,} {reason}" for reason, count in rejections.most_common())
            problem += f" The last attempts were rejected: {counts}."
        elif self._check:
            problem += " Your check rejected every candidate before its end."
        advice = "Raise --beam_width" if options.beam_width else "Raise --temperature"
        main_reason = max(rejections, key=rejections.__getitem__, default=None)
        if rejections["in the corpus"] and options.real_words and options.novel:
            advice = "A single real word is never new, so remove --real_words or --novel"
        elif main_reason == "too short" and not options.pattern:
            advice = f"Enforce the length with --pattern '.{{{options.min_length or 1},}}'"
        elif rejections["in the corpus"] and not options.novel:
            advice = f"To allow records of the training text, add --allow_copies. {advice}"
        elif options.particles > 1:
            advice = "Raise --particles"
        return CharRNNError(f"{problem} {advice}, or relax the other flags.")
