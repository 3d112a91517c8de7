"""Reading input files as cleaned text or records, both for training and for scoring."""

import codecs
import functools
import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from charrnn.arrays import Ints
from charrnn.data import formats
from charrnn.data.archives import MAX_LABELS, Source, is_legacy, open_sources
from charrnn.data.cleaning import STEPS, Cleaning
from charrnn.data.formats.decoding import DecodingError, check_same_encoding
from charrnn.data.formats.detect import Detected, detect_formats
from charrnn.data.formats.html import strip_html
from charrnn.data.formats.records import Record, SeenHashes, cut_text, split_records
from charrnn.data.formats.sandbox import Sandbox
from charrnn.data.formats.where import RowFilter
from charrnn.data.tokenizer import END, LABEL, label_key, record_hash, to_utf8
from charrnn.errors import CharRNNError, describe
from charrnn.events import Callback, ignore
from charrnn.options import DataOptions

_CHUNK_CHARS = 1 << 19
_LIST_SAMPLE_CHARS = 50_000


class Labels:
    """The labels that a reader has found. Each keeps the spelling of its first occurrence.

    In the text, a label is one marker character: a lone surrogate, like the other special tokens.
    """

    def __init__(self) -> None:
        self.token_by_marker: dict[str, str] = {}
        self._marker_by_spelling: dict[str, str] = {}

    def marker_of(self, name: str) -> str:
        markers = self._marker_by_spelling
        if name not in markers:
            key = label_key(name)
            if key not in markers:
                markers[key] = self._add(" ".join(name.split()))
            markers[name] = markers[key]
        return markers[name]

    def names_as_bytes(self) -> bytes:
        """The hash of a corpus includes these bytes, since its text has only the markers."""
        return to_utf8("".join(self.token_by_marker.values()))

    def _add(self, name: str) -> str:
        tokens = self.token_by_marker
        if len(tokens) == MAX_LABELS:
            examples = describe([token[1:40] for token in tokens.values()], 3)
            raise CharRNNError(
                f"There are more than {MAX_LABELS:,} labels, which is the limit: {examples}. "
                "Choose a label that many records share."
            )
        marker = chr(ord(LABEL) + 1 + len(tokens))
        tokens[marker] = LABEL + name.encode(errors="replace").decode()
        return marker


class BaseReader(ABC):
    """The interface of every reader. It reads its text once, inside a `with` block.

    The attributes are complete only after `chunks` has been read to its end.
    """

    def __init__(self, cleaning: Cleaning) -> None:
        self.cleaning = cleaning
        self.has_records = False
        self.labels = Labels()
        self.hashes: list[Ints] = []  # the hashes of the records, in batches
        self.longest_record = 0
        self.own_splits: list[int] | None = None  # See `Corpus` for this and the next attribute.
        self.given_parts: list[int] | None = None
        self.plain_file: Path | None = None  # It is set if opening this file gives the whole text.
        self._stack = ExitStack()

    @abstractmethod
    def chunks(self) -> Iterator[str]:
        """Yield the text in pieces, with END after each record."""

    @property
    def notes(self) -> list[str]:
        """Messages for the user about text that was skipped."""
        return []

    def hash_records(self, chunks: Iterable[str]) -> None:
        """Set `hashes` and `longest_record` from a text that has END after each record."""
        self.hashes, self.longest_record = [], 0

        def measure(record: str) -> int:
            self.longest_record = max(self.longest_record, len(record))
            return record_hash(record)

        records = split_records(chunks, END, "The corpus")
        self.hashes.append(np.fromiter(map(measure, records), np.uint64))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


