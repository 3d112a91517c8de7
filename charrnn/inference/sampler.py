"""From a request to whole samples: batches, beam search, and drawing again until records fit."""

from collections import Counter
from collections.abc import Iterator
from typing import Self

import numpy as np

from charrnn.corpus.tokenizer import record_hash
from charrnn.errors import CharRNNError, describe
from charrnn.inference.beam import beam_search
from charrnn.inference.generation import Draft, Writer
from charrnn.inference.network import Network
from charrnn.inference.priming import prime_model
from charrnn.options import SampleOptions
from charrnn.store.saved_model import SavedModel

# Samples are drawn in blocks, so that memory doesn't grow with their number.
_MOST_ROWS, _MOST_LOGITS, _MOST_TOKENS = 1024, 1 << 20, 1 << 24
MOST_BEAM_LOGITS = 20_000_000
_MOST_MISSES_IN_A_ROW = 2000


class Sample(str):
    """Generated text, prime included, with the `log_prob` of the part that the model wrote."""

    log_prob: float

    def __new__(cls, text: str, log_prob: float = 0.0) -> Self:
        sample = super().__new__(cls, text)
        sample.log_prob = log_prob
        return sample


class Sampler:
    def __init__(self, model: SavedModel, network: Network, options: SampleOptions) -> None:
        for name in ("novel", "min_length", "max_length"):
            if getattr(options, name) and not model.has_records:
                raise CharRNNError(
                    f"--{name} is for records, and this model was trained on running text. "
                    "Train with --records to get whole records."
                )
        if (options.beam_width or 0) * len(model.tokenizer) > MOST_BEAM_LOGITS:
            raise CharRNNError(
                f"--beam_width times the vocabulary may be at most {MOST_BEAM_LOGITS:,}. "
                f"For this model, give at most {MOST_BEAM_LOGITS // len(model.tokenizer):,}."
            )
        self.model, self.options = model, options
        self.primed = prime_model(model, network, options.prime)
        if missing := model.tokenizer.missing(options.stop or ""):
            raise CharRNNError(
                f"--stop can never match, as the model doesn't know {describe(missing)}. "
                "The text is taken literally; in bash, a line break is $'\\n'."
            )
        if options.max_length and len(self.primed.text) > options.max_length:
            raise CharRNNError("The prime alone is longer than --max_length.")
        self._rng = np.random.default_rng(options.seed)
        self._misses: Counter[str] = Counter()
        self._most = options.n  # tokens to write
        if model.has_records:
            longest = options.max_length or max(2 * model.longest_record, options.n)
            self._most = max(longest - len(self.primed.text), 0) + 1
        # Most records are far shorter than the longest.
        steps = min(self._most, model.longest_record // 2) if model.has_records else self._most
        rows = options.beam_width or options.num_samples
        self.network = network.suited_to(rows, steps, writing=True)

    def stream(self) -> Iterator[str]:
        """One sample in pieces. A record or a beam's best is known only when it is whole."""
        if self.model.has_records or self.options.beam_width:
            yield from map(str, self.samples())
            return
        yield self.primed.text
        yield from self.writer(1).stream(self.options.n)

    def samples(self) -> Iterator[Sample]:
        for draft in self._searched() if self.options.beam_width else self._drawn():
            yield Sample(self.primed.text + draft.text, draft.log_prob)

    def writer(self, rows: int) -> Writer:
        return Writer(self.model, self.network, self.primed, self.options, self._rng, rows)

    def _drawn(self) -> Iterator[Draft]:
        options, found = self.options, 0
        is_random = options.sample and options.temperature and options.top_k != 1
        held = 1 if self.model.has_records else max(self._most, 1)  # tokens, in each row
        most_rows = min(_MOST_ROWS, _MOST_LOGITS // len(self.model.tokenizer), _MOST_TOKENS // held)
        while found < options.num_samples:
            # The more misses, the larger the batch: a hopeless request soon shows itself.
            rows = min(options.num_samples - found + self._misses.total(), max(most_rows, 1))
            for draft in self.writer(rows).drafts(self._most):
                if found < options.num_samples and self._accepts(draft):
                    found += 1
                    self._misses.clear()
                    yield draft
            if self._misses.total() >= (_MOST_MISSES_IN_A_ROW if is_random else 1):
                raise self._gave_up(found, "Raise --temperature")

    def _searched(self) -> Iterator[Draft]:
        options = self.options
        drafts = beam_search(
            self.network,
            self.model.tokenizer,
            self.primed,
            width=options.beam_width or 1,
            wanted=options.num_samples,
            most=self._most,
            stop=options.stop,
            accepts=self._accepts,
        )
        yield from drafts
        if len(drafts) < options.num_samples:
            raise self._gave_up(len(drafts), "Widen the beam")

    def _accepts(self, draft: Draft) -> bool:
        hashes, options = self.model.record_hashes, self.options
        if hashes is None:
            return True
        text = self.primed.text + draft.text
        if not draft.ended or len(text) > (options.max_length or len(text)):
            self._misses["too long"] += 1
        elif len(text) < (options.min_length or 1):
            self._misses["too short"] += 1
        elif options.novel and _holds(hashes, self.model.cleaning.trim_record(text)):
            self._misses["in the corpus"] += 1
        else:
            return True
        return False

    def _gave_up(self, found: int, advice: str) -> CharRNNError:
        misses = ", ".join(f"{count:,} {why}" for why, count in self._misses.most_common())
        return CharRNNError(
            f"Gave up after finding {found:,} of {self.options.num_samples:,} samples"
            f"{misses and f'; the last tries were {misses}'}. {advice}, or ask for less."
        )


def _holds(sorted_hashes: np.ndarray, record: str) -> bool:
    wanted = np.uint64(record_hash(record))
    at = sorted_hashes.searchsorted(wanted)
    return bool(at < len(sorted_hashes) and sorted_hashes[at] == wanted)
