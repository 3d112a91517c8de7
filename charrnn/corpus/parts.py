"""A corpus whose validation or test part comes in files of its own."""

import re
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

from charrnn.arrays import Ints
from charrnn.corpus.hdf5 import is_hdf5
from charrnn.corpus.reading import Reader
from charrnn.errors import CharRNNError, describe
from charrnn.options import DataOptions
from charrnn.sources.files import find_files
from charrnn.sources.progress import Progress
from charrnn.sources.source import is_tar, is_zip

_FLAGS = "--data", "--val_data", "--test_data"
_PART_NAMES = "train|training", "val|valid|validation|dev", "test|testing"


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


class PartsReader:
    """One `Reader` after another, with the same face. Afterwards `sizes` has each part's tokens."""

    def __init__(self, parts: list[Part], progress: Progress) -> None:
        self._parts, self._progress = parts, progress
        self._readers: list[Reader] = []
        self.sizes: list[int] = []
        self._readers.append(first := Reader(*parts[0], progress))
        self.has_records, self.cleaning, self.labels = (
            first.has_records,
            first.cleaning,
            first.labels,
        )

    def chunks(self) -> Generator[str, None, None]:
        for flag, part in zip(_FLAGS, self._parts, strict=True):
            self.sizes.append(0)
            if not part.files:
                continue
            if flag != "--data":
                self._readers.append(Reader(*part, self._progress))
            with self._readers[-1] as reader:
                if reader.has_records != self.has_records:
                    kind = "holds records" if reader.has_records else "is running text"
                    raise CharRNNError(f"{flag} {kind}, unlike --data. Give files of one kind.")
                reader.labels = self.labels
                for chunk in reader.chunks():
                    self.sizes[-1] += len(chunk)
                    yield chunk
            if flag != "--data" and self.sizes[-1] < 2:
                raise CharRNNError(f"There is no text to score in {flag} {part.files[0]}.")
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
        return [note for reader in self._readers for note in reader.notes] + self._about_names()

    def _about_names(self) -> list[str]:
        names = self._readers[0].names
        train, val, test = ([name for name in names if _is_named(name, p)] for p in _PART_NAMES)
        if not train or not val + test:
            return []
        flags = (
            f"{flag} {found[0]}"
            for flag, found in zip(_FLAGS, (train, val, test), strict=True)
            if found
        )
        return [
            f"{describe(val + test, 3)} will be trained on too. To hold that out, name the files "
            f"(unpacked) as in: {' '.join(flags)}"
        ]


def _is_named(name: str, part: str) -> bool:
    """As in ptb.valid.txt or test/1.txt."""
    folder, file = (["", *Path(name.lower()).parts])[-2:]
    return bool(re.fullmatch(part, folder) or re.search(rf"(^|[\W_])({part})([\W\d]|$)", file))