class Reader(BaseReader):
    """Reads files of any supported format. `select` can restrict it to some of their sources."""

    def __init__(
        self,
        files: list[Path],
        options: DataOptions,
        on_event: Callback = ignore,
        *,
        trims_records: bool = True,
        select: Callable[[list[Source]], list[Source]] = list,
    ) -> None:
        super().__init__(Cleaning.of(options))
        self.options = options
        self._clean_record = self.cleaning.apply_to_record if trims_records else self.cleaning.apply
        self._notes: list[str] = []
        self._skipped: Counter[str] = Counter()  # the number of records, by the reason
        self._row_filter = RowFilter(options.conditions)
        self._sandbox = Sandbox()
        with ExitStack() as stack:
            sources = select(open_sources(files, options, stack, on_event))
            self._inputs = detect_formats(sources, options, self._notes.append)
            if options.encoding != "bytes" and codecs.lookup(options.encoding).name != "utf-8":
                self._check_encodings()
            # The sandbox is closed first, because it may have an unpacked file open.
            stack.callback(self._sandbox.close)
            self._stack = stack.pop_all()
        self.names = [source.name for source, _ in self._inputs]
        self._kinds = {file.kind for file in self._inputs}
        self.has_records = options.cuts_text or bool(self._kinds - {"text"} and not options.chat)
        self.plain_file = self._find_plain_file()

    def _find_plain_file(self) -> Path | None:
        editing_options = {*STEPS, "skip", "max_chars", "max_vocab"} - {"verbatim"}
        is_edited = any(getattr(self.options, name) for name in editing_options)
        if len(self._inputs) != 1 or self.has_records or is_edited:
            return None
        source, format_name = self._inputs[0]
        if format_name != "text" or source.compression or not isinstance(source.stored, Path):
            return None
        return source.stored if source.encoding in (None, self.options.encoding) else None

    def _check_encodings(self) -> None:
        files = (file for file in self._inputs if not file.is_binary and file.format != "mbox")
        if not is_legacy(self.options):
            check_same_encoding(
                [source for source, _ in files if not source.encoding], self.options.encoding
            )

    @property
    def notes(self) -> list[str]:
        names_by_note: dict[str, list[str]] = {}  # A note about many files is shown once.
        for source, _ in self._inputs:
            for note in source.notes:
                names_by_note.setdefault(note, []).append(source.name)
        notes = []
        for note, (first, *others) in names_by_note.items():
            names = f"{first} and {len(others):,} more" if others else first
            notes.append(f"{names}: {note}")
        return notes + self._notes

    def chunks(self, record_end: str = END) -> Iterator[str]:
        if self.has_records:
            batches = filter(None, self._record_batches())
            return (record_end.join(map(self._with_label, batch)) + record_end for batch in batches)
        for name in ("label_by", "min_length", "max_length", "dedupe", "strip_html"):
            applies_to_turns = name == "strip_html" and self._kinds != {"text"}
            if getattr(self.options, name) and self.names and not applies_to_turns:
                raise CharRNNError(
                    f"--{name} is for records, but {self.names[0]} is continuous text. "
                    f"Remove --{name}, or cut the text with --records line, paragraph or file."
                )
        return _slice_text(self._continuous_text(), self.options.skip, self.options.max_chars)

    def records(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(self._record_batches())

    def _with_label(self, record: Record) -> str:
        return self.labels.marker_of(record.label) + record.text if record.label else record.text

    def _read(self, file: Detected) -> Iterator[Any]:
        try:
            content = self._read_format(file)
            yield from self._row_filter.apply(content) if self.options.where else content
        except DecodingError:
            self._check_encodings()
            raise

    def _read_records(self, file: Detected) -> Iterator[Record]:
        records = self._read(file)
        if file.kind == "text":
            records = cut_text(records, file.source.name, self.options)
        if self.options.strip_html:
            return (record._replace(text=strip_html(record.text)) for record in records)
        return records

    def _note_skipped_rows(self) -> None:
        self._notes += self._row_filter.check()
        self._skipped["excluded by --where"] = self._row_filter.dropped
        reasons = [f"{count:,} {reason}" for reason, count in self._skipped.items() if count]
        if reasons:
            self._notes.append(f"Some rows were skipped: {', '.join(reasons)}.")

    def _read_format(self, file: Detected) -> Iterable[Any]:
        source, format_name = file
        if not formats.FORMATS[format_name].sandboxed:
            return formats.read(source, format_name, self.options)
        content = self._sandbox.read(source, format_name, self.options)
        if file.kind != "text" or len(self._inputs) == 1 or not is_legacy(self.options):
            return content
        # Earlier releases skipped an unreadable document, and their runs must get the same text.
        try:
            return list(content)
        except CharRNNError as error:
            self._notes.append(f"A document was skipped: {error}")
            return []

    def _continuous_text(self) -> Iterator[str]:
        line_break, last_char, start = self.cleaning.apply("\n"), "", ""
        for file in self._inputs:
            # The last word of one file must not be joined to the first word of the next.
            gap = "" if self.cleaning.raw_bytes or last_char in ("", line_break) else line_break
            chunks = (
                self._read(file) if file.kind == "text" else _as_turns(self._read_records(file))
            )
            for text in filter(None, self.cleaning.apply_to_chunks(chunks)):
                yield gap + text
                gap, last_char = "", text[-1]
                start += text[: _LIST_SAMPLE_CHARS - len(start)]
        if self._kinds == {"text"} and not self.options.reads_raw and _looks_like_list(start):
            self._notes.append(
                "The text looks like a list. If each line is an item of its own, add "
                "--records line. Samples are then whole items, and --novel makes them new."
            )
        self._note_skipped_rows()

    def _raw_records(self) -> Iterator[Record]:
        options, is_split = self.options, False
        for file in self._inputs:
            records = self._records_of(file)
            if options.label_by:
                label = file.source.stem if options.label_by == "file" else file.source.folder
                records = (record._replace(label=label) for record in records)
            first_two = list(itertools.islice(records, 2))
            if file.kind == "text" and len(first_two) == 2:
                is_split = True
            yield from itertools.chain(first_two, records)
        if options.record_separator and "text" in self._kinds and not is_split:
            self._notes.append(
                f"The separator {options.record_separator!r} was not found between any two "
                "records. It is matched literally."
            )

    def _records_of(self, file: Detected) -> Iterator[Record]:
        options, name = self.options, file.source.name
        if file.kind == "text" and (options.label_field or options.where):
            advice = "Use --label_by" if options.label_field else "Choose files with --members"
            flag = "--label_field" if options.label_field else "--where"
            raise CharRNNError(f"{flag} is for tables, and {name} is not a table. {advice}.")
        joins_rows = options.cut_flag and options.records == "file" and "text" not in self._kinds
        rows = self._read_records(file)
        return _join_rows(rows, name) if joins_rows and not options.reads_as_v1 else rows

    def _filtered_records(self) -> Iterator[Record]:
        min_length, max_length = self.options.min_length or 0, self.options.max_length
        for raw_text, line, label, _ in self._raw_records():
            text = self._clean_record(raw_text)
            if not text:
                self._skipped["with no text"] += 1
            elif label is not None and not label.strip():
                self._skipped["with no label"] += 1
            elif len(text) < min_length:
                self._skipped["below --min_length"] += 1
            elif max_length and len(text) > max_length:
                self._skipped["above --max_length"] += 1
            else:
                yield Record(text, line, label)

    def _record_batches(self) -> Iterator[list[Record]]:
        seen, chars_left = SeenHashes(), self.options.max_chars or np.inf
        records = itertools.islice(self._filtered_records(), self.options.skip, None)
        for batch in _in_batches(records):
            if self.options.dedupe:  # The same text with another label is not a duplicate.
                new = seen.add(_hashes(map(self._with_label, batch)))
                self._skipped["repeated"] += len(batch) - len(new)
                batch = [batch[index] for index in new]
            texts = [record.text for record in batch]
            lengths = np.fromiter(map(len, texts), np.int64, len(texts))
            num_kept = int(lengths.cumsum().searchsorted(chars_left, side="right"))
            self.hashes.append(_hashes(texts[:num_kept]))
            self.longest_record = int(lengths[:num_kept].max(initial=self.longest_record))
            yield batch[:num_kept]
            if num_kept < len(batch):
                break
            chars_left -= int(lengths.sum())
        if sum(map(len, self.hashes)) == 1:
            self._notes.append("The data is just one record. Check how it is cut into records.")
        self._note_skipped_rows()


def _looks_like_list(text: str) -> bool:
    """Unlike verse or code, a list has few words on a line, and hardly any punctuation or gaps."""
    lines = text.strip().split("\n")
    items = sum(0 < len(line) <= 40 and line[0].isalnum() and line[-1].isalnum() for line in lines)
    return len(lines) >= 100 and items > 0.9 * len(lines) and text.count(" ") < 3 * len(lines)


def _as_turns(messages: Iterable[Record]) -> Iterator[str]:
    """Put each message on a line of its own, after the name of its speaker."""
    spellings: dict[str, str] = {}  # As with labels, a name keeps its first spelling.

    @functools.lru_cache(1024)
    def name_of(label: str) -> str:
        return spellings.setdefault(label_key(label), " ".join(label.split()))

    for batch in _in_batches(messages):
        turns = ((name_of(label or ""), text.split()) for text, _, label, _ in batch)
        yield "".join(f"{name}: {' '.join(words)}\n" for name, words in turns if name and words)


def _join_rows(rows: Iterator[Record], name: str) -> Iterator[Record]:
    """Join all rows of a table into one record, which gets the label of the first row."""
    if first := next(rows, None):
        lines = (f"{row.text}\n" for row in itertools.chain([first], rows))
        for record in cut_text(lines, name, DataOptions()):
            yield record._replace(label=first.label)


def _hashes(texts: Iterable[str]) -> Ints:
    return np.fromiter(map(record_hash, texts), np.uint64)


def _in_batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch, chars = [], 0
    for record in records:
        batch.append(record)
        chars += len(record.text)
        if chars >= _CHUNK_CHARS:
            yield batch
            batch, chars = [], 0
    yield batch


def _slice_text(chunks: Iterable[str], skip: int, max_chars: int | None) -> Iterator[str]:
    start = -skip  # the position of the chunk, counted from the first character that is kept
    for chunk in chunks:
        end = None if max_chars is None else max_chars - start
        yield chunk[max(-start, 0) : end]
        start += len(chunk)
        if max_chars is not None and start >= max_chars:
            return
