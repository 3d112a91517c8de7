"""Reading and writing a corpus in the HDF5 format of torch-rnn.

The datasets `train`, `val` and `test` hold ids that start at 1. A JSON file with the same name
holds the vocabulary.
"""

import dataclasses
import json
import re
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self

import msgspec
import numpy as np

from charrnn.data.cleaning import Cleaning
from charrnn.data.corpus import Corpus, Splits
from charrnn.data.reader import BaseReader
from charrnn.data.tokenizer import END, Tokenizer
from charrnn.errors import CharRNNError, install_command
from charrnn.events import Callback, Reading
from charrnn.files import check_write, replacing
from charrnn.options import DataOptions

if TYPE_CHECKING:
    import h5py

_BLOCK = 1 << 18
_CLEANING_ATTRIBUTE = "charrnn_cleaning"  # torch-rnn ignores this attribute.
_BYTE_TOKEN = re.compile(r"\[(\d{3})\]")  # torch-rnn writes a byte above 127 in this form.


def is_hdf5(path: Path) -> bool:
    has_suffix = path.suffix.lower() in (".h5", ".hdf5")
    if has_suffix and not find_spec("h5py"):  # h5py is installed with Keras.
        raise CharRNNError(f"{path} needs h5py. Install it with: {install_command('h5py')}")
    return has_suffix


def tokens_file(path: Path) -> Path:
    tokens = path.with_suffix(".json")
    if not tokens.is_file():
        raise CharRNNError(f"{path} needs its vocabulary in {tokens.name}, in the same folder.")
    return tokens


def check_output(path: Path) -> None:
    if not is_hdf5(path):
        raise CharRNNError(f"--hdf5 takes a name that ends in .h5, not {path}.")
    check_write(path.with_suffix(".json"))


def write_hdf5(corpus: Corpus, splits: Splits, path: Path) -> None:
    import h5py

    if corpus.tokenizer.labels:
        raise CharRNNError("The HDF5 format can't store labels. Remove --hdf5 or the label flag.")
    id_type = np.uint8 if len(corpus.tokenizer) < 256 else np.uint32
    output = replacing(path, private=True, named=True)
    with output as file, _DeferredErrors(file) as deferred, h5py.File(deferred, "w") as h5:
        cleaning = dataclasses.replace(corpus.cleaning, remove=())  # The patterns are private.
        h5.attrs[_CLEANING_ATTRIBUTE] = json.dumps(dataclasses.asdict(cleaning))
        for name, stream in splits._asdict().items():
            offset = 1 if stream.records else 0  # The first END of a stream belongs to no record.
            size = len(stream) - offset
            chunks = (max(min(size, _BLOCK), 1),)
            dataset = h5.create_dataset(name, (size,), id_type, chunks=chunks, maxshape=(None,))
            for start in range(0, size, _BLOCK):
                positions = np.arange(start, min(start + _BLOCK, size))
                dataset[start : start + len(positions)] = stream.take(positions + offset) + 1
                deferred.check()
        h5.flush()
        deferred.check()
        tokens = dict(enumerate(corpus.tokenizer.names, start=1))
        ids = {name: index for index, name in tokens.items()}
        tables = {"token_to_idx": ids, "idx_to_token": tokens}
        with replacing(path.with_suffix(".json")) as json_file:
            json_file.write(json.dumps(tables, indent=1).encode() + b"\n")


class _DeferredErrors:
    """Wraps a file and delays its errors until `check`, because HDF5 crashes if a write fails."""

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


class Hdf5Reader(BaseReader):
    """Reads a corpus that is already cleaned and split."""

    def __init__(self, files: list[Path], options: DataOptions, on_event: Callback) -> None:
        super().__init__(Cleaning(verbatim=True))
        self.path, self._on_event = files[0], on_event
        self.own_splits = []
        if len(files) > 1:
            raise CharRNNError(
                "An HDF5 file is a whole corpus. Remove the other files from --data."
            )
        for name in set(DataOptions.names()) - {"data", *DataOptions.names("after_reading")}:
            if getattr(options, name) != getattr(DataOptions, name):
                raise CharRNNError(f"{self.path} is already preprocessed. Remove --{name}.")

    def chunks(self) -> Iterator[str]:
        import h5py

        try:
            tokenizer = self._read_tokens()
            self.has_records = END in tokenizer.ids
            with h5py.File(self.path, "r") as h5:
                if _CLEANING_ATTRIBUTE in h5.attrs:
                    self.cleaning = msgspec.convert(
                        json.loads(h5.attrs[_CLEANING_ATTRIBUTE]), Cleaning
                    )
                datasets = [h5[name] for name in Splits._fields]
                self.own_splits = [len(dataset) for dataset in datasets]
                yield from self._decode(datasets, tokenizer)
                if self.has_records:
                    self.hash_records(self._decode(datasets, tokenizer))
        except (OSError, ValueError, KeyError, TypeError) as error:
            message = f"{self.path} and its JSON file are not a torch-rnn corpus: {error}."
            raise CharRNNError(message) from error

    def _read_tokens(self) -> Tokenizer:
        tokens = json.loads(tokens_file(self.path).read_bytes())["idx_to_token"]
        names = [tokens[str(index + 1)] for index in range(len(tokens))]
        if any(map(_BYTE_TOKEN.fullmatch, names)):
            self.cleaning = Cleaning(raw_bytes=True)
        names = [_BYTE_TOKEN.sub(lambda match: chr(int(match[1])), name) for name in names]
        return Tokenizer.from_names(names)

    def _decode(self, datasets: list["h5py.Dataset"], tokenizer: Tokenizer) -> Iterator[str]:
        total, done = sum(dataset.nbytes for dataset in datasets), 0
        for dataset in datasets:
            for start in range(0, len(dataset), _BLOCK):
                ids = dataset[start : start + _BLOCK]
                if ids.ndim != 1 or ids.min() < 1 or ids.max() > len(tokenizer):
                    raise ValueError(
                        f"{dataset.name} is not a sequence of ids from 1 to {len(tokenizer)}"
                    )
                done += ids.nbytes
                self._on_event(Reading("Preparing", done, total))
                yield tokenizer.decode(ids - 1)
