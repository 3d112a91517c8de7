"""A trained model at work."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Unpack, overload

import numpy as np

from charrnn.api.keywords import PathName, ReadingFlags, SampleFlags
from charrnn.api.signatures import takes_flags
from charrnn.errors import CharRNNError, describe
from charrnn.inference.network import Network, log_softmax
from charrnn.inference.numpy_network import NumpyNetwork
from charrnn.inference.priming import prime_model
from charrnn.inference.sampler import Sample, Sampler
from charrnn.inference.scoring import Score, Scorer
from charrnn.options import SampleOptions
from charrnn.store.lookup import load_model
from charrnn.store.saved_model import SavedModel

log = logging.getLogger(__name__)


def load(path: PathName = "save", network: PathName | None = None) -> "LanguageModel":
    """Load a run's folder, a model file, a checkpoint or a save folder of char-rnn-tensorflow.

    `network` is for a model that was trained with a changed model.py, and names that file.
    """
    source = Path(path).expanduser()
    return LanguageModel(load_model(source), source, network)


class LanguageModel:
    """Comes from `charrnn.load` or `charrnn.train`. Only a changed network needs TensorFlow."""

    def __init__(
        self, saved: SavedModel, source: Path | None = None, network: PathName | None = None
    ) -> None:
        self._saved, self._source = saved, source
        self._network_file = None if network is None else str(Path(network).expanduser().absolute())

    def __repr__(self) -> str:
        sizes, changed = self._saved.architecture, " (changed)" if self._saved.changes else ""
        return (
            f"<charrnn model: {sizes.num_layers} x {sizes.rnn_size} {sizes.model}{changed}, "
            f"{sizes.vocab_size:,} tokens, {self._saved.parameters:,} parameters>"
        )

    def __getstate__(self) -> dict[str, object]:
        """Machine code can't be pickled, and is made again when it is needed."""
        return {name: value for name, value in vars(self).items() if name != "_network"}

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The tokens by id: characters, and perhaps "<end>" and "<unk>"."""
        return self._saved.tokenizer.names

    @property
    def has_records(self) -> bool:
        """Whether it writes whole records, and not running text."""
        return self._saved.has_records

    @property
    def reads_bytes(self) -> bool:
        """Whether its characters, U+0000 to U+00FF, stand for bytes."""
        return self._saved.cleaning.raw_bytes

    @overload
    def generate(
        self,
        prime: str = ...,
        n: int = ...,
        *,
        num_samples: None = ...,
        **options: Unpack[SampleFlags],
    ) -> Sample: ...

    @overload
    def generate(
        self, prime: str = ..., n: int = ..., *, num_samples: int, **options: Unpack[SampleFlags]
    ) -> list[Sample]: ...

    @takes_flags(SampleOptions)
    def generate(
        self,
        prime: str = "",
        n: int = 500,
        *,
        num_samples: int | None = None,
        **options: Unpack[SampleFlags],
    ) -> Sample | list[Sample]:
        """The prime and `n` new characters, or one whole record; with `num_samples`, a list of
        them. `options` are the flags of `charrnn sample`, such as `temperature` and `seed`."""
        samples = list(self.samples(prime, n, num_samples=num_samples, **options))
        return samples[0] if num_samples is None else samples

    @takes_flags(SampleOptions)
    def samples(
        self,
        prime: str = "",
        n: int = 500,
        *,
        num_samples: int | None = None,
        **options: Unpack[SampleFlags],
    ) -> Iterator[Sample]:
        """The samples of `generate`, as they are finished."""
        return self._sampler(prime=prime, n=n, num_samples=num_samples, **options).samples()

    @takes_flags(SampleOptions)
    def stream(
        self, prime: str = "", n: int = 500, **options: Unpack[SampleFlags]
    ) -> Iterator[str]:
        """The text of `generate`, in pieces as it is written."""
        if options.get("num_samples") not in (None, 1):
            raise CharRNNError("stream writes one sample. Use generate for several.")
        return self._sampler(prime=prime, n=n, **options).stream()

    def next_probabilities(self, text: str = "") -> dict[str, float]:
        """The probability of each token after `text`, the likeliest first."""
        primed = prime_model(self._saved, self._network, text)
        logits = self._network.step(primed.last_id, primed.state)[0]
        chances = np.exp(log_softmax(logits.astype(np.float64)))
        ranked = np.argsort(-chances, kind="stable")
        return {self.vocabulary[at]: float(chances[at]) for at in ranked}

    def score(self, text: str, *, context: int | None = None) -> Score:
        """How well the model predicts `text`, which is one record to a model of records.
        With `context`, the state is reset every so many characters."""
        cleaning = self._saved.cleaning
        cleaned = cleaning.apply_to_record(text) if self.has_records else cleaning.apply(text)
        return self._score([self._saved.tokenizer.whole(cleaned)], context)

    def score_files(self, *, context: int | None = None, **flags: Unpack[ReadingFlags]) -> Score:
        """The files in `data` as one text. They are read as the model's own were."""
        from charrnn.api.reading import reading_for

        with reading_for(self._saved, flags, by_line=False) as reader:
            # To a model of running text, a table's rows are lines.
            opening = self._saved.tokenizer.opening
            chunks = reader.chunks(record_end=opening or self._saved.cleaning.apply("\n"))
            return self._score(itertools.chain([opening], chunks), context)

    def score_lines(self, **flags: Unpack[ReadingFlags]) -> Iterator[tuple[str, Score]]:
        """Each line or record of the files in `data`, on its own."""
        from charrnn.api.reading import reading_for

        with reading_for(self._saved, flags, by_line=True) as reader:
            scorer = Scorer(self._network, self._saved.tokenizer)
            yield from scorer.each(reader.records())
            _warn_of_unknown(scorer)

    def export(self, path: PathName, format: str | None = None, title: str | None = None) -> None:
        """Write it as "onnx" or "html". With no `format`, the name's extension says which."""
        from charrnn.export.formats import export

        export(self._saved, self._source, os.fspath(path), format, title)

    @cached_property
    def _network(self) -> Network:
        saved = self._saved
        if not saved.changes:
            return NumpyNetwork(saved.architecture, saved.weights)
        from charrnn.edits.network_file import file_for
        from charrnn.framework import start_tensorflow
        from charrnn.store.run_folder import network_copy_near

        source = self._source or Path("The model")
        file = file_for(saved.changes.source, self._network_file, source, network_copy_near(source))
        start_tensorflow()
        from charrnn.devices.keras_network import load_changed

        return load_changed(file, saved)

    def _sampler(self, **options: object) -> Sampler:
        checked = SampleOptions.of(options)
        return Sampler(self._saved, self._network, checked)

    def _score(self, cleaned: Iterable[str], context: int | None) -> Score:
        if context is not None and context < 1:
            raise CharRNNError(f"--context must be greater than 0, not {context}.")
        scorer = Scorer(self._network, self._saved.tokenizer)
        score = scorer.stream(cleaned, context)
        _warn_of_unknown(scorer)
        return score


def _warn_of_unknown(scorer: Scorer) -> None:
    if scorer.unknown:
        log.warning(
            "Left out %d characters that the model doesn't know: %s",
            scorer.unknown.total(),
            describe([char for char, _ in scorer.unknown.most_common()], 30),
        )
