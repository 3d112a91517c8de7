"""A trained model at work."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Unpack, overload

import numpy as np

from charrnn.api.keywords import PathName, ReadingFlags, SampleFlags
from charrnn.api.signatures import takes_flags
from charrnn.arrays import Floats, Ints, Weights
from charrnn.corpus.tokenizer import label_key
from charrnn.errors import CharRNNError, describe
from charrnn.files import replacing
from charrnn.inference.network import Network, finite_logits, log_softmax
from charrnn.inference.numpy_network import NumpyNetwork
from charrnn.inference.priming import prime_model
from charrnn.inference.sampler import Sample, Sampler, check_request
from charrnn.inference.scoring import Score, Scorer
from charrnn.inference.training_text import TrainingText
from charrnn.options import SampleOptions
from charrnn.options.commands import ExportOptions
from charrnn.store.lookup import load_model, locate
from charrnn.store.saved_model import SavedModel
from charrnn.urls import is_url

if TYPE_CHECKING:
    from charrnn.api.model_inputs import FoundText
    from charrnn.inference.looking import Inspection
    from charrnn.sources.records import Record

log = logging.getLogger(__name__)


def load(path: PathName = "save", network: PathName | None = None) -> "LanguageModel":
    """Load a run's folder, a model file, a checkpoint or a save folder of char-rnn-tensorflow.
    "starter" is the pretrained model in the package, unless a folder has that name.

    `network` is for a model that was trained with a changed model.py, and names that file.
    """
    source = locate(os.fspath(path))
    return LanguageModel(load_model(source), source, network)


class LanguageModel:
    """Comes from `charrnn.load` or `charrnn.train`. Only a changed network needs TensorFlow."""

    def __init__(
        self, saved: SavedModel, source: Path | None = None, network: PathName | None = None
    ) -> None:
        self._saved, self._source = saved, source
        self._network_file = None if network is None else str(Path(network).expanduser().absolute())
        self._texts: dict[tuple[str, ...], FoundText] = {}  # by where they were said to be

    def __repr__(self) -> str:
        sizes, changed = self._saved.architecture, " (changed)" if self._saved.changes else ""
        return (
            f"<charrnn model: {sizes.num_layers} x {sizes.rnn_size} {sizes.model}{changed}, "
            f"{sizes.vocab_size:,} tokens, {self._saved.parameters:,} parameters>"
        )

    def __getstate__(self) -> dict[str, object]:
        """Machine code and mapped files are made again when they are needed."""
        return {name: v for name, v in vars(self).items() if name != "_network"} | {"_texts": {}}

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The tokens by id: characters, and perhaps "<end>", "<unk>" and "<label NAME>"."""
        return self._saved.tokenizer.names

    @property
    def labels(self) -> tuple[str, ...]:
        """Those that it was trained with, the commonest first."""
        return self._saved.tokenizer.labels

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
        n: int | None = ...,
        *,
        num_samples: None = ...,
        **options: Unpack[SampleFlags],
    ) -> Sample: ...

    @overload
    def generate(
        self,
        prime: str = ...,
        n: int | None = ...,
        *,
        num_samples: int,
        **options: Unpack[SampleFlags],
    ) -> list[Sample]: ...

    @takes_flags(SampleOptions)
    def generate(
        self,
        prime: str = "",
        n: int | None = None,
        *,
        num_samples: int | None = None,
        **options: Unpack[SampleFlags],
    ) -> Sample | list[Sample]:
        """The prime and `n` new characters (500), or one whole record; with `num_samples`, a list
        of them. `options` are the flags of `charrnn sample`, such as `temperature` and `seed`."""
        samples = list(self.samples(prime, n, num_samples=num_samples, **options))
        return samples[0] if num_samples is None else samples

    @takes_flags(SampleOptions)
    def samples(
        self,
        prime: str = "",
        n: int | None = None,
        *,
        num_samples: int | None = None,
        **options: Unpack[SampleFlags],
    ) -> Iterator[Sample]:
        """The samples of `generate`, as they are finished."""
        return self._sampler(prime=prime, n=n, num_samples=num_samples, **options).samples()

    @takes_flags(SampleOptions)
    def stream(
        self, prime: str = "", n: int | None = None, **options: Unpack[SampleFlags]
    ) -> Iterator[str]:
        """The text of `generate`, in pieces as it is written."""
        if options.get("num_samples") not in (None, 1):
            raise CharRNNError("stream writes one sample. Use generate for several.")
        return self._sampler(prime=prime, n=n, **options).stream()

    def quoted(self, text: str, data: PathName | Sequence[PathName] | None = None) -> float:
        """The fraction of `text` that is copied from the training text."""
        return self._find_text(SampleOptions.of({"data": data}).data).exact().quoted([text])

    def input_files(self, data: PathName | Sequence[PathName] | None = None) -> Iterator[Path]:
        """The files that its run was trained on, and those in `data`. No output replaces them."""
        from charrnn.api.model_inputs import input_files

        yield from input_files(self._source, SampleOptions.of({"data": data}).data)
        yield from map(Path, filter(None, [self._network_file]))

    def next_probabilities(self, text: str = "", label: str | None = None) -> dict[str, float]:
        """The probability of each token after `text`, the likeliest first."""
        primed = prime_model(self._saved, self._network, text, label)
        logits = finite_logits(self._network.step, primed.last_ids, primed.state)
        chances = primed.chances @ np.exp(log_softmax(logits.astype(np.float64)))
        ranked = np.argsort(-chances, kind="stable")
        return {self.vocabulary[at]: float(chances[at]) for at in ranked}

    @overload
    def score(  # type: ignore[overload-overlap]  # a str is an iterable of strs too
        self, text: str | bytes, *, context: int | None = ...
    ) -> Score: ...

    @overload
    def score(self, text: Iterable[str | bytes], *, context: int | None = ...) -> list[Score]: ...

    def score(
        self, text: str | bytes | Iterable[str | bytes], *, context: int | None = None
    ) -> Score | list[Score]:
        """How well the model predicts `text`, or each of several. To a model of records, a text is
        one record. With `context`, the state is reset every so many characters."""
        is_one = isinstance(text, str | bytes) or not isinstance(text, Iterable)
        texts = list(map(self._cleaned, [text] if is_one else text))
        with self._scorer(context) as scorer:
            if context or (is_one and not self.has_records):
                whole = self._saved.tokenizer.whole
                scores = [scorer.stream([whole(each)], context) for each in texts]
            else:
                scores = list(scorer.each(texts))
        return scores[0] if is_one else scores

    def score_files(self, *, context: int | None = None, **flags: Unpack[ReadingFlags]) -> Score:
        """The files in `data` as one text. They are read as the model's own were."""
        from charrnn.api.reading import reading_for

        with self._scorer(context) as scorer:
            if self.labels:
                return Score.together(score for _, score in self.score_lines(**flags))
            with reading_for(self._saved, flags, by_line=False) as reader:
                # To a model of running text, a table's rows are lines.
                end = self._saved.tokenizer.ending
                chunks = reader.chunks(record_end=end or self._saved.cleaning.apply("\n"))
                return scorer.stream(itertools.chain([end], chunks), context)

    def score_lines(self, **flags: Unpack[ReadingFlags]) -> Iterator[tuple["Record", Score]]:
        """Each line or record of the files in `data`, on its own: its `text`, its `line` number
        and any `label` that it came with, and its score."""
        from charrnn.api.reading import reading_for

        with reading_for(self._saved, flags, by_line=True) as reader, self._scorer() as scorer:
            records, copies = itertools.tee(reader.records())
            scores = scorer.each(record.text for record in copies)
            for score, record in zip(scores, records, strict=True):
                if record.label and score.label:
                    is_right = label_key(record.label) == label_key(score.label)
                    score = replace(score, accuracy=float(is_right))
                yield record, score

    def inspect(self, text: str | bytes) -> "Inspection":
        """Each token of `text` with its loss, and every layer's output there."""
        from charrnn.inference.looking import inspect

        (opening,), (ids,) = self._as_ids([text])
        return inspect(self._network, self._saved.tokenizer, opening, ids)

    def embed(self, texts: str | Iterable[str]) -> Floats:
        """The last layer's mean output for each text: [texts, width], or for one, [width]."""
        from charrnn.inference.looking import embed

        is_one = isinstance(texts, str | bytes)
        vectors = embed(self._network, *self._as_ids([texts] if is_one else list(texts)))
        return vectors[0] if is_one else vectors

    @property
    def weights(self) -> Weights:
        """Copies, under the names that they have in the model file."""
        return {name: weight.copy() for name, weight in self._saved.weights.items()}

    def export(self, path: PathName, format: str | None = None, title: str | None = None) -> None:
        """Write it as "onnx", "html" or "safetensors". With no `format`, the extension decides."""
        from charrnn.edits.network_file import with_digest
        from charrnn.export.formats import exported

        options = ExportOptions.of({"format": format, "output": path, "title": title})
        content = exported(with_digest(self._saved), self._source, options)
        output = Path(options.output or "")
        with replacing(output, named=True, inputs=self.input_files()) as file:
            file.write(content)

    def _repr_html_(self) -> str | None:
        """In a notebook, its page; or None, and so its `repr`, where the page couldn't write."""
        from charrnn.api.notebook import framed
        from charrnn.export.page import fits_a_report, page_file
        from charrnn.store.run_folder import RunFolder

        if not fits_a_report(self._saved):
            return None
        return framed(
            page_file(self._saved, RunFolder(self._source) if self._source else None, None)
        )

    def _as_ids(self, texts: Sequence[object]) -> tuple[list[list[int]], list[Ints]]:
        """What comes before each text, with its likeliest label, and its own ids."""
        tokenizer, cleaned = self._saved.tokenizer, list(map(self._cleaned, texts))
        labels = (
            [each.label for each in self.score(cleaned)] if self.labels else [None] * len(texts)
        )
        with self._scorer() as scorer:
            ids = [scorer.known_ids(text + tokenizer.ending) for text in cleaned]
        return list(map(tokenizer.opening, labels)), ids

    @cached_property
    def _network(self) -> Network:
        saved = self._saved
        if not saved.changes:
            return NumpyNetwork(saved.architecture, saved.weights)
        from charrnn.edits.network_file import file_for
        from charrnn.framework import start_keras
        from charrnn.store.run_folder import RunFolder

        source = self._source or Path("The model")
        copy = RunFolder.around(source).network_copy
        file = file_for(saved.changes.digest, self._network_file, source, copy)
        start_keras()
        from charrnn.devices.keras_network import load_changed

        return load_changed(file, saved)

    def _sampler(self, **options: object) -> Sampler:
        checked, saved = SampleOptions.of(options), self._saved
        # Greedy sampling asks for the likeliest text, whatever that is. A model of
        # char-rnn-tensorflow has no settings, and it samples as it did there.
        is_classic = not saved.settings or saved.settings.get("preset") == "classic"
        if is_classic or not checked.is_random:
            checked = checked.unless_given(allow_copies=True)
        check_request(saved, checked)
        needs_records = checked.novel and saved.record_hashes is None
        if needs_records or checked.real_words or checked.max_quote:
            text = self._find_text(checked.data).exact()
        elif checked.allow_copies:
            text = TrainingText(saved, [])
        else:
            text = self._find_text(checked.data).text
        return Sampler(saved, self._network, checked, text)

    def _find_text(self, data: tuple[str, ...]) -> "FoundText":
        data = tuple(name if is_url(name) else str(Path(name).absolute()) for name in data)
        if data not in self._texts:
            from charrnn.api.model_inputs import find_text

            self._texts[data] = find_text(self._saved, self._source, data)
        return self._texts[data]

    def _cleaned(self, text: object) -> str:
        if isinstance(text, bytes) and self.reads_bytes:
            text = text.decode("latin-1")
        if not isinstance(text, str):
            raise CharRNNError(f"This model scores strings, not {type(text).__name__}.")
        cleaning = self._saved.cleaning
        return cleaning.apply_to_record(text) if self.has_records else cleaning.apply(text)

    @contextmanager
    def _scorer(self, context: int | None = None) -> Iterator[Scorer]:
        if context is not None and context < 1:
            raise CharRNNError(f"--context must be greater than 0, not {context}.")
        if context and self.labels:
            raise CharRNNError("A model with labels reads each record whole. Leave out --context.")
        yield (scorer := Scorer(self._network, self._saved.tokenizer))
        if scorer.unknown:
            log.warning(
                "%d characters that the model doesn't know count as blind guesses: %s",
                scorer.unknown.total(),
                describe([char for char, _ in scorer.unknown.most_common()], 30),
            )
