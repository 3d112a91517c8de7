"""The options that say what the corpus is."""

import dataclasses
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

FORMAT_NAMES = (
    *("text", "html", "rtf", "srt", "vtt", "docx", "epub", "pdf"),
    *("csv", "tsv", "json", "jsonl", "xlsx", "ods", "parquet", "mbox", "whatsapp"),
)
# How text is read and split. A stored run keeps its own version, so that it resumes on the very
# text that it had. docs/formats.md lists the differences.
DATA_VERSION = 3
FILE_LISTS = "data", "val_data", "test_data"
CUT_FLAGS = frozenset({"records", "record_separator"})
# These act on a corpus that is prepared already.
AFTER_READING = "val_frac", "test_frac", "val_spread", "tokens"


def _is_encoding(name: str) -> bool:
    try:
        "a".encode("latin-1" if name == "bytes" else name)
    except (LookupError, ValueError):
        return False
    return True


@dataclass(frozen=True)
class DataOptions(Options):
    data_version: int = dataclasses.field(default=DATA_VERSION, kw_only=True)  # This is no flag.

    data: tuple[str, ...] = option(
        (),
        "Files, folders, globs or http(s) URLs. Archives need no unpacking.",
        NOT_EMPTY,
        path=True,
    )
    data_dir: str | None = option(None, "A folder that holds input.txt.", path=True)
    val_data: tuple[str, ...] = option(
        (), "Files to validate on, read as --data is.", NOT_EMPTY, path=True
    )
    test_data: tuple[str, ...] = option(
        (), "Files to be scored once, at the end, read as --data is.", NOT_EMPTY, path=True
    )
    members: tuple[str, ...] = option(
        (), "Read only the files in an archive or a folder that match these globs.", NOT_EMPTY
    )
    format: str | None = option(
        None,
        f"The files' format, where their names don't tell: {', '.join(FORMAT_NAMES[1:])}. "
        "`text` reads them as they stand.",
        one_of(*FORMAT_NAMES),
        shared=True,
    )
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
        shared=True,
    )
    record_separator: str | None = option(
        None, "Cut plain text into records wherever this text stands.", NOT_EMPTY
    )
    field: str | tuple[str, ...] | None = option(
        None,
        "Where a table holds the text: a name, a path such as `data.*.cards.text`, or a column's "
        "number from 1. Several are joined by line breaks.",
        NOT_EMPTY,
    )
    label_field: str | None = option(
        None, "The column or key that holds each record's label.", NOT_EMPTY
    )
    label_by: str | None = option(
        None,
        "Label each record with the name of its `file` or `folder`.",
        one_of("file", "folder"),
        shared=True,
    )

    lowercase: bool = option(False, "Make all letters lower case.", shared=True)
    newlines_to_spaces: bool = option(False, "Turn each line break into a space.", shared=True)
    remove: tuple[str, ...] = option((), "Regular expressions whose matches in a line are deleted.")
    unescape_html: bool = option(False, "Turn `&amp;` and the like into characters.", shared=True)
    verbatim: bool = option(
        False, "Keep carriage returns, byte-order marks and decomposed accents.", shared=True
    )
    skip: int = option(
        0, "Leave out this many characters, or records, at the start.", NOT_NEGATIVE, shared=True
    )
    max_chars: int | None = option(
        None, "Stop reading after this many characters.", POSITIVE, shared=True
    )
    min_length: int | None = option(None, "Leave out shorter records.", NOT_NEGATIVE, shared=True)
    max_length: int | None = option(None, "Leave out longer records.", POSITIVE, shared=True)
    dedupe: bool = option(False, "Leave out repeated records.", shared=True)
    tokens: str = option(
        "char",
        "What the model reads at a time: a `char` or a `word`.",
        one_of("char", "word"),
        shared=True,
    )
    max_vocab: int | None = option(
        None,
        "The most tokens to keep; for words, 10,000 unless given. Rarer ones are never sampled.",
        Check(lambda size: size >= 3, "3 or more"),
        shared=True,
    )

    val_frac: float | None = option(
        None,
        "The fraction held out for validation: about 5%, up to 100,000 characters. 0 turns it off.",
        BELOW_ONE,
        auto=True,
        shared=True,
    )
    test_frac: float = option(
        0.0, "The share held out to be scored once, at the end.", BELOW_ONE, shared=True
    )
    val_spread: bool | None = option(
        None,
        "Validate on pages from all through running text, not on its end. This is the default, "
        "unless you give --val_frac or --test_frac.",
        auto=True,
        shared=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.fields) == 1:  # as stored runs and caches have it
            object.__setattr__(self, "field", self.fields[0])
        if self.format not in (None, "text", "docx", "epub", "pdf") and self.reads_raw:
            raise CharRNNError(
                f"--records none and --encoding bytes read files as they stand, so --format "
                f"{self.format} can't apply. Leave one out."
            )
        if self.data and self.data_dir is not None:
            raise CharRNNError("Give --data or --data_dir, not both.")
        if self.records and self.record_separator:
            raise CharRNNError("Give --records or --record_separator, not both.")
        for part in "val", "test":
            if getattr(self, f"{part}_data") and getattr(self, f"{part}_frac"):
                raise CharRNNError(f"Give --{part}_data or --{part}_frac, not both.")
        if self.tokens == "word" and self.encoding == "bytes":
            raise CharRNNError("--tokens word needs text, not --encoding bytes. Leave one out.")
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
    def fields(self) -> tuple[str, ...]:
        return (self.field,) if isinstance(self.field, str) else self.field or ()

    @property
    def insists_on_field(self) -> bool:
        """One that a model hands on, or that version 1 ignored, may not apply to these rows."""
        return "field" in self.given and not self.reads_as_v1

    @property
    def reads_raw(self) -> bool:
        return self.format == "text" or self.records == "none" or self.encoding == "bytes"

    @property
    def reads_as_v1(self) -> bool:
        return self.data_version == 1

    @property
    def cuts_text(self) -> bool:
        return self.records not in (None, "none") or bool(self.record_separator)

    @property
    def cut_flag(self) -> str | None:
        """The flag with which the user, and not a model, asked for text to be cut."""
        return min(self.given & CUT_FLAGS, default=None) if self.cuts_text else None

    @property
    def spreads_validation(self) -> bool:
        if self.val_spread is None:
            return self.val_frac is None and not self.test_frac
        return self.val_spread

    @property
    def has_labels(self) -> bool:
        return bool(self.label_field or self.label_by)

    def held_out(self) -> list[Self | None]:
        """How to read the files for validation and for the test. They are read whole."""
        whole = self.replace(data_dir=None, val_data=(), test_data=(), skip=0, max_chars=None)
        return [
            whole.replace(data=names) if names else None
            for names in (self.val_data, self.test_data)
        ]

    @property
    def sources(self) -> tuple[str, ...]:
        return self.data if self.data_dir is None else (self.data_dir,)
