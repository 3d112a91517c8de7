"""torch-rnn's form of a corpus: datasets `train`, `val` and `test` of ids from 1, and a JSON file
of the same name that holds the tokens."""

import dataclasses
import json
import re
from collections.abc import Callable, Generator, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self

import msgspec
import numpy as np

from charrnn.arrays import Ints
from charrnn.corpus.cleaning import Cleaning
from charrnn.corpus.corpus import Corpus, Splits
from charrnn.corpus.tokenizer import END, Tokenizer, record_hash
from charrnn.errors import CharRNNError
from charrnn.files import check_write, replacing
from charrnn.options import DataOptions
from charrnn.options.data import AFTER_READING
from charrnn.sources.progress import Progress
from charrnn.sources.records import split_records

if TYPE_CHECKING:
    import h5py

_BLOCK = 1 << 18
_CLEANING = "charrnn_cleaning"  # an attribute of ours, which torch-rnn ignores
_BYTE_TOKEN = re.compile(r"\[(\d{3})\]")  # how torch-rnn writes a byte above 127


def is_hdf5(path: Path) -> bool:
    is_one = path.suffix.lower() in (".h5", ".hdf5")
    if is_one and not find_spec("h5py"):  # which Keras brings, where that is installed
        raise CharRNNError(f"{path} needs h5py. Install it with: pip install h5py")
    return is_one


def tokens_file(path: Path) -> Path:
    tokens = path.with_suffix(".json")
    if not tokens.is_file():
        raise CharRNNError(f"{path} needs its tokens beside it, in {tokens.name}.")
    return tokens


def check_output(path: Path) -> None:
    if not is_hdf5(path):
        raise CharRNNError(f"--hdf5 takes a name that ends in .h5, not {path}.")
    check_write(path.with_suffix(".json"))


def write_hdf5(corpus: Corpus, splits: Splits, path: Path) -> None:
    import h5py

    if corpus.tokenizer.labels:
        raise CharRNNError("torch-rnn's format has no place for labels. Leave them out for --hdf5.")
    id_type = np.uint8 if len(corpus.tokenizer) < 256 else np.uint32
    output = replacing(path, private=True, named=True)
    with output as file, _ErrorsHeld(file) as held, h5py.File(held, "w") as h5:
        cleaning = dataclasses.replace(corpus.cleaning, remove=())  # What was removed is private.
        h5.attrs[_CLEANING] = json.dumps(dataclasses.asdict(cleaning))
        for name, stream in splits._asdict().items():
            opening = 1 if stream.records else 0  # a stream's first END belongs to no record
            size = len(stream) - opening
            chunks = (max(min(size, _BLOCK), 1),)
            dataset = h5.create_dataset(name, (size,), id_type, chunks=chunks, maxshape=(None,))
            for start in range(0, size, _BLOCK):
                positions = np.arange(start, min(start + _BLOCK, size))
                dataset[start : start + len(positions)] = stream.take(positions + opening) + 1
                held.check()
        h5.flush()
        held.check()
        tokens = dict(enumerate(corpus.tokenizer.names, start=1))
        tables = {"token_to_idx": {name: at for at, name in tokens.items()}, "idx_to_token": tokens}
        with replacing(path.with_suffix(".json")) as beside:
            beside.write(json.dumps(tables, indent=1).encode() + b"\n")


class _ErrorsHeld:
    """A file that never fails, because HDF5 crashes after a failed write. `check` raises later."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._errors = file, list[OSError]()

    def __getattr__(self, name: str) -> Callable[..., object]:
        method = getattr(self._file, name)

        def call(*arguments: object) -> object:
            try:
                return method(*arguments)
            except OSError as error:
                self._errors.append(error)
                return 0

        return call

    def check(self) -> None:
        if self._errors:
            raise self._errors[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.check()


class Hdf5Reader:
    """The counterpart of `Reader` for a corpus that is cleaned and split already."""

    def __init__(self, files: list[Path], options: DataOptions, progress: Progress) -> None:
        self.path, self.progress = files[0], progress
        if len(files) > 1:
            raise CharRNNError("An HDF5 file is a whole corpus. Give it to --data alone.")
        for name in set(DataOptions.names()) - {"data", *AFTER_READING}:
            if getattr(options, name) != getattr(DataOptions, name):
                raise CharRNNError(f"{self.path} is prepared already, so --{name} can't apply.")
        self.notes: list[str] = []
        self.hashes: list[Ints] = []
        self.own_splits: list[int] = []
        self.longest_record = 0
        self.has_records = False
        self.cleaning = Cleaning(verbatim=True)

    def chunks(self) -> Generator[str, None, None]:
        import h5py

        try:
            tokenizer = self._read_tokens()
            self.has_records = END in tokenizer.ids
            with h5py.File(self.path, "r") as h5:
                if _CLEANING in h5.attrs:
                    self.cleaning = msgspec.convert(json.loads(h5.attrs[_CLEANING]), Cleaning)
                datasets = [h5[name] for name in Splits._fields]
                self.own_splits = [len(dataset) for dataset in datasets]
                yield from self._decode(datasets, tokenizer)
                if self.has_records:
                    self._hash_records(self._decode(datasets, tokenizer))
        except (OSError, ValueError, KeyError, TypeError) as error:
            message = f"{self.path} and its JSON file are not a torch-rnn corpus: {error}."
            raise CharRNNError(message) from error

    def _read_tokens(self) -> Tokenizer:
        tokens = json.loads(tokens_file(self.path).read_bytes())["idx_to_token"]
        names = [tokens[str(index + 1)] for index in range(len(tokens))]
        if any(map(_BYTE_TOKEN.fullmatch, names)):
            self.cleaning = Cleaning(raw_bytes=True)
        return Tokenizer.from_names(_BYTE_TOKEN.sub(lambda m: chr(int(m[1])), n) for n in names)

    def _decode(self, datasets: list["h5py.Dataset"], tokenizer: Tokenizer) -> Iterator[str]:
        total, done = sum(dataset.nbytes for dataset in datasets), 0
        for dataset in datasets:
            for start in range(0, len(dataset), _BLOCK):
                ids = dataset[start : start + _BLOCK]
                if ids.ndim != 1 or ids.min() < 1 or ids.max() > len(tokenizer):
                    raise ValueError(
                        f"{dataset.name} is not a row of ids from 1 to {len(tokenizer)}"
                    )
                done += ids.nbytes
                self.progress("Preparing", done, total)
                yield tokenizer.decode(ids - 1)

    def _hash_records(self, chunks: Iterator[str]) -> None:
        def measured(record: str) -> int:
            self.longest_record = max(self.longest_record, len(record))
            return record_hash(record)

        records = split_records(chunks, END, str(self.path))
        self.hashes.append(np.fromiter(map(measured, records), np.uint64))
