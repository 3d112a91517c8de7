"""Sources in, cleaned text out: the path that training and scoring share."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from charrnn.arrays import Ints
from charrnn.corpus.cleaning import Cleaning
from charrnn.corpus.labels import Labels
from charrnn.corpus.tokenizer import END, record_hash
from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.sources import formats
from charrnn.sources.archives import open_sources
from charrnn.sources.choosing import Chosen, choose
from charrnn.sources.confined import Confined
from charrnn.sources.progress import Progress, quietly
from charrnn.sources.records import Record, SeenHashes, cut_text
from charrnn.sources.source import Source

_CHUNK_CHARS = 1 << 19


class Reader:
    """Reads once, within `with`. Afterwards `notes` says what was left out, and `hashes` what was
    kept."""

    def __init__(
        self,
        files: list[Path],
        options: DataOptions,
        progress: Progress = quietly,
        *,
        trims_records: bool = True,
        select: Callable[[list[Source]], list[Source]] = list,
    ) -> None:
        self.options, self.cleaning = options, Cleaning.of(options)
        self._clean_record = self.cleaning.apply_to_record if trims_records else self.cleaning.apply
        self.hashes: list[Ints] = []
        self.labels, self.longest_record = Labels(), 0
        self._notes: list[str] = []
        self._left_out: Counter[str] = Counter()
        self._confined = Confined()
        with ExitStack() as stack:
            sources = select(open_sources(files, options, stack, progress))
            self._chosen = choose(sources, options, self._notes.append)
            self._stack = stack.pop_all()
        self.names = [each.source.name for each in self._chosen]
        self._kinds = {each.gives for each in self._chosen}
        self.has_records = options.cuts_text or bool(self._kinds - {"text"})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._confined.close()  # first, since it may have an unpacked file open
        self._stack.close()

    @property
    def notes(self) -> list[str]:
        """What holds for many files is said once."""
        names: dict[str, list[str]] = {}
        for source, _ in self._chosen:
            for note in source.notes:
                names.setdefault(note, []).append(source.name)
        return [
            f"{first}{f' and {len(more):,} more' * bool(more)}: {note}"
            for note, (first, *more) in names.items()
        ] + self._notes

    def chunks(self, record_end: str = END) -> Iterator[str]:
        """The corpus's text, with `record_end` after each record."""
        if self.has_records:
            batches = filter(None, self._record_batches())
            return (record_end.join(map(self._marked, each)) + record_end for each in batches)
        for name in ("label_by", "min_length", "max_length", "dedupe"):
            if getattr(self.options, name) and self._chosen:
                raise CharRNNError(
                    f"--{name} is for records, but {self._chosen[0].source.name} is running text. "
                    "Leave it out, or cut the text with --records line, paragraph or file."
                )
        return _slice_text(self._running_text(), self.options.skip, self.options.max_chars)

    def records(self) -> Iterator[Record]:
        return itertools.chain.from_iterable(self._record_batches())

    def _marked(self, record: Record) -> str:
        return self.labels.mark_of(record.label) + record.text if record.label else record.text

    def _read(self, each: Chosen) -> Iterable[Any]:
        source, name = each
        if not formats.FORMATS[name].confined:
            return formats.read(source, name, self.options)
        content = self._confined.read(source, name, self.options)
        if each.gives != "text" or len(self._chosen) == 1 or self.options.data_version >= 3:
            return content
        try:
            return list(content)
        except (
            CharRNNError
        ) as error:  # Earlier releases skipped a document that they couldn't read.
            self._notes.append(f"Passed over: {error}")
            return []

    def _running_text(self) -> Iterator[str]:
        line_break, last = self.cleaning.apply("\n"), ""
        for each in self._chosen:
            # One file's last word must not run into the next one's first.
            gap = "" if self.cleaning.raw_bytes or last in ("", line_break) else line_break
            for text in filter(None, self.cleaning.apply_to_chunks(self._read(each))):
                yield gap + text
                gap, last = "", text[-1]

    def _raw_records(self) -> Iterator[Record]:
        options, most_in_a_text = self.options, None
        for each in self._chosen:
            records = self._records_of(each)
            if options.label_by:
                label = each.source.stem if options.label_by == "file" else each.source.folder
                records = (record._replace(label=label) for record in records)
            start = list(itertools.islice(records, 2))
            if each.gives == "text":
                most_in_a_text = max(most_in_a_text or 0, len(start))
            yield from itertools.chain(start, records)
        if options.record_separator and most_in_a_text in (0, 1):
            self._notes.append(
                f"{options.record_separator!r} parts no two records. It is taken literally."
            )

    def _records_of(self, each: Chosen) -> Iterator[Record]:
        options, name = self.options, each.source.name
        if each.gives == "text":
            if options.label_field:
                message = f"--label_field is for tables, and {name} is none. See --label_by."
                raise CharRNNError(message)
            return cut_text(self._read(each), name, options.records, options.record_separator)
        joins = options.cut_flag and options.records == "file" and "text" not in self._kinds
        rows = iter(self._read(each))
        return _as_one(rows, name) if joins and not options.reads_as_v1 else rows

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
            self._notes.append("The data is just one record. Is that how you meant to cut it?")
        if reasons := [f"{count:,} {why}" for why, count in self._left_out.items() if count]:
            self._notes.append(f"Rows left out: {', '.join(reasons)}.")


def _as_one(rows: Iterator[Record], name: str) -> Iterator[Record]:
    if first := next(rows, None):
        lines = (f"{row.text}\n" for row in itertools.chain([first], rows))
        yield from (
            each._replace(label=first.label) for each in cut_text(lines, name, "file", None)
        )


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
