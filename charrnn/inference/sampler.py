"""From a request to whole samples: batches, beam search, and drawing again until records fit."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Self

import numpy as np

from charrnn.corpus.tokenizer import record_hash
from charrnn.errors import CharRNNError
from charrnn.inference.beam import beam_search
from charrnn.inference.constraints.choosing import guide_for
from charrnn.inference.filters import Chooser
from charrnn.inference.generation import Draft, Writer
from charrnn.inference.network import Network
from charrnn.inference.priming import prime_model
from charrnn.inference.steering import Steering, pair_odds
from charrnn.inference.training_text import TrainingText
from charrnn.options import SampleOptions
from charrnn.store.saved_model import SavedModel

# Samples are drawn in blocks, so that memory doesn't grow with their number.
_MOST_ROWS, _MOST_LOGITS, _MOST_TOKENS = 1024, 1 << 20, 1 << 24
MOST_BEAM_LOGITS = 20_000_000
_MOST_MISSES_IN_A_ROW = 2000
_ROOM_FOR_A_LINE = 2000


class Sample(str):
    """Generated text, prime included, with the `log_prob` of the part that the model wrote. From a
    model with labels, it has the `label` that it was written for."""

    log_prob: float
    label: str | None

    def __new__(cls, text: str, log_prob: float = 0.0, label: str | None = None) -> Self:
        sample = super().__new__(cls, text)
        sample.log_prob, sample.label = log_prob, label
        return sample


class Sampler:
    def __init__(
        self,
        model: SavedModel,
        network: Network,
        options: SampleOptions,
        text: TrainingText,
    ) -> None:
        self._model, self._options, self._rng = model, options, np.random.default_rng(options.seed)
        is_bare = bool(options.pattern or options.lines)
        # A word's token has its space, so that is left for the model to write.
        owes_space = model.tokenizer.has_words and options.prime.endswith(" ") and options.n > 0
        prime = options.prime[:-1] if owes_space else options.prime
        self._primed = prime_model(model, network, prime, options.label, bare=is_bare)
        self._prime = self._primed.text
        if options.max_length and len(self._prime) > options.max_length:
            raise CharRNNError("The prime alone is longer than --max_length.")
        self._text = text
        self._misses, self._given = Counter[str](), set[int]()

        self._room = steps = options.n  # tokens to write: at the most, and as a rule
        if model.has_records:
            longest = options.max_length or max(2 * model.longest_record, options.n)
            self._room = max(longest - len(self._prime), 0) + 1
            steps = min(self._room, model.longest_record // 2)
        elif options.lines and "n" not in options.given:
            self._room, steps = options.lines * _ROOM_FOR_A_LINE, options.lines * 40
        rows = options.beam_width or options.num_samples
        self._network = network.suited_to(rows, steps, writing=True)
        odds = partial(pair_odds, self._network, self._primed, model.tokenizer.end_id)
        self._guide = guide_for(model, options, self._prime, self._room, text, odds, owes_space)

    def stream(self) -> Iterator[str]:
        """One sample in pieces. A record or a beam's best is known only when it is whole."""
        if self._model.has_records or self._options.beam_width:
            yield from map(str, self.samples())
            return
        yield self._prime
        yield from self._writer(1).stream(self._room)

    def samples(self) -> Iterator[Sample]:
        for draft in self._searched() if self._options.beam_width else self._drawn():
            yield Sample(self._prime + draft.text, draft.log_prob, draft.label)

    def _writer(self, rows: int) -> Writer:
        tokenizer, options = self._model.tokenizer, self._options
        primed = self._primed.drawn(rows, self._rng if options.is_random else None)
        steering = Steering(self._guide, rows) if self._guide else None
        chooser = Chooser(options, self._rng, rows, tokenizer)
        return Writer(tokenizer, self._network, primed, chooser, steering)

    def _drawn(self) -> Iterator[Draft]:
        model, options, found = self._model, self._options, 0
        held = 1 if model.has_records else max(self._room, 1)  # tokens, in each row
        most_rows = min(_MOST_ROWS, _MOST_LOGITS // len(model.tokenizer), _MOST_TOKENS // held)
        while found < options.num_samples:
            # The more misses, the larger the batch: a hopeless request soon shows itself.
            rows = min(options.num_samples - found + self._misses.total(), max(most_rows, 1))
            for draft in self._writer(rows).drafts(self._room):
                if found < options.num_samples and self._accepts(draft):
                    found += 1
                    self._misses.clear()
                    yield draft
            if self._misses.total() >= (_MOST_MISSES_IN_A_ROW if options.is_random else 1):
                raise self._gave_up(found, "Raise --temperature")

    def _searched(self) -> Iterator[Draft]:
        options = self._options
        drafts = beam_search(
            self._network,
            self._model.tokenizer,
            self._primed.drawn(1, None),
            self._guide,
            width=options.beam_width or 1,
            wanted=options.num_samples,
            most=self._room,
            accepts=self._accepts,
        )
        yield from drafts
        if len(drafts) < options.num_samples:
            raise self._gave_up(len(drafts), "Widen the beam")

    def _accepts(self, draft: Draft) -> bool:
        model, options, text = self._model, self._options, self._prime + draft.text
        if not model.has_records:
            return True
        if not draft.ended or len(text) > (options.max_length or len(text)):
            self._misses["too long"] += 1
        elif len(text) < (options.min_length or 1):
            self._misses["too short"] += 1
        elif (options.novel or not options.allow_copies) and self._text.has_record(text):
            self._misses["in the corpus"] += 1
        elif not options.novel:
            return True
        elif (key := record_hash(model.cleaning.trim_record(text))) in self._given:
            self._misses["repeats"] += 1
        else:
            self._given.add(key)
            return True
        return False

    def _gave_up(self, found: int, advice: str) -> CharRNNError:
        misses = ", ".join(f"{count:,} {why}" for why, count in self._misses.most_common())
        if self._misses["too short"] and not self._options.pattern:
            advice = f"Plan for the length with --pattern '.{{{self._options.min_length or 1},}}'"
        elif self._misses["in the corpus"] and not self._options.novel:
            advice = f"To allow the corpus's own records, give --allow_copies. {advice}"
        return CharRNNError(
            f"Gave up after finding {found:,} of {self._options.num_samples:,} samples"
            f"{misses and f'; the last tries were {misses}'}. {advice}, or ask for less."
        )


def check_request(model: SavedModel, options: SampleOptions) -> None:
    for name in ("novel", "min_length", "max_length"):
        if getattr(options, name) and not model.has_records:
            other = "--max_quote limits copying" if name == "novel" else "-n sets the length"
            raise CharRNNError(
                f"--{name} is for records, and this model was trained on running text, where "
                f"{other}. Train with --records to get whole records."
            )
    for name in ("pattern", "real_words", "word_list") * model.tokenizer.has_words:
        if getattr(options, name):
            raise CharRNNError(
                f"--{name} is for models of characters. This one writes whole words, all of them "
                "from its training text."
            )
    if options.sample == 2 and model.tokenizer.has_words:
        raise CharRNNError(
            "--sample 2 draws once a word, as a model of words does with --sample 1."
        )
    if (options.beam_width or 0) * len(model.tokenizer) > MOST_BEAM_LOGITS:
        raise CharRNNError(
            f"--beam_width times the vocabulary may be at most {MOST_BEAM_LOGITS:,}. "
            f"For this model, give at most {MOST_BEAM_LOGITS // len(model.tokenizer):,}."
        )
