"""From a request to finished samples.

The pipeline reads the prompt, chooses the search, and runs the loop of generate.py. It rejects
whole samples that do not fit the flags, and generates others instead.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from charrnn.data.tokenizer import Tokenizer, record_hash
from charrnn.errors import CharRNNError
from charrnn.inference import rollouts
from charrnn.inference.config import resolve
from charrnn.inference.constraints.base import Constraints
from charrnn.inference.fastest import fastest
from charrnn.inference.form import Form
from charrnn.inference.generate import Hypothesis, Search, complete, stream
from charrnn.inference.guide import Guide
from charrnn.inference.mixture import for_labels, label_weights
from charrnn.inference.network import Network, token_log_probs
from charrnn.inference.particles import BeamSearch, ParticleSearch, Target
from charrnn.inference.potentials import CheckFunction, Potential, UserCheck
from charrnn.inference.prompt import prefill, readable
from charrnn.inference.request import Request
from charrnn.inference.rewinding import MAX_ATTEMPTS, CopyCheck, without_copies
from charrnn.inference.sampling import PlainSampling
from charrnn.inference.training_text import TrainingText
from charrnn.options import GenerationConfig, SampleOptions
from charrnn.store.model_file import SavedModel

log = logging.getLogger(__name__)

# These limits keep memory from growing with the number of samples.
_MAX_BATCH_SIZE, _MAX_BATCH_LOGITS, _MAX_BATCH_TOKENS = 1024, 1 << 20, 1 << 24
# The pipeline gives up after this many failures in a row.
_MAX_FAILED_RECORDS, _MAX_FAILED_TEXTS, _MAX_FAILED_SEARCHES = 2000, 100, 4
_REREAD_CHARS = 1000  # A search that starts again reads this much of the text before it.


class Sample(str):
    """Generated text, including the prompt. `log_prob` covers only the generated part. If the model
    has labels, `label` is the one that the text was generated for."""

    log_prob: float
    label: str | None

    def __new__(cls, text: str, log_prob: float = 0.0, label: str | None = None) -> Self:
        sample = super().__new__(cls, text)
        sample.log_prob, sample.label = log_prob, label
        return sample


class _Position(NamedTuple):
    """A place in a sample, from which a search can start."""

    history: str  # the end of all that the model has read
    constraints: Constraints
    tokenizer: Tokenizer
    form: Form | None = None
    lead: str = ""  # The model reads this passage of the training text before the history.

    def after(self, text: str) -> Self:
        tokens = self.tokenizer.encode(text).tolist()
        return self._replace(
            history=(self.history + text)[-_REREAD_CHARS:],
            constraints=self.constraints.after(tokens),
            form=self.form and self.form.after(tokens),
        )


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
        self._rng = np.random.default_rng(options.seed)
        self._labels = label_weights(model.tokenizer, options.label)
        self._style = partial(text.style, network, prompt=options.prime)
        has_sections = options.keeps_form and not (context or model.tokenizer.has_words)
        self._sections = self._style().sections if has_sections else None
        self._request = request = Request(model, options, text, self._sections)
        self._check = UserCheck(check, request.shown_prompt) if check else None
        self._rejections = Counter[str]()  # These are counted since the last accepted sample.
        self._accepted_hashes = set[int]()
        is_fresh = not (context or request.prompt)
        self._guide = Guide(
            self._style, model.tokenizer, options, is_fresh=is_fresh, has_text=not text.problem
        )

        history = readable(model, context) + request.prompt
        rows, steps = options.beam_width or options.num_samples, request.expected_tokens
        if options.particles > 1:
            rows, steps = options.particles, steps * options.num_samples
        fast = fastest(network, rows, steps, generating=True)
        self._network, label = for_labels(fast, model.tokenizer, self._labels)
        self._prefill = prefill(
            model, self._network, history, label, starts_paragraph=options.starts_paragraph
        )
        self._chosen = self._prefill  # A search narrows this down for each sample.
        self._constraints = request.constraints(
            partial(rollouts.bigram_probs, model, self._network, self._prefill),
            partial(rollouts.example_text, model, self._network),
        )
        self._start = _Position(history, self._constraints, model.tokenizer)
        self._copies = None
        if text and not options.allow_copies:
            script = self._style().script if options.keeps_form or options.cast else None
            self._copies = CopyCheck(
                text, history, request.typed + (script.openings if script else ""),
                has_passages=not options.max_quote, may_hide=not options.pattern,
            )  # fmt: skip

    @property
    def _is_judged_whole(self) -> bool:
        options = self._options
        return bool(self._has_limits or options.beam_width or options.template or self._check)

    @property
    def _has_limits(self) -> bool:
        return bool(self._model.has_records or self._options.min_length or self._options.max_length)

    @property
    def _drops_separator(self) -> bool:
        return bool(self._sections and self._options.n is None and not self._options.lines)

    def stream(self) -> Iterator[str]:
        """Yield one sample in pieces. If it can't be judged before its end, it is one piece."""
        if self._is_judged_whole:
            yield from map(str, self.samples())
            return
        yield self._request.shown_prompt
        self._draw_start()
        draft = self._write_from(self._start)
        if self._copies:
            draft = without_copies(draft, self._start, self._rewrite_from, self._copies)
        yield from _without_last_breaks(draft) if self._drops_separator else draft

    def samples(self) -> Iterator[Sample]:
        wanted, template = self._options.num_samples, self._request.template
        found = failures = spare = 0
        while found < wanted:
            self._draw_start()
            # The batch grows with the failures, so that an impossible request fails quickly.
            results = complete(self._network, self._new_search(wanted - found + failures + spare))
            failures += max(len(results), 1)
            clean = self._clean_majority(results)
            spare = math.ceil((len(results) - len(clean)) / 3) if clean else 0
            for draft in clean or results:
                if found == wanted or not self._accepts(draft):
                    continue
                if result := draft if clean else self._uncopied(draft):
                    found, failures = found + 1, 0
                    self._remember(result)
                    text = template.as_typed(result.text) if template else result.text
                    text = text.rstrip("\n") if self._drops_separator else text
                    label = self._options.label if len(self._labels) > 1 else result.label
                    yield Sample(self._request.shown_prompt + text, result.log_prob, label)
            is_copying = self._rejections["copies"] or self._rejections["in the corpus"]
            if found < wanted and is_copying and not self._options.novel and self._make_random():
                failures = 0
            if found < wanted and failures >= self._max_failures():
                raise self._too_few_samples_error(found)

    def _draw_start(self) -> None:
        """For a search, choose the next sample's label, its form, and what is read first."""
        if self._options.particles == 1:
            return
        self._chosen = self._prefill.expand(1, self._rng)
        (label,) = self._chosen.labels
        self._guide.begin(self._labels or ({label: 1} if label else None))
        form = self._guide.form(self._request.prompt, self._rejections.total(), self._rng)
        self._start = self._start._replace(form=form)
        if (lead := self._guide.lead(self._rng)) is not None:
            lead = readable(self._model, lead)
            self._chosen = prefill(self._model, self._network, lead, starts_paragraph=True)
            self._start = self._start._replace(lead=lead)

    def _clean_majority(self, drafts: list[Hypothesis]) -> list[Hypothesis]:
        """Return the drafts that have no copy, if most have none. Replacing the others in one batch
        is much faster than rewriting them one by one."""
        if not self._copies or len(drafts) == 1 or self._is_judged_whole:
            return []
        clean = []
        for draft in drafts:
            clean += [draft] if self._copies.find(draft.text) is None else []
            self._copies.forget()
        return clean if 2 * len(clean) > len(drafts) else []

    def _uncopied(self, draft: Hypothesis) -> Hypothesis | None:
        """Rewrite the copies in a finished sample, or reject it if it can't be changed in part."""
        if not self._copies or self._copies.find(draft.text) is None:
            return draft
        if self._is_judged_whole:
            self._rejections["copies"] += 1
            return None
        self._copies.forget()
        pieces = (draft.text[start : start + 100] for start in range(0, len(draft.text), 100))
        text = "".join(without_copies(pieces, self._start, self._rewrite_from, self._copies))
        start, log_prob = self._chosen.expand(1, rng=None), 0.0
        known = self._model.tokenizer.encode(text)
        ids = np.append(start.last_ids, known[known >= 0])[None]  # [1, T + 1]
        for offset in range(0, ids.shape[1] - 1, _REREAD_CHARS):
            block = ids[:, offset : offset + _REREAD_CHARS + 1]
            logits = self._network.forward(block[:, :-1], start.state)
            log_prob += float(token_log_probs(logits, block[:, 1:]).sum())
        return draft._replace(text=text, log_prob=log_prob)

    def _write_from(self, position: _Position) -> Iterator[str]:
        search = self._new_search(1, position, is_streamed=True)
        yield from stream(self._network, search)
        if not search.results():
            raise self._constraints.unsatisfiable_error()

    def _rewrite_from(self, position: _Position) -> Iterator[str]:
        self._make_random()
        return self._write_from(position)

    def _make_random(self) -> bool:
        """A greedy search would only find its copy again. Return whether the search has changed."""
        options = self._options
        if options.is_random and not options.beam_width:
            return False
        log.warning("The likeliest text is a copy, so another is sampled. See --allow_copies.")
        default = resolve(SampleOptions(), self._model, self._style)
        changes = default.pick(["particles", "temperature", "sample"])
        self._options = options.replace(**changes, top_k=0, beam_width=None)
        self._rng = np.random.default_rng(options.seed or 0)
        self._draw_start()
        return True

    def _new_search(
        self, num_samples: int, position: _Position | None = None, is_streamed: bool = False
    ) -> Search:
        """Plain sampling generates many samples at once, and the particle search only one."""
        options, read = self._options, self._chosen
        history, constraints, tokenizer, form, lead = position or self._start
        if history != self._start.history:
            starts = options.starts_paragraph
            read = prefill(self._model, self._network, lead + history, starts_paragraph=starts)
        if options.particles == 1 and not options.beam_width:
            rng = self._rng if options.is_random else None
            start = read.expand(min(num_samples, self._max_batch_size()), rng)
            return PlainSampling(
                start, options, self._rng,
                tokenizer=tokenizer, constraints=constraints, is_streamed=is_streamed,
            )  # fmt: skip

        potentials: list[Potential[Any]] = [self._check] if self._check else []
        if self._copies:
            potentials += self._copies.detours()
            options = options.replace(temperature=self._copies.warmed(options.temperature))
        if options.temperature < 1 and not options.beam_width:
            potentials += self._guide.potentials(history, options.temperature, self._rng)
        potentials += [form] if form else []  # It comes last, so that nothing undoes its mask.
        start, target = (
            read.expand(1, None),
            Target(tokenizer, constraints, potentials, self._accepts),
        )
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
            return MAX_ATTEMPTS if self._rejections else _MAX_FAILED_SEARCHES
        return _MAX_FAILED_RECORDS if self._model.has_records else _MAX_FAILED_TEXTS

    def _accepts(self, hypothesis: Hypothesis) -> bool:
        """Check a whole sample against the flags, and count the reason if it is rejected."""
        reason = self._problem_of(hypothesis) if self._has_limits else None
        if not reason and self._check and self._check.rejects(hypothesis.text):
            reason = "by your check"
        if reason:
            self._rejections[reason] += 1
        return not reason

    def _problem_of(self, hypothesis: Hypothesis) -> str | None:
        options, text = self._options, self._request.prompt + hypothesis.text
        if not hypothesis.ended or len(text) > (options.max_length or len(text)):
            return "too long"
        has_own_length = options.min_length or options.max_length or options.stop
        is_usual = options.keeps_form and not has_own_length
        least = self._guide.style.shortest_record if is_usual else options.min_length
        if len(text) < (least or 1):
            return "too short"
        is_checked = self._model.has_records and (options.novel or not options.allow_copies)
        if is_checked and self._training_text.has_record(text, ignores_case=options.novel):
            return "in the corpus"
        is_repeat = options.novel and self._hash_of(hypothesis) in self._accepted_hashes
        return "repeats" if is_repeat else None

    def _remember(self, accepted: Hypothesis) -> None:
        self._rejections.clear()
        self._guide.remember(accepted.text)
        if self._copies:
            self._copies.forget()
        if self._options.novel:
            self._accepted_hashes.add(self._hash_of(accepted))

    def _hash_of(self, hypothesis: Hypothesis) -> int:
        text = self._model.cleaning.trim_record(self._request.prompt + hypothesis.text)
        return record_hash(text.casefold())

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
        elif rejections["copies"] or (rejections["in the corpus"] and not options.novel):
            advice = f"To allow copies of the training text, add --allow_copies. {advice}"
        elif options.particles > 1:
            advice = "Raise --particles"
        return CharRNNError(f"{problem} {advice}, or relax the other flags.")


def _without_last_breaks(pieces: Iterable[str]) -> Iterator[str]:
    held = ""
    for piece in pieces:
        text = (held + piece).rstrip("\n")
        held = (held + piece)[len(text) :]
        yield from filter(None, [text])
