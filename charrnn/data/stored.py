"""A corpus as files: `vocab.pkl`, `data.npy`, and a stamp that describes them.

The cache holds these files, and so does each run, as hard links where that is possible.
"""

import dataclasses
import hashlib
import json
import os
import pickle
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from charrnn import errors
from charrnn.arrays import Ints
from charrnn.data.cleaning import Cleaning
from charrnn.data.corpus import QUOTE_INDEX, Corpus
from charrnn.data.tokenizer import Tokenizer
from charrnn.errors import CharRNNError
from charrnn.files import replacing, write_bytes, write_json
from charrnn.options.base import Setting
from charrnn.pickles import read_characters

FORMAT_VERSION = 1
VOCAB, IDS, HASHES, STAMP = "vocab.pkl", "data.npy", "records.npy", ".charrnn-stamp.json"
FILES = STAMP, IDS, VOCAB, HASHES, QUOTE_INDEX
_MAX_UNMAPPED_BYTES = 500_000_000


@dataclass(frozen=True)
class CacheKey:
    """The cache is rebuilt when any of these changes. A run's copy has an empty key."""

    options: dict[str, Setting] = field(default_factory=dict)
    sources: str = ""  # a hash of the input files
    readers: int = 0  # the version of the readers
    loader: str = ""  # identifies the code of an edited TextLoader


@dataclass(frozen=True)
class _CorpusInfo:
    """The fields of `Corpus` that the stamp stores."""

    counts: list[int]
    sha256: str
    longest_record: int
    own_splits: list[int] | None
    notes: list[str]
    given_parts: list[int] | None = None


@dataclass(frozen=True)
class Stamp:
    format_version: int
    made_from: CacheKey
    has_records: bool
    contents: str  # a hash of the other files
    cleaning: Cleaning
    corpus: _CorpusInfo


def write_stamp(folder: Path, corpus: Corpus, key: CacheKey) -> None:
    """The stamp is written last, so the files of an interrupted write are never used."""
    info = msgspec.convert(corpus, _CorpusInfo, from_attributes=True)
    has_records = corpus.record_hashes is not None
    stamp = Stamp(FORMAT_VERSION, key, has_records, corpus.contents, corpus.cleaning, info)
    write_json(folder / STAMP, dataclasses.asdict(stamp))


def read_stamp(folder: Path) -> Stamp | None:
    """Return the stamp if it is valid and the other files have not changed since it was written."""
    with suppress(OSError, ValueError, RecursionError, CharRNNError):
        stamp = msgspec.convert(json.loads((folder / STAMP).read_bytes()), Stamp)
        is_supported = stamp.format_version == FORMAT_VERSION
        if is_supported and stamp.contents == contents_hash(folder, stamp.has_records):
            return stamp
    return None


def load(folder: Path, stamp: Stamp) -> Corpus:
    return Corpus(
        folder,
        *read_ids(folder / VOCAB, folder / IDS, stamp.has_records),
        contents=stamp.contents,
        cleaning=stamp.cleaning,
        record_hashes=np.load(folder / HASHES, "r") if stamp.has_records else None,
        **vars(stamp.corpus),
    )


def find(folder: Path, sha256: str) -> Corpus | None:
    """Return the folder's corpus if it is whole and has this hash."""
    stamp = read_stamp(folder)
    return load(folder, stamp) if stamp and stamp.corpus.sha256 == sha256 else None


def copy(corpus: Corpus, folder: Path) -> None:
    """Give the corpus a second home, which later changes to the first one don't affect."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for name in FILES[1:]:
        with suppress(OSError):  # A link can't cross disks, and some file systems have none.
            (folder / name).hardlink_to(corpus.folder / name)
    has_records, linked = corpus.record_hashes is not None, None
    with suppress(OSError):
        linked = contents_hash(folder, has_records)
    if linked != corpus.contents:  # Another program may also have rebuilt the cache meanwhile.
        remove(folder)
        write_bytes(folder / VOCAB, pickle.dumps(corpus.tokenizer.names, protocol=2), private=True)
        for name, array in (IDS, corpus.ids), (HASHES, corpus.record_hashes):
            if array is not None:
                with replacing(folder / name, private=True) as file:
                    np.save(file, array)
        corpus = dataclasses.replace(corpus, contents=contents_hash(folder, has_records))
    write_stamp(folder, corpus, CacheKey())


def remove(folder: Path) -> list[Path]:
    """Delete the corpus's files, and return those that existed."""
    present = [folder / name for name in FILES if (folder / name).exists()]
    for path in present:
        path.unlink()
    return present


def read_ids(vocab_file: Path, ids_file: Path, records: bool = False) -> tuple[Tokenizer, Ints]:
    """Load the vocabulary, and map the ids into memory."""
    try:
        tokenizer = Tokenizer.from_names(read_characters(vocab_file), records)
        # Windows can't replace a mapped file, so there a model would block the cache's rebuild.
        is_mapped = not errors.ON_WINDOWS or ids_file.stat().st_size > _MAX_UNMAPPED_BYTES
        ids = np.load(ids_file, mmap_mode="r" if is_mapped else None, allow_pickle=False)
        if ids.ndim != 1 or ids.dtype.kind not in "iu":
            raise ValueError("the ids are not a one-dimensional array of integers")
    except (OSError, ValueError, TypeError, EOFError) as error:
        message = f"Can't read {vocab_file} and {ids_file}: {error}. Rebuild them from the text."
        raise CharRNNError(message) from error
    return tokenizer, np.asarray(ids)  # This view is still mapped, and indexes faster than memmap.


def contents_hash(folder: Path, has_records: bool) -> str:
    names = [VOCAB, IDS, HASHES] if has_records else [VOCAB, IDS]
    return fingerprint((name, folder / name) for name in names)


def fingerprint(named_files: Iterable[tuple[str, Path]]) -> str:
    digest = hashlib.sha256()
    for name, path in named_files:
        with path.open("rb") as file:
            digest.update(os.fsencode(name) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
