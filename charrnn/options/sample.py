"""The options of generating text, and of the other commands that load a trained model."""

from dataclasses import dataclass
from pathlib import Path

from charrnn.errors import CharRNNError
from charrnn.options.base import (
    NOT_EMPTY,
    NOT_NEGATIVE,
    POSITIVE,
    SEED,
    UP_TO_ONE,
    Check,
    Options,
    between,
    check_record_lengths,
    one_of,
    option,
)
from charrnn.options.verse import MAX_SYLLABLES, METRES, Line, poem_lines

EXPORT_FORMATS = "html", "js", "onnx", "safetensors"


_MAX_INCLUDED = 20
_NO_RANDOMNESS = {"sample": 1, "temperature": 1, "particles": 1, "top_k": 0, "top_p": 1, "min_p": 0}
_PHRASE = Check(
    lambda text: 0 < len(text.strip()) <= 100, "a word or phrase of up to 100 characters"
)


@dataclass(frozen=True)
class SampleOptions(Options):
    # fmt: off
    prime: str = option("", "The prompt, which is printed first.", group="Text", tags=["common"])
    n: int | None = option(
        None, "The exact number of characters, or words, to generate. Without it, a sample ends "
        "with a sentence.",
        NOT_NEGATIVE, group="Text", tags=["common", "auto"])
    num_samples: int = option(
        1, "The number of samples or records.",
        between(1, 10_000_000), group="Text", tags=["common"])
    label: str | None = option(
        None, "Generate for one of the model's labels, or for a mix such as `cat:0.7,dog:0.3`.",
        NOT_EMPTY, group="Text", tags=["common"])
    cast: tuple[str, ...] = option(
        (), "The speakers of a scene, for a model of a play or a chat.", _PHRASE, group="Text")

    temperature: float | None = option(
        None, "Lower is safer, and 0 is greedy. The default is 0.3, or 0.5 without the training "
        "text, or 1 for plain sampling and for a list of names.",
        between(0, 1_000_000), group="Sampling", tags=["common", "auto"])
    particles: int | None = option(
        None, "The number of continuations that compete. More take longer; 1 is plain sampling.",
        between(1, 10_000), group="Sampling", tags=["common", "auto"])
    seed: int | None = option(
        None, "The same seed gives the same text.", SEED, group="Sampling", tags=["common"])
    sample: int | None = option(
        None, "Sample plainly. 0 takes the likeliest token, 1 samples, and 2 samples only after "
        "a space.",
        one_of(0, 1, 2), group="Sampling")
    top_k: int = option(
        0, "Sample from the k likeliest tokens. 0 turns this off.", NOT_NEGATIVE, group="Sampling")
    top_p: float = option(
        1.0, "Sample from the likeliest tokens whose probabilities add up to this.",
        UP_TO_ONE, group="Sampling")
    min_p: float = option(
        0.0, "Drop tokens whose probability is below this fraction of the best one's.",
        between(0, 1), group="Sampling")
    beam_width: int | None = option(
        None, "Search for the likeliest text, with this many hypotheses.",
        between(1, 10_000), group="Sampling")

    template: str | None = option(
        None, "A text whose gaps are filled: ___ with a word, and ______ with several.",
        NOT_EMPTY, group="Constraints", tags=["common"])
    include: tuple[str, ...] = option(
        (), "Words or phrases that the sample must contain.",
        _PHRASE, group="Constraints", tags=["common"])
    exclude: tuple[str, ...] = option(
        (), "Words or phrases that the sample must not contain.", _PHRASE, group="Constraints")
    pattern: str | None = option(
        None, "A regular expression that the whole sample, with its prompt, matches.",
        NOT_EMPTY, group="Constraints")
    real_words: bool = option(False, "Use only words of the training text.", group="Constraints")
    word_list: str | None = option(
        None, "Use only this file's words, or with --real_words, the text's too.",
        NOT_EMPTY, group="Constraints", tags=["path"])
    stop: str | None = option(
        None, "End a sample after this string.", NOT_EMPTY, group="Constraints")
    lines: int | None = option(
        None, "End after this many lines that have text.",
        between(1, 1_000_000), group="Constraints", tags=["common"])
    min_length: int | None = option(
        None, "The least number of characters, with the prompt.", NOT_NEGATIVE, group="Constraints")
    max_length: int | None = option(
        None, "The greatest number of characters, with the prompt. The sample still ends with a "
        "whole sentence or record.",
        POSITIVE, group="Constraints")

    rhyme: tuple[str, ...] = option(
        (), "Write verse with this rhyme scheme, such as ABAB. A space starts a new stanza.",
        group="Verse", tags=["common"])
    syllables: tuple[int, ...] = option(
        (), "The number of syllables in each line, such as 10, or 5 7 5. The default is 8.",
        between(1, MAX_SYLLABLES), group="Verse")
    metre: str | None = option(
        None, f"The pattern of stresses: {', '.join(METRES)}.", one_of(*METRES), group="Verse")

    allow_copies: bool | None = option(
        None, "Allow the training text's records, long passages, contacts and codes.",
        group="Copies")
    max_quote: int | None = option(
        None, "Copy at most N characters of the training text in a row, even of its form.",
        between(1, 1000), group="Copies")
    data: tuple[str, ...] = option(
        (), "The training text, for a model file that is not in its run's folder.",
        NOT_EMPTY, group="Copies", tags=["path"])

    novel: bool = option(
        False, "Generate only records that are new, and each of them once.", group="Records")
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        check_record_lengths(self.min_length, self.max_length)
        if len(self.include) > _MAX_INCLUDED:
            raise CharRNNError(f"--include takes at most {_MAX_INCLUDED} words or phrases.")
        if len(self.cast) > _MAX_INCLUDED:
            raise CharRNNError(f"--cast takes at most {_MAX_INCLUDED} speakers.")
        if self.poem and self.n is not None:
            raise CharRNNError("Verse ends with its last line. Remove -n.")
        if (self.particles or 1) > 1 and self.sample not in (None, 1):
            raise CharRNNError(f"--sample {self.sample} samples plainly. Remove --particles.")
        if self.beam_width is None:
            return
        if self.num_samples > self.beam_width:
            raise CharRNNError("--num_samples can't be above --beam_width. Widen the beam.")
        for name, neutral in _NO_RANDOMNESS.items():
            if getattr(self, name) not in (None, neutral):
                raise CharRNNError(f"Beam search doesn't sample at random. Remove --{name}.")

    @property
    def verse_flags(self) -> list[str]:
        return [f"--{name}" for name in ("rhyme", "syllables", "metre") if getattr(self, name)]

    @property
    def poem(self) -> list[Line]:
        """The lines that the flags of verse describe. Without those flags, there are none."""
        return poem_lines(self.rhyme, self.syllables, self.lines) if self.verse_flags else []

    @property
    def is_random(self) -> bool:
        return self.sample != 0 and self.temperature != 0 and self.top_k != 1


