"""The options that say which text is read, and how."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from charrnn.errors import CharRNNError
from charrnn.options.base import (
    BELOW_ONE,
    NOT_EMPTY,
    NOT_NEGATIVE,
    POSITIVE,
    Check,
    Options,
    Rules,
    Setting,
    check_record_lengths,
    declared,
    is_blank,
    one_of,
    option,
)
from charrnn.strings import Condition, check_pattern

FORMAT_NAMES = (
    *("text", "html", "fb2", "rtf", "srt", "vtt", "docx", "odt", "epub", "pdf"),
    *("csv", "tsv", "json", "jsonl", "xml", "xlsx", "ods", "parquet", "mbox", "whatsapp"),
)
_FORMAT_LIST = ", ".join(FORMAT_NAMES[1:])

_SOURCE = Rules(on_resume="free", inherited="same_text", shared=False)  # The text's hash is fixed.
_SHARED = Rules(on_resume="fixed", inherited="same_text", shared=True)
_PRIVATE = Rules(on_resume="fixed", inherited="same_text", shared=False)


def _is_encoding(name: str) -> bool:
    try:
        "a".encode("latin-1" if name == "bytes" else name)
    except (LookupError, ValueError):
        return False
    return True


_ENCODING = Check(_is_encoding, "an encoding such as utf-8, cp1252, utf-16 or bytes")
_CONDITION_PARTS = re.compile(r"\s*([^=]*[^=!\s])\s*(!=|==?)(.*)", re.DOTALL)
_CONDITION = Check(
    lambda text: bool(_CONDITION_PARTS.fullmatch(text)), "FIELD=VALUE or FIELD!=VALUE"
)


@dataclass(frozen=True)
class DataOptions(Options):
    # These are no flags. A model's own way of cutting text, or its field, may not suit other files.
    cut_is_optional: bool = dataclasses.field(default=False, kw_only=True)
    field_is_optional: bool = dataclasses.field(default=False, kw_only=True)

    # fmt: off
    data: tuple[str, ...] = option(
        (), "Files, folders, archives, globs or URLs to read.",
        NOT_EMPTY, group="Text", rules=_SOURCE, tags=["common", "path", "scoring"], sets="source")
    data_dir: str | None = option(
        None, "A folder that contains input.txt.",
        group="Text", rules=_SOURCE, tags=["path"], sets="source")
    members: tuple[str, ...] = option(
        (), "Read only the files of an archive or a folder that match these globs.",
        NOT_EMPTY, group="Text", rules=_PRIVATE, tags=["scoring"])
    format: str | None = option(
        None,
        f"The format, if the extension doesn't tell: {_FORMAT_LIST}. `text` reads a file "
        "as plain text.",
        one_of(*FORMAT_NAMES),
        group="Text",
        rules=_SHARED,
        tags=["scoring"],
    )
    encoding: str = option(
        "utf-8", "The encoding of text that declares none, or `bytes` to model raw bytes.",
        _ENCODING, group="Text", rules=_PRIVATE, tags=["common", "scoring"])

    records: str | None = option(
        None,
        "Cut the text into records: `line` (for a list), `paragraph`, `passage` (a few "
        "sentences) or `file`. `none` reads even a table as continuous text.",
        one_of("line", "paragraph", "passage", "file", "none"),
        group="Records",
        rules=_SHARED,
        tags=["common", "scoring"],
        sets="cutting",
    )
    record_separator: str | None = option(
        None, "Cut the text into records at this string.",
        NOT_EMPTY, group="Records", rules=_PRIVATE, tags=["scoring"], sets="cutting")
    record_start: str | None = option(
        None, "Start a record at each match of this regular expression, such as `^X:`.",
        NOT_EMPTY, group="Records", rules=_PRIVATE, tags=["scoring"], sets="cutting")
    chat: bool = option(
        False, "Read a chat in order, as turns with speakers, so that the model can reply.",
        group="Records", rules=_SHARED, tags=["scoring"], sets="cutting")
    field: str | tuple[str, ...] | None = option(
        None, "The column, key or element that holds the text: a name, a path such as "
        "`data.*.text`, or a column number from 1.",
        NOT_EMPTY, group="Records", rules=_PRIVATE, tags=["common", "scoring"])
    where: tuple[str, ...] = option(
        (), "Keep only the rows in which FIELD=VALUE, or FIELD!=VALUE.",
        _CONDITION, group="Records", rules=_PRIVATE, tags=["scoring"])
    strip_html: bool = option(
        False, "The records hold HTML, so read the text that a browser would show.",
        group="Records", rules=_SHARED, tags=["scoring"])
    label_field: str | None = option(
        None, "The column or key that holds each record's label, or with --chat, its speaker.",
        NOT_EMPTY, group="Records", rules=_PRIVATE, tags=["scoring"], sets="labels")
    label_by: str | None = option(
        None, "Label each record with the name of its `file` or `folder`. Continuous text is cut "
        "into passages.",
        one_of("file", "folder"), group="Records", rules=_SHARED, tags=["scoring"], sets="labels")
    min_length: int | None = option(
        None, "Drop shorter records.", NOT_NEGATIVE, group="Records", rules=_SHARED)
    max_length: int | None = option(
        None, "Drop longer records.", POSITIVE, group="Records", rules=_SHARED)
    dedupe: bool = option(False, "Drop duplicate records.", group="Records", rules=_SHARED)

    lowercase: bool = option(
        False, "Convert the text to lower case.", group="Cleaning", rules=_SHARED)
    newlines_to_spaces: bool = option(
        False, "Replace each line break with a space.", group="Cleaning", rules=_SHARED)
    remove: tuple[str, ...] = option(
        (), "Delete the matches of these regular expressions in each line.",
        group="Cleaning", rules=_PRIVATE)
    unescape_html: bool = option(
        False, "Convert HTML entities such as `&amp;` to characters.",
        group="Cleaning", rules=_SHARED)
    verbatim: bool = option(
        False, "Keep carriage returns, byte-order marks and decomposed accents.",
        group="Cleaning", rules=_SHARED)
    skip: int = option(
        0, "Skip this many characters, or records, at the start.",
        NOT_NEGATIVE, group="Cleaning", rules=_SHARED, tags=["scoring"])
    max_chars: int | None = option(
        None, "Stop reading after this many characters.",
        POSITIVE, group="Cleaning", rules=_SHARED, tags=["scoring"])
    tokens: str = option(
        "char", "What a token is: a `char` or a `word`.",
        one_of("char", "word"), group="Cleaning", rules=_SHARED, tags=["after_reading"])
    max_vocab: int | None = option(
        None, "The largest vocabulary size; for words it is 10,000 by default. Rarer tokens are "
        "never sampled.",
        Check(lambda size: size >= 3, "3 or more"), group="Cleaning", rules=_SHARED)

    val_data: tuple[str, ...] = option(
        (), "Files to validate on, which are read like --data.",
        NOT_EMPTY, group="Splits", rules=_SOURCE, tags=["path"], sets="validation")
    test_data: tuple[str, ...] = option(
        (), "Files to score once at the end, which are read like --data.",
        NOT_EMPTY, group="Splits", rules=_SOURCE, tags=["path"], sets="test")
    val_frac: float | None = option(
        None, "The fraction held out for validation: about 5% by default, up to 100,000 "
        "characters. 0 turns validation off.",
        BELOW_ONE, group="Splits", rules=_SHARED, tags=["auto", "after_reading"], sets="validation")
    test_frac: float = option(
        0.0, "The fraction held out to be scored once at the end.",
        BELOW_ONE, group="Splits", rules=_SHARED, tags=["after_reading"], sets="test")
    val_spread: bool | None = option(
        None, "Validate on pages from all through continuous text, and not on its end. This is "
        "the default unless you give --val_frac or --test_frac.",
        group="Splits", rules=_SHARED, tags=["auto", "after_reading"])
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.fields) == 1:  # Stored runs and caches hold a single field as a string.
            object.__setattr__(self, "field", self.fields[0])
        self._check_alternatives()
        if self.format not in (None, "text", "docx", "odt", "epub", "pdf") and self.reads_raw:
            raise CharRNNError(
                f"--records none and --encoding bytes read files unchanged, so --format "
                f"{self.format} can't apply. Remove one of them."
            )
        if self.chat and self.newlines_to_spaces:
            raise CharRNNError("--chat puts each turn on a line. Remove --newlines_to_spaces.")
        if self.tokens == "word" and self.encoding == "bytes":
            raise CharRNNError(
                "--tokens word needs text, not --encoding bytes. Remove one of them."
            )
        if (self.val_frac or 0) + self.test_frac >= 1:
            raise CharRNNError("--val_frac and --test_frac leave nothing to train on. Lower them.")
        check_record_lengths(self.min_length, self.max_length)
        for pattern in self.remove:
            check_pattern(pattern, "--remove")
        check_pattern(self.record_start or "", "--record_start")

    def _check_alternatives(self) -> None:
        flags_by_purpose: dict[str, str] = {}
        for declaration in declared(type(self)):
            if declaration.sets and getattr(self, declaration.name) not in (None, (), 0):
                first = flags_by_purpose.setdefault(declaration.sets, declaration.flag)
                if first != declaration.flag:
                    raise CharRNNError(f"Give {first} or {declaration.flag}, not both.")

    @classmethod
    def of(cls, values: Mapping[str, object]) -> Self:
        is_empty_list = values.get("data") is not None and is_blank(values["data"])
        if is_empty_list and values.get("data_dir") is None:
            raise CharRNNError(
                "data is an empty list, so there is no text. Name at least one file."
            )
        return super().of(values)

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of the training text. It is empty if the user has named none."""
        return self.data if self.data_dir is None else (self.data_dir,)

    @property
    def fields(self) -> tuple[str, ...]:
        return (self.field,) if isinstance(self.field, str) else self.field or ()

    @property
    def all_sources(self) -> tuple[str, ...]:
        return *self.sources, *self.val_data, *self.test_data

    @property
    def conditions(self) -> tuple[Condition, ...]:
        matches = filter(None, map(_CONDITION_PARTS.fullmatch, self.where))
        return tuple(Condition(*match.groups()) for match in matches)

    @property
    def reading(self) -> dict[str, Setting]:
        """The options that change the text. Defaults are omitted, so a new option changes none."""
        others = {*self.names("path"), *self.names("after_reading")}
        values = self.pick(name for name in DataOptions.names() if name not in others)
        values["max_vocab"] = self.max_char_vocab
        return {name: v for name, v in values.items() if v != getattr(DataOptions, name)}

    @property
    def max_char_vocab(self) -> int | None:
        """A corpus always holds characters. A limit on words is applied later, in words.py."""
        return None if self.tokens == "word" else self.max_vocab

    @property
    def reads_raw(self) -> bool:
        return self.format == "text" or self.records == "none" or self.encoding == "bytes"

    @property
    def has_cut(self) -> bool:
        """Whether any option says how to cut the text."""
        return any(self.pick(CUT_FLAGS).values())

    @property
    def spreads_validation(self) -> bool:
        if self.val_spread is None:
            return self.val_frac is None and not self.test_frac
        return self.val_spread

    @property
    def has_labels(self) -> bool:
        return bool(self.label_field or self.label_by) and not self.chat

    def held_out(self) -> list[Self | None]:
        """The options for reading --val_data and --test_data, which are read whole."""
        whole = self.replace(data_dir=None, val_data=(), test_data=(), skip=0, max_chars=None)
        files = self.val_data, self.test_data
        return [whole.replace(data=names) if names else None for names in files]


CUT_FLAGS = frozenset(option.name for option in declared(DataOptions) if option.sets == "cutting")
