"""Sources in, cleaned text out: the path that training and scoring share."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from charrnn.arrays import Ints
from charrnn.corpus.cleaning import Cleaning
from charrnn.corpus.labels import Labels
from charrnn.corpus.tokenizer import END, record_hash
from charrnn.errors import CharRNNError, describe
from charrnn.options import DataOptions
from charrnn.sources import csv_tables, json_tables
from charrnn.sources.decoding import BinaryFileError, decode
from charrnn.sources.files import Source, open_sources
from charrnn.sources.progress import Progress, quietly
from charrnn.sources.records import Record, SeenHashes, cut_text

_TABLES = {".csv": "csv", ".tsv": "tsv", ".jsonl": "lines", ".ndjson": "lines", ".json": "array"}
_TWEET_EXPORT = re.compile(r"tweets?(-part\d+)?\.js")
_CHUNK_CHARS = 1 << 19


class Reader:
    """Reads once. Afterwards `notes` says what was left out, and `hashes` what was kept."""

    def __init__(
        self,
        files: list[Path],
        options: DataOptions,
        progress: Progress = quietly,
        *,
        trims_records: bool = True,
    ) -> None:
        self.options, self.cleaning = options, Cleaning.of(options)
        self._clean_record = self.cleaning.apply_to_record if trims_records else self.cleaning.apply
        self.notes: list[str] = []
        self.hashes: list[Ints] = []
        self.labels, self.longest_record = Labels(), 0
        self._left_out: Counter[str] = Counter()
        self._cuts_plain_text = options.records not in (None, "none") or options.record_separator
        texts = self._decoded(files, progress)
        self._first = next(texts, None)
        self._texts = itertools.chain([self._first] if self._first else [], texts)
        self.has_records = bool(self._first and self._gives_records(self._first[0]))

    def chunks(self, record_end: str = END) -> Iterator[str]:
        """The corpus's text, with `record_end` after each record."""
        if self.has_records:
            batches = filter(None, self._record_batches())
            return (record_end.join(map(self._marked, each)) + record_end for each in batches)
        for name in ("field", "label_field", "label_by", "min_length", "max_length", "dedupe"):
            if getattr(self.options, name) and self._first:
                raise CharRNNError(
                    f"--{name} is for {'tables' if 'field' in name else 'records'}, but "
                    f"{self._first[0].name} is running text. Leave it out, or cut the text with "
                    "--records line, paragraph or file."
                )
        return _slice_text(self._running_text(), self.options.skip, self.options.max_chars)

    def records(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(self._record_batches())

    def _marked(self, record: Record) -> str:
        return self.labels.mark_of(record.label) + record.text if record.label else record.text

    def _decoded(
        self, files: list[Path], progress: Progress
    ) -> Iterator[tuple[Source, Iterator[str]]]:
        binary, readable = {}, False
        for source in open_sources(files, progress):
            source.known_text = self.options.data_dir is not None
            chunks = decode(source, self.options.encoding, self.options.verbatim)
            try:
                first = next(chunks, "")
            except BinaryFileError as error:
                binary[source.name] = error
                continue
            readable = True
            yield source, itertools.chain([first], chunks)
        if binary and not readable:
            raise next(iter(binary.values()))
        if binary:
            self.notes.append(f"Passed over as binary, not text: {describe(list(binary))}")

    def _table_kind(self, source: Source) -> str | None:
        if self.options.records == "none" or self.cleaning.raw_bytes:
            return None
        name = source.plain_name
        return "array" if _TWEET_EXPORT.fullmatch(name.name) else _TABLES.get(name.suffix)

    def _gives_records(self, source: Source) -> bool:
        return bool(self._cuts_plain_text or self._table_kind(source))

    def _of_one_kind(self) -> Iterator[tuple[Source, Iterator[str]]]:
        for source, chunks in self._texts:
            if self._first and self._gives_records(source) != self.has_records:
                table, text = self._first[0], source
                table, text = (table, text) if self.has_records else (text, table)
                raise CharRNNError(
                    f"{table.name} holds records, but {text.name} is running text. Cut plain text "
                    "with --records line, paragraph or file, or read all as text: --records none."
                )
            yield source, chunks

    def _running_text(self) -> Iterator[str]:
        line_break, last = self.cleaning.apply("\n"), ""
        for _, chunks in self._of_one_kind():
            # One file's last word must not run into the next one's first.
            gap = "" if self.cleaning.raw_bytes or last in ("", line_break) else line_break
            for text in filter(None, self.cleaning.apply_to_chunks(chunks)):
                yield gap + text
                gap, last = "", text[-1]

    def _raw_records(self) -> Iterator[Record]:
        options, most_in_a_text = self.options, None
        for source, chunks in self._of_one_kind():
            records = self._records_of(source, chunks)
            if options.label_by:
                label = source.stem if options.label_by == "file" else source.folder
                records = (record._replace(label=label) for record in records)
            start = list(itertools.islice(records, 2))
            if not self._table_kind(source):
                most_in_a_text = max(most_in_a_text or 0, len(start))
            yield from itertools.chain(start, records)
        if options.record_separator and most_in_a_text in (0, 1):
            self.notes.append(
                f"{options.record_separator!r} parts no two records. It is taken literally."
            )

    def _records_of(self, source: Source, chunks: Iterator[str]) -> Iterator[Record]:
        options, kind, name = self.options, self._table_kind(source), source.name
        fields = options.field, options.label_field
        if kind in ("csv", "tsv"):
            return csv_tables.read_column(chunks, name, *fields, kind == "tsv", self.notes.append)
        if kind:
            rows = json_tables.json_lines if kind == "lines" else json_tables.json_array
            return json_tables.read_field(rows(chunks, name), name, *fields)
        if options.label_field:
            raise CharRNNError(f"--label_field is for tables, and {name} is none. See --label_by.")
        return cut_text(chunks, name, options.records, options.record_separator)

    def _fitting_records(self) -> Iterator[Record]:
        shortest, longest = self.options.min_length or 0, self.options.max_length
        for raw, line, label in self._raw_records():
            if not (text := self._clean_record(raw)):
                self._left_out["with no text"] += 1
            elif label is not None and not label.strip():
                self._left_out["with no label"] += 1
            elif len(text) < shortest:
                self._left_out["below --min_length"] += 1
            elif longest and len(text) > longest:
                self._left_out["above --max_length"] += 1
            else:
                yield Record(text, line, label)

    def _record_batches(self) -> Iterator[list[Record]]:
        seen, room = SeenHashes(), self.options.max_chars or np.inf
        for batch in _in_batches(
            itertools.islice(self._fitting_records(), self.options.skip, None)
        ):
            if self.options.dedupe:  # under another label, a text is no repeat
                new = seen.add(_hashes(map(self._marked, batch)))
                self._left_out["repeated"] += len(batch) - len(new)
                batch = [batch[index] for index in new]
            texts = [record.text for record in batch]
            lengths = np.fromiter(map(len, texts), np.int64, len(texts))
            fitting = int(lengths.cumsum().searchsorted(room, side="right"))
            self.hashes.append(_hashes(texts[:fitting]))
            self.longest_record = int(lengths[:fitting].max(initial=self.longest_record))
            yield batch[:fitting]
            if fitting < len(batch):
                break
            room -= int(lengths.sum())
        if sum(map(len, self.hashes)) == 1:
            self.notes.append("The data is just one record. Is that how you meant to cut it?")
        if reasons := [f"{count:,} {why}" for why, count in self._left_out.items() if count]:
            self.notes.append(f"Rows left out: {', '.join(reasons)}.")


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


def _slice_text(chunks: Iterable[str], skip: int, most: int | None) -> Iterator[str]:
    start = -skip  # of the chunk, in the text that is kept
    for chunk in chunks:
        yield chunk[max(-start, 0) : None if most is None else most - start]
        start += len(chunk)
        if most is not None and start >= most:
            return
