"""Turning what the readers give into one cleaned text, both for training and for scoring."""

import dataclasses
import itertools
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np

from charrnn import readers
from charrnn.arrays import Ints
from charrnn.data.cleaning import STEPS, Cleaning
from charrnn.data.corpus import MAX_LIST_ITEM_CHARS
from charrnn.data.tokenizer import END, LABEL, record_hash, to_utf8
from charrnn.errors import CharRNNError, describe
from charrnn.events import Callback, ignore
from charrnn.options import DataOptions
from charrnn.ownership import is_cache_file, is_run_file
from charrnn.readers import Record
from charrnn.strings import label_key

MAX_LABELS = 2000
_LIST_SAMPLE_CHARS = 50_000
_END_MARK, _MIN_END_MARKS = re.compile(r"<\|\w{1,30}\|>|<(?:eos|EOS|END)>"), 5


def spec_of(options: DataOptions) -> readers.Spec:
    same = options.pick(vars(options).keys() & {f.name for f in dataclasses.fields(readers.Spec)})
    others = {"names": options.data, "fields": options.fields, "where": options.conditions}
    return readers.Spec(**same | others, allows_nulls=options.data_dir is not None)  # type: ignore[arg-type]


def find_files(options: DataOptions, on_event: Callback = ignore) -> list[Path]:
    """List the files of --data, without those that a run or a cache wrote."""
    files = readers.find(spec_of(options), on_event)
    texts = [f for f in files if not (is_run_file(f.resolve()) or is_cache_file(f.resolve()))]
    if files and not texts:
        raise CharRNNError(
            f"There is no text in {describe(list(map(str, files)), 3)}: a run or its cache wrote "
            "that. Name your own text, or make a copy of such a file to read it."
        )
    return texts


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

        records = readers.split_records(chunks, END, "The corpus")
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
        select: Callable[[list[readers.Name]], list[bool]] | None = None,
    ) -> None:
        super().__init__(Cleaning.of(options))
        self.options = options
        self._clean_record = self.cleaning.apply_to_record if trims_records else self.cleaning.apply
        self._notes: list[str] = []
        self._skipped: Counter[str] = Counter()  # the number of records, by the reason
        opened = readers.detect(files, spec_of(options), on_event, select)
        self._inputs = inputs = self._stack.enter_context(opened)
        self.names, self.has_records = inputs.names, inputs.has_records
        editing_options = {*STEPS, "skip", "max_chars", "max_vocab"} - {"verbatim"}
        self.plain_file = None if any(options.pick(editing_options).values()) else inputs.plain_file

    @property
    def notes(self) -> list[str]:
        return self._inputs.notes + self._notes

    def chunks(self, record_end: str = END) -> Iterator[str]:
        if self.has_records:
            batches = filter(None, self._record_batches())
            return (record_end.join(map(self._with_label, batch)) + record_end for batch in batches)
        for name in ("label_by", "min_length", "max_length", "dedupe", "strip_html"):
            applies_to_turns = name == "strip_html" and self._inputs.has_tables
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

    def _note_skipped_rows(self) -> None:
        self._inputs.finish()
        self._skipped["excluded by --where"] = self._inputs.excluded_rows
        reasons = [f"{count:,} {reason}" for reason, count in self._skipped.items() if count]
        if reasons:
            self._notes.append(f"Some rows were skipped: {', '.join(reasons)}.")

    def _continuous_text(self) -> Iterator[str]:
        line_break, last_char, start = self.cleaning.apply("\n"), "", ""
        for document in readers.read(self._inputs):
            # The last word of one file must not be joined to the first word of the next.
            gap = "" if self.cleaning.raw_bytes or last_char in ("", line_break) else line_break
            for text in filter(None, self.cleaning.apply_to_chunks(document.chunks)):
                yield gap + text
                gap, last_char = "", text[-1]
                start += text[: _LIST_SAMPLE_CHARS - len(start)]
        may_hint = not (self._inputs.has_tables or self.options.reads_raw)
        marks = Counter(_END_MARK.findall(start)).most_common(1)
        if may_hint and marks and marks[0][1] >= _MIN_END_MARKS:
            self._notes.append(
                f"The text looks like a list that is divided by {marks[0][0]}. To get whole items "
                f'without that mark, add --record_separator "{marks[0][0]}".'
            )
        elif may_hint and _looks_like_list(start):
            self._notes.append(
                "The text looks like a list. If each line is an item of its own, add "
                "--records line. Samples are then whole items, and --novel makes them new."
            )
        self._note_skipped_rows()

    def _raw_records(self) -> Iterator[Record]:
        for document in readers.read(self._inputs):
            if self.options.label_by:
                label = document.stem if self.options.label_by == "file" else document.folder
                yield from (record._replace(label=label) for record in document.records)
            else:
                yield from document.records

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
        for batch in readers.in_batches(records):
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
    items = sum(
        0 < len(line) <= MAX_LIST_ITEM_CHARS and (line[0] + line[-1]).isalnum() for line in lines
    )
    return len(lines) >= 100 and items > 0.9 * len(lines) and text.count(" ") < 3 * len(lines)


def _hashes(texts: Iterable[str]) -> Ints:
    return np.fromiter(map(record_hash, texts), np.uint64)


def _slice_text(chunks: Iterable[str], skip: int, max_chars: int | None) -> Iterator[str]:
    start = -skip  # the position of the chunk, counted from the first character that is kept
    for chunk in chunks:
        end = None if max_chars is None else max_chars - start
        yield chunk[max(-start, 0) : end]
        start += len(chunk)
        if max_chars is not None and start >= max_chars:
            return


class SeenHashes:
    """A set of 64-bit hashes that needs only 8 bytes for each. It is stored as sorted arrays, which
    are merged as they grow."""

    def __init__(self) -> None:
        self._arrays: list[Ints] = []

    def add(self, hashes: Ints) -> Ints:
        """Add the hashes, and return the indices of those that were new."""
        new, indices = np.unique(hashes, return_index=True)
        for array in self._arrays:
            is_new = array.take(array.searchsorted(new), mode="clip") != new
            new, indices = new[is_new], indices[is_new]
        if len(new):
            while self._arrays and len(self._arrays[-1]) <= 2 * len(new):
                new = np.concatenate([self._arrays.pop(), new])
                new.sort(kind="stable")
            self._arrays.append(new)
        return np.sort(indices)
