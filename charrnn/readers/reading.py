"""Opening the input files, and reading each one as text or as records."""

import codecs
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from charrnn.errors import CharRNNError
from charrnn.events import Callback, ignore
from charrnn.readers import formats
from charrnn.readers.archives import open_sources
from charrnn.readers.decoding import DecodingError, check_same_encoding
from charrnn.readers.detection import Detected, detect_formats
from charrnn.readers.html import strip_html
from charrnn.readers.records import Record, cut_text, in_batches
from charrnn.readers.sandbox import Sandbox
from charrnn.readers.spec import Spec
from charrnn.readers.where import RowFilter
from charrnn.strings import label_key

_CONTACT = re.compile(r"\W*(\d\W*){7,}|\S+@\S+\.\S+")  # a phone number or an e-mail address


class Name(NamedTuple):
    """The name of a file, or of a member of an archive."""

    full: str
    plain: PurePath  # in lower case, without the extension of a compression
    has_format: bool  # Its extension is that of one of the formats.


class Document(NamedTuple):
    """One input file. It has `records` if `Inputs.has_records`, and otherwise `chunks` of text."""

    stem: str  # its name, without the folder and the extensions
    folder: str
    chunks: Iterable[str] = ()
    records: Iterable[Record] = ()


class Inputs:
    """The opened files, with their formats."""

    def __init__(self, files: list[Detected], spec: Spec, notes: list[str]) -> None:
        self.names = [source.name for source, _ in files]
        self.has_tables = any(file.kind != "text" for file in files)
        self.has_records = spec.cuts_text or (self.has_tables and not spec.chat)
        self._files, self._spec, self._notes = files, spec, notes
        self._row_filter, self._sandbox = RowFilter(spec.where), Sandbox()

    @property
    def plain_file(self) -> Path | None:
        """The only file, if opening it as text gives what the readers give."""
        if len(self._files) != 1 or self.has_records:
            return None
        source, format_name = self._files[0]
        if format_name != "text" or source.compression or not isinstance(source.stored, Path):
            return None
        return source.stored if source.encoding in (None, self._spec.encoding) else None

    @property
    def excluded_rows(self) -> int:
        """The number of rows that --where has dropped so far."""
        return self._row_filter.dropped

    @property
    def notes(self) -> list[str]:
        """Messages about what has been skipped or assumed. One about many files is given once."""
        names_by_note: dict[str, list[str]] = {}
        for source, _ in self._files:
            for note in source.notes:
                names_by_note.setdefault(note, []).append(source.name)
        notes = []
        for note, (first, *others) in names_by_note.items():
            names = f"{first} and {len(others):,} more" if others else first
            notes.append(f"{names}: {note}")
        return notes + self._notes

    def finish(self) -> None:
        """Call this after reading. It checks that every condition of --where made sense."""
        self._notes += self._row_filter.check()

    def _check_encodings(self) -> None:
        texts = (
            file.source for file in self._files if not file.is_binary and file.format != "mbox"
        )
        check_same_encoding([text for text in texts if not text.encoding], self._spec.encoding)

    def _content(self, file: Detected) -> Iterator[Any]:
        """Yield chunks of text or `Record`s, depending on the kind of the format."""
        read_format = self._sandbox.read if formats.FORMATS[file.format].sandboxed else formats.read
        try:
            content = read_format(*file, self._spec)
            yield from self._row_filter.apply(content) if self._spec.where else content
        except DecodingError:
            self._check_encodings()
            raise

    def _records(self, file: Detected) -> Iterator[Record]:
        spec, name, records = self._spec, file.source.name, self._content(file)
        if file.kind == "text":
            if spec.label_field or spec.where:
                advice = "Use --label_by" if spec.label_field else "Choose files with --members"
                flag = "--label_field" if spec.label_field else "--where"
                raise CharRNNError(f"{flag} is for tables, and {name} is not a table. {advice}.")
            records = cut_text(records, name, spec)
        if spec.strip_html:
            return (record._replace(text=strip_html(record.text)) for record in records)
        return records


@contextmanager
def detect(
    files: list[Path],
    spec: Spec,
    on_event: Callback = ignore,
    select: Callable[[list[Name]], list[bool]] | None = None,
) -> Iterator[Inputs]:
    """Open the files and archives, and find the formats. `select` says which members to read."""
    with ExitStack() as stack:
        sources, notes = open_sources(files, spec, stack, on_event), list[str]()
        if select:
            known = formats.BY_EXTENSION
            names = [Name(s.name, s.plain_name, s.plain_name.suffix in known) for s in sources]
            sources = list(itertools.compress(sources, select(names)))
        inputs = Inputs(detect_formats(sources, spec, notes.append), spec, notes)
        stack.callback(inputs._sandbox.close)  # It closes first, as it may have a file open.
        if spec.encoding != "bytes" and codecs.lookup(spec.encoding).name != "utf-8":
            inputs._check_encodings()
        yield inputs


def read(inputs: Inputs) -> Iterator[Document]:
    """Yield the files in order. Each one's content is read only as it is iterated."""
    spec, files, is_split = inputs._spec, inputs._files, False
    has_text = any(file.kind == "text" for file in files)
    name_of = functools.lru_cache(1024)(functools.partial(_speaker_name, {}, inputs))
    for file in files:
        document = Document(file.source.stem, file.source.folder)
        if not inputs.has_records:
            is_text = file.kind == "text"
            chunks = inputs._content(file) if is_text else _as_turns(inputs._records(file), name_of)
            yield document._replace(chunks=chunks)
            continue
        records = inputs._records(file)
        if spec.cut_flag and spec.records == "file" and not has_text:
            records = _join_rows(records, file.source.name)
        first_two = list(itertools.islice(records, 2))
        is_split |= file.kind == "text" and len(first_two) == 2
        yield document._replace(records=itertools.chain(first_two, records))
    if spec.record_separator and has_text and not is_split:
        inputs._notes.append(
            f"The separator {spec.record_separator!r} was not found between any two records. "
            "It is matched literally."
        )


def _speaker_name(spellings: dict[str, str], inputs: Inputs, label: str) -> str:
    """As with labels, a name keeps its first spelling. A contact must not be learnt as a name."""
    name, key = " ".join(label.split()), label_key(label)
    if key not in spellings and _CONTACT.fullmatch(name) and not inputs._spec.verbatim:
        name = f"Person {sum(other.startswith('Person ') for other in spellings.values()) + 1}"
        if name == "Person 1":
            inputs._notes.append(
                "Speakers who are named by a phone number or an address are called Person 1, "
                "Person 2 and so on; --verbatim keeps their names."
            )
    return spellings.setdefault(key, name)


def _as_turns(messages: Iterator[Record], name_of: Callable[[str], str]) -> Iterator[str]:
    """Put each message on a line of its own, after the name of its speaker."""
    for batch in in_batches(messages):
        turns = ((name_of(label or ""), text.split()) for text, _, label, _ in batch)
        yield "".join(f"{name}: {' '.join(words)}\n" for name, words in turns if name and words)


def _join_rows(rows: Iterator[Record], name: str) -> Iterator[Record]:
    """Join all rows of a table into one record, which gets the label of the first row."""
    if first := next(rows, None):
        lines = (f"{row.text}\n" for row in itertools.chain([first], rows))
        for record in cut_text(lines, name, Spec()):
            yield record._replace(label=first.label)
