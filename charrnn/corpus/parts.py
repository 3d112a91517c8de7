"""A corpus whose validation or test part comes in files of its own."""

import re
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import NamedTuple

from charrnn.arrays import Ints
from charrnn.corpus.hdf5 import is_hdf5
from charrnn.corpus.reading import Reader
from charrnn.errors import CharRNNError, describe
from charrnn.options import DataOptions
from charrnn.sources.files import find_files
from charrnn.sources.formats import BY_EXTENSION
from charrnn.sources.progress import Progress
from charrnn.sources.source import Source, is_tar, is_zip

_FLAGS = "--data", "--val_data", "--test_data"
_PART_NAMES = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}
# In a folder of code, train.py and test.py are no split.
_DATA_SUFFIXES = {"", ".txt", ".tokens", ".raw", *BY_EXTENSION}


class Part(NamedTuple):
    files: list[Path]  # none, if it is to be cut from the training text
    options: DataOptions


def find_parts(files: list[Path], options: DataOptions, progress: Progress) -> list[Part]:
    """Training, validation and test. A held-out file is never trained on, though --data has it."""
    val, test = (_held_out(each or options, bool(each), progress) for each in options.held_out())
    taken = {path.resolve() for path in val.files + test.files}
    if taken and not (files := [path for path in files if path.resolve() not in taken]):
        raise CharRNNError("--data names only files that are held out. Name others to train on.")
    if taken and any(map(is_hdf5, files + val.files + test.files)):
        raise CharRNNError("An HDF5 file has its own splits. Give it to --data alone.")
    return [Part(files, options), val, test]


def _held_out(options: DataOptions, is_given: bool, progress: Progress) -> Part:
    if not any(is_zip(name) or is_tar(name) or Path(name).is_dir() for name in options.data):
        options = options.replace(members=())
    return Part(find_files(options, progress) if is_given else [], options)


def parts_left_open(options: DataOptions) -> list[int]:
    """Of validation (1) and the test (2), those that no flag has decided."""
    is_decided = {
        1: options.val_data or options.val_frac is not None,
        2: options.test_data or options.test_frac,
    }
    return [part for part in (1, 2) if not is_decided[part]] if options.data_version > 2 else []


def parts_by_name(sources: Sequence[Source], options: DataOptions) -> list[int]:
    """Each source's part. It is held out if its name differs from a training file's or folder's
    only in the word for the part, as in ptb.valid.txt beside ptb.train.txt, or test/ beside train/.
    """
    marks = list(map(_marks_of, sources))
    trained = {rest for found in marks for rest, part in found if part == 0}
    wanted = parts_left_open(options)
    return [
        next((part for rest, part in found if rest in trained and part in wanted), 0)
        for found in marks
    ]


def _marks_of(source: Source) -> list[tuple[tuple[str, str], int]]:
    """For each word in the name that stands for a part: the text around it, and that part."""
    if source.plain_name.suffix not in _DATA_SUFFIXES:
        return []
    path = source.plain_name.as_posix()
    marks = []
    for word in re.finditer("[a-z]+", path):
        if word[0] in _PART_NAMES:
            # The rest of a folder's path, and the numbers of a file's shards, may differ.
            after = re.sub(r"-\d+-of-[^.]+|(?<=/).*", "", path[word.end() :])
            marks.append(((path[: word.start()], after), _PART_NAMES[word[0]]))
    return marks


class PartsReader:
    """One `Reader` after another, with the same face. Afterwards `sizes` has each part's tokens."""

    def __init__(self, parts: list[Part], progress: Progress) -> None:
        self._parts, self._progress = parts, progress
        self.sizes: list[int] = []
        self._held_out: list[str] = []  # the files that their names hold out
        self._named_parts: set[int] = set()
        self._readers = [first := self._reader_of(0)]
        self.has_records, self.cleaning = first.has_records, first.cleaning
        self.labels = first.labels

    def _reader_of(self, part: int) -> Reader:
        files, options = self._parts[part]
        if part and files:
            return Reader(files, options, self._progress)
        files, options = self._parts[0]

        def select(sources: list[Source]) -> list[Source]:
            pairs = list(zip(sources, parts_by_name(sources, self._parts[0].options), strict=True))
            self._named_parts = {found for _, found in pairs}
            self._held_out = [source.name for source, found in pairs if found]
            return [source for source, found in pairs if found == part]

        whole = options.replace(skip=0, max_chars=None)
        return Reader(files, whole if part else options, self._progress, select=select)

    def chunks(self) -> Generator[str, None, None]:
        for part, flag in enumerate(_FLAGS):
            self.sizes.append(0)
            if part and not (self._parts[part].files or part in self._named_parts):
                continue
            if part:
                self._readers.append(self._reader_of(part))
            with self._readers[-1] as reader:
                if reader.has_records != self.has_records:
                    kind = "holds records" if reader.has_records else "is running text"
                    raise CharRNNError(f"{flag} {kind}, unlike --data. Give files of one kind.")
                reader.labels = self.labels
                for chunk in reader.chunks():
                    self.sizes[-1] += len(chunk)
                    yield chunk
            if part and self.sizes[-1] < 2:
                names = describe(reader.names, 3)
                raise CharRNNError(f"There is no text to score in {names}. See {flag}.")
            if not self.sizes[0]:
                return

    @property
    def hashes(self) -> list[Ints]:
        return [each for reader in self._readers for each in reader.hashes]

    @property
    def longest_record(self) -> int:
        return max(reader.longest_record for reader in self._readers)

    @property
    def notes(self) -> list[str]:
        notes = [note for reader in self._readers for note in reader.notes]
        if self._held_out:
            notes.append(f"Held out, as their names say: {describe(self._held_out, 3)}.")
        return notes
