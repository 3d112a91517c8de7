"""Reading a corpus whose validation or test text comes in separate files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from charrnn.data.cleaning import Cleaning
from charrnn.data.hdf5 import is_hdf5
from charrnn.data.reader import BaseReader, Reader, find_files
from charrnn.data.splits import TEST, TRAIN, VAL
from charrnn.errors import CharRNNError, describe
from charrnn.events import Callback
from charrnn.options import DataOptions
from charrnn.readers import Name, is_archive

_FLAGS = {TRAIN: "--data", VAL: "--val_data", TEST: "--test_data"}
_PART_BY_WORD = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
# Only the names of data files count. In a folder of code, train.py and test.py are not a split.
_DATA_SUFFIXES = {"", ".txt", ".tokens", ".raw"}


class Part(NamedTuple):
    files: list[Path]  # The list is empty if the part will be taken from the training text.
    options: DataOptions


def find_parts(files: list[Path], options: DataOptions, on_event: Callback) -> list[Part]:
    """Return the training, validation and test files. Held-out files are removed from `files`."""
    val, test = (
        _held_out_part(part_options, on_event) if part_options else Part([], options)
        for part_options in options.held_out()
    )
    held_out = {path.resolve() for path in val.files + test.files}
    if held_out:
        files = [path for path in files if path.resolve() not in held_out]
        if not files:
            raise CharRNNError("--data names only files that are held out. Add files to train on.")
        if any(map(is_hdf5, files + val.files + test.files)):
            raise CharRNNError(
                "An HDF5 file has its own splits. Remove --val_data and --test_data."
            )
    return [Part(files, options), val, test]


def _held_out_part(options: DataOptions, on_event: Callback) -> Part:
    if not any(is_archive(name) or Path(name).is_dir() for name in options.data):
        options = options.replace(members=())
    return Part(find_files(options, on_event), options)


def undecided_parts(options: DataOptions) -> list[int]:
    """Return the held-out parts that no flag defines, so that file names may define them."""
    parts = []
    if not options.val_data and options.val_frac is None:
        parts.append(VAL)
    if not options.test_data and not options.test_frac:
        parts.append(TEST)
    return parts


def _parts_by_name(sources: Sequence[Name], options: DataOptions) -> list[int]:
    """Return the part of each source.

    A source is held out if its path differs from a training path only in the word for the part.
    Examples are ptb.valid.txt beside ptb.train.txt, and test/ beside train/.
    """
    matches = [_find_part_words(source) for source in sources]
    train_contexts = {context for found in matches for context, part in found if part == TRAIN}
    undecided = undecided_parts(options)
    parts = []
    for found in matches:
        candidates = [part for context, part in found if context in train_contexts]
        parts.append(next((part for part in candidates if part in undecided), TRAIN))
    return parts


def _find_part_words(source: Name) -> list[tuple[tuple[str, str], int]]:
    """For each word in the path that names a part, return the text around it and the part."""
    if not (source.has_format or source.plain.suffix in _DATA_SUFFIXES):
        return []
    path = source.plain.as_posix()
    found = []
    for word in re.finditer("[a-z]+", path):
        if word[0] in _PART_BY_WORD:
            # The path inside a folder and the shard number of a file may differ between parts.
            after = re.sub(r"-\d+-of-[^.]+|(?<=/).*", "", path[word.end() :])
            found.append(((path[: word.start()], after), _PART_BY_WORD[word[0]]))
    return found


class PartsReader(BaseReader):
    """Reads the training, validation and test text, one after another."""

    def __init__(self, parts: list[Part], on_event: Callback) -> None:
        super().__init__(Cleaning.of(parts[TRAIN].options))
        self._parts, self._on_event = parts, on_event
        self._part_by_name: dict[str, int] = {}  # the sources that are held out by their names
        self._readers: list[Reader] = []
        train = self._open(TRAIN)
        self.has_records = train.has_records
        if self._has_files(VAL) or self._has_files(TEST):
            self.given_parts = [0, 0, 0]
        else:
            self.plain_file = train.plain_file

    def _has_files(self, part: int) -> bool:
        return bool(self._parts[part].files) or part in self._part_by_name.values()

    def _open(self, part: int) -> Reader:
        train_files, train_options = self._parts[TRAIN]

        def select(sources: list[Name]) -> list[bool]:
            pairs = list(zip(sources, _parts_by_name(sources, train_options), strict=True))
            self._part_by_name = {source.full: found for source, found in pairs if found != TRAIN}
            return [found == part for _, found in pairs]

        if part == TRAIN:
            reader = Reader(train_files, train_options, self._on_event, select=select)
        elif self._parts[part].files:
            reader = Reader(*self._parts[part], self._on_event)
        else:
            options = train_options.replace(skip=0, max_chars=None)
            reader = Reader(train_files, options, self._on_event, select=select)
        reader.labels = self.labels
        self._readers.append(self._stack.enter_context(reader))
        return reader

    def chunks(self) -> Iterator[str]:
        for part in filter(self._has_files, (TRAIN, VAL, TEST)):
            size, flag = 0, _FLAGS[part]
            with self._readers[0] if part == TRAIN else self._open(part) as reader:
                if reader.has_records != self.has_records:
                    kind = "holds records" if reader.has_records else "is continuous text"
                    raise CharRNNError(f"{flag} {kind}, unlike --data. Use files of one kind.")
                for chunk in reader.chunks():
                    size += len(chunk)
                    yield chunk
            if part == TRAIN and size == 0:
                return
            if part != TRAIN and size < 2:
                names = describe(reader.names, 3)
                raise CharRNNError(f"There is no text to score in {names}. Check {flag}.")
            self.hashes += reader.hashes
            self.longest_record = max(self.longest_record, reader.longest_record)
            if self.given_parts:
                self.given_parts[part] = size

    @property
    def notes(self) -> list[str]:
        notes = [note for reader in self._readers for note in reader.notes]
        if self._part_by_name:
            names = describe(list(self._part_by_name), 3)
            notes.append(f"These files are held out because of their names: {names}.")
        return notes