@dataclass(frozen=True)
class GenerationConfig(SampleOptions):
    """A request's complete configuration, which inference/config.py derives for the model."""

    temperature: float = 1.0
    particles: int = 1
    sample: int = 1
    allow_copies: bool = False
    # Without these two, a sample starts and ends as in char-rnn-tensorflow.
    starts_paragraph: bool = False
    ends_with_sentence: bool = False
    horizon: int = 400  # The particles may disagree about this many characters.
    keeps_form: bool = False  # The form that is inferred from the training text applies.

    @property
    def length(self) -> int:
        """The number of tokens, if nothing else ends the sample."""
        return 500 if self.n is None else self.n


@dataclass(frozen=True)
class ModelAndNetwork(Options):
    save_dir: str = option(
        "save",
        "A run's folder, a model file or a checkpoint.",
        group="Files",
        tags=["common", "path"],
    )
    network: str | None = option(
        None,
        "The Python file of a changed network. By default it is the model.py beside train.py.",
        group="Files",
        tags=["path"],
    )


@dataclass(frozen=True)
class ExportOptions(ModelAndNetwork):
    format: str | None = option(
        None,
        "`html`, `js` for a JavaScript module, `onnx`, or `safetensors` for a model file. By "
        "default --output's extension decides.",
        one_of(*EXPORT_FORMATS),
        group="Files",
    )
    output: str | None = option(
        None, "The file to write. By default it is model.FORMAT.", group="Files", tags=["path"]
    )
    title: str | None = option(None, "The title of the HTML page.", group="Files")
    public: bool = option(
        False, "Your text is public: export the model even if it recites the text.", group="Files"
    )

    @property
    def chosen_format(self) -> str:
        name = self.format or Path(self.output or "").suffix.lower().removeprefix(".")
        name = "js" if name == "mjs" else name
        if name not in EXPORT_FORMATS:
            raise CharRNNError("Choose what to write with --format html, js, onnx or safetensors.")
        return name
