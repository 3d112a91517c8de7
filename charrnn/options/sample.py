"""The options of generation."""

from dataclasses import dataclass

from charrnn.errors import CharRNNError
from charrnn.options.declaring import (
    NOT_EMPTY,
    NOT_NEGATIVE,
    POSITIVE,
    SEED,
    UP_TO_ONE,
    Options,
    between,
    check_record_lengths,
    one_of,
    option,
)


@dataclass(frozen=True)
class SampleOptions(Options):
    prime: str = option("", "The text to start from; it is printed in front.")
    n: int = option(
        500, "How many characters, or words, to write. Records run to their end.", NOT_NEGATIVE
    )
    num_samples: int = option(1, "How many samples or records to write.", between(1, 10_000_000))
    sample: int = option(
        1, "0: the likeliest character; 1: random; 2: random only after a space.", one_of(0, 1, 2)
    )
    temperature: float = option(
        1.0, "Below 1 is safer, above 1 wilder; 0 is greedy.", between(0, 1_000_000)
    )
    top_k: int = option(0, "Draw from the k likeliest characters; 0 is off.", NOT_NEGATIVE)
    top_p: float = option(
        1.0, "Draw from the likeliest characters that together reach this probability.", UP_TO_ONE
    )
    min_p: float = option(
        0.0, "Leave out characters below this share of the best one's probability.", between(0, 1)
    )
    beam_width: int | None = option(
        None, "Search for the likeliest text, keeping this many candidates.", between(1, 10_000)
    )
    label: str | None = option(None, "Write for this one of the model's labels.", NOT_EMPTY)
    pattern: str | None = option(
        None, "A regular expression that the whole sample, with its prime, matches.", NOT_EMPTY
    )
    real_words: bool = option(False, "Use only words of the training text.")
    word_list: str | None = option(
        None, "Use only this file's words; with --real_words, both.", NOT_EMPTY, path=True
    )
    max_quote: int | None = option(
        None,
        "Repeat at most N characters of the training text in a row; left out, 29.",
        between(1, 1000),
    )
    allow_copies: bool = option(
        False, "Allow the training text's records, long passages, handles, links and numbers."
    )
    data: tuple[str, ...] = option(
        (), "Where the training text is now, if its run can't find it.", NOT_EMPTY, path=True
    )
    stop: str | None = option(None, "End a sample once it has written this text.", NOT_EMPTY)
    lines: int | None = option(
        None, "End running text after this many lines.", between(1, 1_000_000)
    )
    novel: bool = option(False, "Write only records that are new, and each of them once.")
    min_length: int | None = option(None, "Draw again while a record is shorter.", NOT_NEGATIVE)
    max_length: int | None = option(None, "Draw again while a record is longer.", POSITIVE)
    seed: int | None = option(None, "The same seed gives the same text.", SEED)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_record_lengths(self.min_length, self.max_length)
        if self.beam_width is None:
            return
        if self.num_samples > self.beam_width:
            raise CharRNNError("--num_samples can't be above --beam_width. Widen the beam.")
        for name in ("sample", "temperature", "top_k", "top_p", "min_p"):
            if getattr(self, name) != getattr(SampleOptions, name):
                raise CharRNNError(f"--beam_width draws nothing at random. Leave out --{name}.")

    @property
    def is_random(self) -> bool:
        return bool(self.sample and self.temperature and self.top_k != 1)
