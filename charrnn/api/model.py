"""`load` and `LanguageModel`: the public API for generating and scoring with a trained model."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack, overload

import numpy as np

from charrnn.api.keywords import PathName, ReadingFlags, SampleFlags, takes_flags
from charrnn.arrays import Floats, Ints, Weights
from charrnn.errors import CharRNNError, describe
from charrnn.files import replacing
from charrnn.inference import chat
from charrnn.inference.config import resolve
from charrnn.inference.inputs import find_training_text, input_files, open_for_scoring
from charrnn.inference.mixture import for_labels, label_weights
from charrnn.inference.network import Network, finite_logits, log_softmax
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.inference.pipeline import Pipeline, Sample
from charrnn.inference.potentials import CheckFunction
from charrnn.inference.prompt import prefill, readable
from charrnn.inference.score import Inspection, Score, Scorer, embed, inspect
from charrnn.inference.style import Style
from charrnn.inference.training_text import TrainingText
from charrnn.inference.vocabulary import for_request
from charrnn.options import SampleOptions
from charrnn.options.sample import ExportOptions
from charrnn.store.lookup import load_model, locate
from charrnn.store.model_file import SavedModel
from charrnn.store.run_folder import RunFolder
from charrnn.strings import label_key
from charrnn.urls import is_url

if TYPE_CHECKING:
    from charrnn.network import BaseModel
    from charrnn.readers import Record

log = logging.getLogger(__name__)


def load(path: PathName = "save", network: PathName | None = None) -> "LanguageModel":
    """Load a run's folder, a model file, a checkpoint or a save folder of char-rnn-tensorflow.
    A name such as "starter" means that pretrained model, unless a folder has the name.

    If the model was trained with an edited model.py, `network` is the path of that file.
    """
    source = locate(os.fspath(path))
    return LanguageModel(load_model(source), source, network)


class LanguageModel:
    """A trained model, as returned by `charrnn.load` or `charrnn.train`. It needs TensorFlow only
    if its model.py was edited."""

    def __init__(
        self, saved: SavedModel, source: Path | None = None, network: PathName | None = None
    ) -> None:
        self._saved, self._source = saved, source
        self._network_file = None if network is None else str(Path(network).expanduser().absolute())
        self._texts: dict[tuple[str, ...], TrainingText] = {}  # The key is the value of `data`.
        self.conversation: list[chat.Turn] = []  # `reply` remembers these turns.

    @classmethod
    def from_keras(cls, model: "BaseModel", chars: Iterable[str]) -> Self:
        """Wrap a `Model` that you trained in your own loop. `chars` are its tokens in the order of
        their ids, such as `TextLoader.chars`. The weights are copied."""
        from charrnn.network.user_code import snapshot_of

        saved, network = snapshot_of(model, chars)
        wrapped = cls(saved)
        if saved.is_changed:
            wrapped._network = network
        return wrapped

    def __repr__(self) -> str:
        sizes, changed = self._saved.architecture, " (changed)" if self._saved.is_changed else ""
        return (
            f"<charrnn model: {sizes.num_layers} x {sizes.rnn_size} {sizes.model}{changed}, "
            f"{sizes.vocab_size:,} tokens, {self._saved.parameters:,} parameters>"
        )

    def __getstate__(self) -> dict[str, object]:
        """Compiled code and memory-mapped files cannot be pickled. They are rebuilt on demand."""
        state: dict[str, object] = vars(self) | {"_texts": {}}
        state.pop("_network", None)
        return state

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The tokens in the order of their ids. "<end>", "<unk>" and "<label NAME>" are special."""
        return self._saved.tokenizer.names

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that the model was trained with, the most frequent first."""
        return self._saved.tokenizer.labels

    @property
    def has_records(self) -> bool:
        """Whether the model generates whole records instead of continuous text."""
        return self._saved.has_records

    @property
    def is_chat(self) -> bool:
        """Whether the model was trained with --chat."""
        return bool(self._saved.settings.get("chat"))

    @property
    def speakers(self) -> tuple[str, ...]:
        """The speakers of a chat or play, the commonest first. Without the text, a guess."""
        return self._script(()).speakers

    @property
    def reads_bytes(self) -> bool:
        """Whether the model's characters, U+0000 to U+00FF, stand for bytes."""
        return self._saved.cleaning.raw_bytes

    @overload
    def generate(
        self,
        prime: str = ...,
        n: int | None = ...,
        *,
        num_samples: None = ...,
        check: CheckFunction | None = ...,
        **options: Unpack[SampleFlags],
    ) -> Sample: ...

    @overload
    def generate(
        self,
        prime: str = ...,
        n: int | None = ...,
        *,
        num_samples: int,
        check: CheckFunction | None = ...,
        **options: Unpack[SampleFlags],
    ) -> list[Sample]: ...

    @takes_flags(SampleOptions)
    def generate(
        self,
        prime: str = "",
        n: int | None = None,
        *,
        num_samples: int | None = None,
        check: CheckFunction | None = None,
        **options: Unpack[SampleFlags],
    ) -> Sample | list[Sample]:
        """Return the prompt `prime` with a few new sentences, exactly `n` characters, or a record.

        With `num_samples`, return a list of samples. `options` are the flags of `charrnn sample`,
        such as `temperature` and `seed`. `check(text, is_finished)` judges each candidate: it
        returns False to reject it, True to accept it, or a score to add to its log weight.
        """
        samples = list(self.samples(prime, n, num_samples=num_samples, check=check, **options))
        return samples[0] if num_samples is None else samples

    @takes_flags(SampleOptions)
    def samples(
        self,
        prime: str = "",
        n: int | None = None,
        *,
        num_samples: int | None = None,
        check: CheckFunction | None = None,
        **options: Unpack[SampleFlags],
    ) -> Iterator[Sample]:
        """Yield the samples of `generate` as soon as they are finished."""
        flags = {"prime": prime, "n": n, "num_samples": num_samples, **options}
        return self._pipeline(flags, check).samples()

    @takes_flags(SampleOptions)
    def stream(
        self,
        prime: str = "",
        n: int | None = None,
        *,
        check: CheckFunction | None = None,
        **options: Unpack[SampleFlags],
    ) -> Iterator[str]:
        """Yield the text of `generate` piece by piece. The loop is in inference/generate.py."""
        if options.get("num_samples") not in (None, 1):
            raise CharRNNError("stream() generates only one sample. For several, use generate().")
        return self._pipeline({"prime": prime, "n": n, **options}, check).stream()

    def reply(
        self,
        message: str = "",
        speaker: str | None = None,
        *,
        sender: str | None = None,
        check: CheckFunction | None = None,
        **options: Unpack[SampleFlags],
    ) -> Sample:
        """Answer a message as `speaker` of the chat, and add both turns to `conversation`.

        The message is from `sender`. By default the two keep their roles, or are the most frequent
        speakers. With an empty message, the speaker just goes on.
        """
        if not isinstance(message, str):
            raise CharRNNError(f"The message must be text, not {type(message).__name__}.")
        flags = SampleOptions.of(options)
        if flags.num_samples > 1:
            raise CharRNNError("reply() gives only one reply. Remove num_samples.")
        speaker, sender = self._choose_roles(speaker, sender, flags.data)
        turns = [chat.Turn(sender, message)] if message.strip() else []
        script = self._script(flags.data)
        context = script.transcript(self.conversation + turns, speaker)
        # A speech in a play may have several lines.
        length: dict[str, object] = {"lines": 1} if script.gap == "\n" else {"stop": script.gap}
        if flags.poem or flags.min_length or flags.max_length:
            length = {} if flags.poem else {"stop": script.gap}
        (sample,) = self._pipeline(length | options, check, context).samples()
        self.conversation += [*turns, chat.Turn(speaker, sample.strip())]
        return Sample(sample.strip(), sample.log_prob)

    def quoted(self, text: str, data: PathName | Sequence[PathName] | None = None) -> float:
        """Return the fraction of `text` that is copied from the training text."""
        return self._find_text(SampleOptions.of({"data": data}).data).require_own().quoted([text])

    def input_files(self, data: PathName | Sequence[PathName] | None = None) -> Iterator[Path]:
        """Yield the model's training files and those in `data`. Outputs never overwrite them."""
        yield from input_files(self._source, SampleOptions.of({"data": data}).data)
        if self._network_file:
            yield Path(self._network_file)

    def next_logits(self, text: str, state: Floats | None = None) -> tuple[Floats, Floats]:
        """Read `text`, and return the next token's logits [V] and the state [layers, parts, 1, H].

        With the state from an earlier call, `text` continues that call's text.
        """
        saved, network = self._saved, self._network
        if state is None:
            ids, state, *_ = prefill(saved, network, readable(saved, text)).expand(1, rng=None)
        else:
            ids, state = saved.tokenizer.encode(readable(saved, text)), state.copy()
            if not len(ids):
                raise CharRNNError(f"The model can't read {text!r}.")
        logits = finite_logits(network.forward, ids[None], state)[:, -1]
        return saved.tokenizer.mask_logits(logits, ids[-1:])[0], state

    def next_probabilities(self, text: str = "", label: str | None = None) -> dict[str, float]:
        """Return the probability of each token after `text`, the most likely first."""
        tokenizer = self._saved.tokenizer
        network, label = for_labels(self._network, tokenizer, label_weights(tokenizer, label))
        start = prefill(self._saved, network, readable(self._saved, text), label)
        logits = finite_logits(network.step, start.last_ids, start.state)  # [labels, V]
        probs = start.label_probs @ np.exp(log_softmax(logits.astype(np.float64)))
        ranked = np.argsort(-probs, kind="stable")
        return {self.vocabulary[index]: float(probs[index]) for index in ranked}

    @overload
    def score(  # type: ignore[overload-overlap]  # A str is also an Iterable[str].
        self, text: str | bytes, *, context: int | None = ...
    ) -> Score: ...

    @overload
    def score(self, text: Iterable[str | bytes], *, context: int | None = ...) -> list[Score]: ...

    def score(
        self, text: str | bytes | Iterable[str | bytes], *, context: int | None = None
    ) -> Score | list[Score]:
        """Measure how well the model predicts `text`, or each text of a list.

        A model of records treats each text as one record. With `context`, the state is reset after
        that many characters.
        """
        is_single = isinstance(text, str | bytes) or not isinstance(text, Iterable)
        texts = list(map(self._clean, [text] if is_single else text))
        with self._scorer(context) as scorer:
            if context or (is_single and not self.has_records):
                whole = self._saved.tokenizer.with_end_tokens
                scores = [scorer.stream([whole(cleaned)], context) for cleaned in texts]
            else:
                scores = list(scorer.separately(texts))
        return scores[0] if is_single else scores

    def score_files(self, *, context: int | None = None, **flags: Unpack[ReadingFlags]) -> Score:
        """Score the files in `data` as one text. They are read like the training text."""
        with self._scorer(context) as scorer:
            if self.labels or (self._saved.record_state is not None and not context):
                return Score.together(score for _, score in self.score_lines(**flags))
            with open_for_scoring(self._saved, flags, by_line=False) as reader:
                # A model of continuous text reads the rows of a table as lines.
                end = self._saved.tokenizer.end_token
                chunks = reader.chunks(record_end=end or self._saved.cleaning.apply("\n"))
                return scorer.stream(itertools.chain([end], chunks), context)

    def score_lines(self, **flags: Unpack[ReadingFlags]) -> Iterator[tuple["Record", Score]]:
        """Score each line or record of the files in `data` on its own.

        Yield pairs of a record and its score. A record has `text`, a `line` number and a `label`.
        """
        with open_for_scoring(self._saved, flags, by_line=True) as reader, self._scorer() as scorer:
            records, copies = itertools.tee(reader.records())
            scores = scorer.separately(record.text for record in copies)
            for score, record in zip(scores, records, strict=True):
                if record.label and score.label:
                    is_correct = label_key(record.label) == label_key(score.label)
                    score = replace(score, accuracy=float(is_correct))
                yield record, score

    def inspect(self, text: str | bytes) -> Inspection:
        """Return the tokens of `text`, with the loss and every layer's output at each token."""
        (prefix,), (ids,) = self._encode([text])
        return inspect(self._network, self._saved.tokenizer, self._saved.record_state, prefix, ids)

    def embed(self, texts: str | Iterable[str]) -> Floats:
        """Return the last layer's mean output: [texts, width], or [width] for a single text."""
        is_single = isinstance(texts, str | bytes)
        encoded = self._encode([texts] if is_single else list(texts))
        vectors = embed(self._network, self._saved.record_state, *encoded)
        return vectors[0] if is_single else vectors

    @property
    def weights(self) -> Weights:
        """Copies of the weights, under the names that they have in the model file."""
        return {name: weight.copy() for name, weight in self._saved.weights.items()}

    def export(
        self,
        path: PathName,
        format: str | None = None,
        title: str | None = None,
        *,
        public: bool = False,
    ) -> list[Path]:
        """Save as "html", "js", "onnx" or "safetensors". Without `format`, the extension decides.

        A model that recites its training text is refused, unless you say that the text is `public`.
        Return the paths of the files. ONNX has a second one, for the vocabulary.
        """
        from charrnn.export import export_model

        options = ExportOptions.of({"format": format, "output": path, "title": title})
        files = export_model(self._saved, self._find_text(()), self._source, options)
        if not public:
            self._refuse_recital()
        with ExitStack() as stack:  # If one file is refused, none is replaced.
            for output, content in files.items():
                file = stack.enter_context(replacing(output, named=True, inputs=self.input_files()))
                file.write(content)
        return list(files)

    def _repr_html_(self) -> str | None:
        """Show the HTML report in a notebook. Return None if the report can't run this model."""
        from charrnn.api.notebook import to_iframe
        from charrnn.export.html import fits_in_report, render_page

        try:
            self._refuse_recital()
        except CharRNNError:  # Notebooks are shared with their outputs.
            return None
        if not fits_in_report(self._saved):
            return None
        folder = RunFolder(self._source) if self._source else None
        return to_iframe(render_page(self._saved, self._find_text(()), folder, None))

    def _refuse_recital(self) -> None:
        from charrnn.inference.recital import find_recitals

        saved, source = self._saved, self._source
        record = RunFolder.around(source).record_of(saved) if source else None
        if saved.card or (record and record.is_public):
            return
        text, advice = self._find_text(()), "If your text is public, add --public."
        if record and text.problem:
            raise CharRNNError(f"The model may recite its text, but {text.problem}. {advice}")
        if not text:
            log.warning("Without its run's folder, the model can't be checked for recitals.")
        elif recited := find_recitals(saved, self._network, text):
            examples = describe([passage[:100] for passage in recited], 3)
            raise CharRNNError(
                f"Anyone who gets this model can make it recite your text, for example: {examples}"
                f"\nRemove such text and train again. {advice}"
            )

    def _encode(self, texts: Sequence[object]) -> tuple[list[list[int]], list[Ints]]:
        """Return each text's prefix, which includes its most likely label, and each text's ids."""
        tokenizer, cleaned = self._saved.tokenizer, list(map(self._clean, texts))
        labels: list[str | None] = [None] * len(texts)
        if self.labels:
            labels = [score.label for score in self.score(cleaned)]
        with self._scorer() as scorer:
            ids = [scorer.encode_known(text + tokenizer.end_token) for text in cleaned]
        return list(map(tokenizer.start_ids, labels)), ids

    @cached_property
    def _network(self) -> Network:
        saved = self._saved
        if not saved.is_changed:
            return NumpyNetwork(saved.architecture, saved.weights)
        from charrnn.project import find_file, wrong_network

        file = find_file("model.py", self._network_file)
        if file.is_edited:
            from charrnn.network.user_code import KerasNetwork

            if network := KerasNetwork.load(file, saved):
                return network
        source = self._source or Path("The model")
        raise wrong_network(source, file, RunFolder.around(source).network_copy)

    def _pipeline(
        self, flags: Mapping[str, object], check: CheckFunction | None = None, context: str = ""
    ) -> Pipeline:
        if not (check is None or callable(check)):
            raise CharRNNError("check must be a function of (text, is_finished).")
        saved = self._saved
        asked = SampleOptions.of(flags)
        options = resolve(
            asked, saved, partial(self._style, asked.data, asked.prime), has_check=bool(check)
        )
        needs_records = options.novel and saved.record_hashes is None
        if needs_records or options.real_words or options.max_quote:
            text = self._find_text(options.data).require_own()
        elif options.allow_copies and options.particles == 1 and not options.poem:
            text = TrainingText(saved, [])
        else:
            text = self._find_text(options.data)
        network = self._network
        if wider := for_request(saved, options, context):
            saved, network = wider, NumpyNetwork(wider.architecture, wider.weights)
        return Pipeline(saved, network, options, text, check=check, context=context)

    def _style(self, data: tuple[str, ...] = (), prompt: str = "") -> Style:
        return self._find_text(data).style(self._network, prompt=prompt)

    def _script(self, data: tuple[str, ...]) -> chat.Script:
        return (None if self.has_records else self._style(data).script) or chat.Script()

    def _choose_roles(
        self, speaker: str | None, sender: str | None, data: tuple[str, ...]
    ) -> tuple[str, str]:
        speakers = self._script(data).speakers
        if not (speakers or (self.is_chat and speaker)):
            raise CharRNNError(
                "This model has not learnt a conversation. Train it on a chat with --chat."
            )
        is_complete = not self._find_text(data).problem
        speaker, sender = (
            chat.match_speaker(name, speakers, is_complete) if name else None
            for name in (speaker, sender)
        )
        candidates = [*(turn.speaker for turn in reversed(self.conversation)), *speakers]
        speaker = speaker or next((name for name in candidates if name != sender), candidates[0])
        return speaker, sender or next((name for name in candidates if name != speaker), speaker)

    def _find_text(self, data: tuple[str, ...]) -> TrainingText:
        data = tuple(name if is_url(name) else str(Path(name).absolute()) for name in data)
        if data not in self._texts:
            self._texts[data] = find_training_text(self._saved, self._source, data)
        return self._texts[data]

    def _clean(self, text: object) -> str:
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
            raise CharRNNError("A model with labels scores whole records. Remove --context.")
        scorer = Scorer(self._network, self._saved)
        yield scorer
        if scorer.unknown:
            log.warning(
                "%d characters are not in the vocabulary, and are scored as random guesses: %s",
                scorer.unknown.total(),
                describe([char for char, _ in scorer.unknown.most_common()], 30),
            )
