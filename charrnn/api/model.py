"""A trained model at work."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, overload

import numpy as np

from charrnn.config import SampleOptions
from charrnn.data.vocabulary import END, describe
from charrnn.errors import CharRNNError
from charrnn.inference.network import Network, log_softmax
from charrnn.inference.priming import prime_model
from charrnn.inference.sampler import Sample, Sampler
from charrnn.inference.scoring import Score, Scorer
from charrnn.store.lookup import load_model
from charrnn.store.model_file import SavedModel

log = logging.getLogger(__name__)


def load(path: str | os.PathLike[str] = "save") -> "LanguageModel":
    """Load a run's folder, a model file, a checkpoint or a save folder of char-rnn-tensorflow."""
    return LanguageModel(load_model(Path(path).expanduser()))


class LanguageModel:
    """Comes from `charrnn.load` or `charrnn.train`. It runs in NumPy, without TensorFlow."""

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self._network = Network(saved.architecture, saved.weights)

    def __repr__(self) -> str:
        sizes = self._saved.architecture
        return (
            f"<charrnn model: {sizes.num_layers} x {sizes.rnn_size} {sizes.model}, "
            f"{sizes.vocab_size:,} tokens, {sizes.parameters:,} parameters>"
        )

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The tokens by id: characters, and perhaps "<end>" and "<unk>"."""
        return self._saved.vocabulary.names

    @overload
    def generate(
        self, prime: str = ..., n: int = ..., *, num_samples: None = ..., **options: Any
    ) -> Sample: ...

    @overload
    def generate(
        self, prime: str = ..., n: int = ..., *, num_samples: int, **options: Any
    ) -> list[Sample]: ...

    def generate(
        self, prime: str = "", n: int = 500, *, num_samples: int | None = None, **options: Any
    ) -> Sample | list[Sample]:
        """The prime and `n` new characters, or one whole record; with `num_samples`, a list of
        them. `options` are the flags of `charrnn sample`, such as `temperature` and `seed`."""
        samples = list(
            self._sampler(prime=prime, n=n, num_samples=num_samples, **options).samples()
        )
        return samples[0] if num_samples is None else samples

    def stream(self, prime: str = "", n: int = 500, **options: Any) -> Iterator[str]:
        """The text of `generate`, in pieces as it is written."""
        if options.get("num_samples") not in (None, 1):
            raise CharRNNError("stream writes one sample. Use generate for several.")
        return self._sampler(prime=prime, n=n, **options).stream()

    def score(self, text: str, *, context: int | None = None) -> Score:
        """How well the model predicts `text`, which is one record to a model of records.
        With `context`, the state is reset every so many characters."""
        cleaning = self._saved.cleaning
        if self._saved.has_records:
            return self._score([cleaning.apply_to_record(text) + END], context)
        return self._score([cleaning.apply(text)], context)

    def next_probabilities(self, text: str = "") -> dict[str, float]:
        """The probability of each token after `text`, the likeliest first."""
        primed = prime_model(self._saved, self._network, text)
        logits = self._network.step(primed.last_id, primed.state)[0]
        odds = np.exp(log_softmax(logits.astype(np.float64)))
        return {self.vocabulary[at]: float(odds[at]) for at in np.argsort(-odds, kind="stable")}

    def _sampler(self, **options: Any) -> Sampler:
        return Sampler(self._saved, self._network, SampleOptions.of(options))

    def _score(self, cleaned: Iterable[str], context: int | None) -> Score:
        if context is not None and context < 1:
            raise CharRNNError(f"--context must be greater than 0, not {context}.")
        scorer = Scorer(self._network, self._saved.vocabulary)
        opening = [END] if self._saved.has_records else []
        score = scorer.stream(itertools.chain(opening, cleaned), context)
        _warn_of_unknown(scorer)
        return score

    def _score_each(self, cleaned: Iterable[str]) -> Iterator[tuple[str, Score]]:
        scorer = Scorer(self._network, self._saved.vocabulary)
        yield from scorer.each(cleaned, self._saved.has_records)
        _warn_of_unknown(scorer)


def _warn_of_unknown(scorer: Scorer) -> None:
    if scorer.unknown:
        log.warning(
            "Left out %d characters that the model doesn't know: %s",
            scorer.unknown.total(),
            describe([char for char, _ in scorer.unknown.most_common()], 30),
        )
