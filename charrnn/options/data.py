"""The options that say what the corpus is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from charrnn.errors import CharRNNError
from charrnn.options.declaring import (
    BELOW_ONE,
    NOT_EMPTY,
    NOT_NEGATIVE,
    POSITIVE,
    Check,
    Options,
    check_record_lengths,
    is_blank,
    one_of,
    option,
)


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def _is_encoding(name: str) -> bool:
    try:
        "a".encode("latin-1" if name == "bytes" else name)
    except (LookupError, ValueError):
        return False
    return True


@dataclass(frozen=True)
class DataOptions(Options):
    data: tuple[str, ...] = option(
        (),
        "Files, folders, globs or http(s) URLs; zip, gz, bz2 and xz are read as they are.",
        NOT_EMPTY,
        path=True,
    )
    data_dir: str | None = option(None, "A folder that holds input.txt.", path=True)
    encoding: str = option(
        "utf-8",
        "The files' encoding; `bytes` models raw bytes.",
        Check(_is_encoding, "an encoding such as utf-8, cp1252, utf-16 or bytes"),
    )
    records: str | None = option(
        None,
        "Cut plain text into records: `line`, `paragraph` or `file`. "
        "`none` reads even tables as running text.",
        one_of("line", "paragraph", "file", "none"),
    )
    record_separator: str | None = option(
        None, "Cut plain text into records wherever this text stands.", NOT_EMPTY
    )
    field: str | None = option(None, "The column or key of a table that holds the text.", NOT_EMPTY)
    label_field: str | None = option(
        None, "The column or key that holds each record's label.", NOT_EMPTY
    )
    label_by: str | None = option(
        None, "Label each record with the name of its `file` or `folder`.", one_of("file", "folder")
    )

    lowercase: bool = option(False, "Make all letters lower case.")
    newlines_to_spaces: bool = option(False, "Turn each line break into a space.")
    remove: tuple[str, ...] = option((), "Regular expressions whose matches in a line are deleted.")
    unescape_html: bool = option(False, "Turn `&amp;` and the like into characters.")
    verbatim: bool = option(
        False, "Keep carriage returns, byte-order marks and decomposed accents."
    )
    skip: int = option(0, "Leave out this many characters, or records, at the start.", NOT_NEGATIVE)
    max_chars: int | None = option(None, "Stop reading after this many characters.", POSITIVE)
    min_length: int | None = option(None, "Leave out shorter records.", NOT_NEGATIVE)
    max_length: int | None = option(None, "Leave out longer records.", POSITIVE)
    dedupe: bool = option(False, "Leave out repeated records.")
    max_vocab: int | None = option(
        None,
        "The most tokens to keep; rarer characters become one that is never sampled.",
        Check(lambda size: size >= 3, "3 or more"),
    )

    val_frac: float | None = option(
        None,
        "The share held out for validation: a twentieth, up to 100,000 characters. 0 turns it off.",
        BELOW_ONE,
        auto=True,
    )
    test_frac: float = option(0.0, "The share held out to be scored once, at the end.", BELOW_ONE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data and self.data_dir is not None:
            raise CharRNNError("Give --data or --data_dir, not both.")
        if self.records and self.record_separator:
            raise CharRNNError("Give --records or --record_separator, not both.")
        if self.label_field and self.label_by:
            raise CharRNNError("Give --label_field or --label_by, not both.")
        if (self.val_frac or 0) + self.test_frac >= 1:
            raise CharRNNError("--val_frac and --test_frac leave nothing to train on. Lower them.")
        check_record_lengths(self.min_length, self.max_length)
        for pattern in self.remove:
            try:
                re.compile(pattern)
            except (re.error, OverflowError, RecursionError) as error:
                message = f"--remove {pattern!r} is not a regular expression: {error}."
                raise CharRNNError(message) from error

    @classmethod
    def of(cls, values: Mapping[str, object]) -> Self:
        is_empty_list = values.get("data") is not None and is_blank(values["data"])
        if is_empty_list and values.get("data_dir") is None:
            raise CharRNNError(
                "data is an empty list, so there is no text. Name at least one file."
            )
        return super().of(values)

    @property
    def names_text(self) -> bool:
        return bool(self.data) or self.data_dir is not None

    @property
    def has_labels(self) -> bool:
        return bool(self.label_field or self.label_by)

    @property
    def sources(self) -> tuple[str, ...]:
        return self.data if self.data_dir is None else (self.data_dir,)
