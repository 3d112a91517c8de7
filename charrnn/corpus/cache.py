"""The data cache: `vocab.pkl` and `data.npy`, and a stamp that says what they were made from."""

import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from filelock import FileLock

from charrnn.corpus.cleaning import Cleaning
from charrnn.corpus.corpus import QUOTE_INDEX, Corpus
from charrnn.corpus.hdf5 import Hdf5Reader, is_hdf5, tokens_file
from charrnn.corpus.ids import read_ids, write_ids
from charrnn.corpus.parts import Part, PartsReader, find_parts, parts_left_open
from charrnn.corpus.streams import count_ids
from charrnn.corpus.tokenizer import END
from charrnn.errors import CharRNNError, describe
from charrnn.files import remove_partial_files, replacing, write_error, write_json
from charrnn.options import DataOptions
from charrnn.options.data import AFTER_READING, FILE_LISTS
from charrnn.options.declaring import Setting
from charrnn.ownership import is_ours
from charrnn.sources import example
from charrnn.sources.choosing import is_plain_text
from charrnn.sources.download import downloaded
from charrnn.sources.files import find_files
from charrnn.sources.places import corpus_folder, writing_cache
from charrnn.sources.progress import Progress, quietly
from charrnn.urls import is_url, redact

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
TEXT, VOCAB, IDS, HASHES = "input.txt", "vocab.pkl", "data.npy", "records.npy"
STAMP, LOCK = ".charrnn-stamp.json", ".charrnn-cache.lock"
_FILES = STAMP, IDS, VOCAB, HASHES, QUOTE_INDEX

# The rest say where the text is or how to split it, which the cache doesn't depend on.
_READING = [
    name for name in DataOptions.names() if name not in (*FILE_LISTS, "data_dir", *AFTER_READING)
]


@dataclass(frozen=True)
class _Origin:
    options: dict[str, Setting]
    sources: str  # a hash
    readers: int = 1  # the oldest version that reads these sources as we did


@dataclass(frozen=True)
class _Figures:
    counts: list[int]
    sha256: str
    longest_record: int
    own_splits: list[int] | None
    notes: list[str]
    given_parts: list[int] | None = None


@dataclass(frozen=True)
class _Stamp:
    format_version: int
    made_from: _Origin
    has_records: bool
    contents: str  # a hash of the files beside it
    cleaning: Cleaning
    corpus: _Figures


def prepare(options: DataOptions, progress: Progress = quietly) -> Corpus:
    """The corpus, from its cache if that was made from these very bytes and options."""
    corpus = _prepare(options, progress)
    for note in corpus.notes:
        log.warning("%s", note)
    return corpus


def _prepare(options: DataOptions, progress: Progress = quietly) -> Corpus:
    if options.data_dir is None:
        files = find_files(options, progress)
    elif Path(options.data_dir, TEXT).is_file():
        files = [Path(options.data_dir, TEXT)]
    else:
        return _without_text(Path(options.data_dir), options)

    folder, parts = cache_folder(options), find_parts(files, options, progress)
    files = [path for part in parts for path in part.files]
    inputs = [*files, *(tokens_file(path) for path in files if is_hdf5(path))]
    is_as_ever = options.reads_as_v1 or all(
        is_hdf5(path) or is_plain_text(path, options) for path in files
    )
    sources = _fingerprint(inputs, options)
    if len(parts[0].files) < len(files):
        sources += str([len(part.files) for part in parts])
    if len(files) > 1 or not is_as_ever:  # Then the names of the files may give the split.
        sources += str(parts_left_open(options))
    readers = 1 if is_as_ever else options.data_version
    made_from = _Origin(_reading_options(options), sources, readers)
    with writing_cache(folder), FileLock(folder / LOCK):
        stamp = _read_stamp(folder)
        if not stamp or stamp.made_from != made_from:
            stamp = _build(parts, folder, made_from, progress)
        for name in _FILES:  # An earlier release left them readable by everyone.
            with suppress(OSError):
                (folder / name).chmod(0o600)
        return _load(folder, stamp)


def find_cached(options: DataOptions, sha256: str) -> Corpus | None:
    """The very corpus that a run had, if the cache still holds it."""
    stamp = _read_stamp(folder := cache_folder(options))
    return _load(folder, stamp) if stamp and stamp.corpus.sha256 == sha256 else None


def has_cache(options: DataOptions) -> bool:
    return (cache_folder(options) / STAMP).exists()


def find_again(options: DataOptions, sha256: str) -> Corpus | None:
    """A run's corpus from its cache, or else whatever its files hold now, which the caller can
    tell by the hash. Nothing is downloaded."""
    with suppress(CharRNNError):
        return find_cached(options, sha256) or (
            None if any(map(is_url, _names(options))) else _prepare(options)
        )
    return None


def files_of(options: DataOptions) -> Iterator[Path]:
    """Those that the corpus is made from and kept in, as far as they exist."""
    yield from (cache_folder(options) / name for name in _FILES)
    if options.data_dir is not None:
        yield Path(options.data_dir, TEXT)
    for name in (*options.data, *options.val_data, *options.test_data):
        with suppress(CharRNNError):
            for path in downloaded(name) if is_url(name) else find_files(DataOptions(data=(name,))):
                yield from [path, path.with_suffix(".json")] if is_hdf5(path) else [path]


def _names(options: DataOptions) -> tuple[str, ...]:
    return *options.sources, *options.val_data, *options.test_data


def cache_folder(options: DataOptions) -> Path:
    is_alone = not (options.val_data or options.test_data)  # data.npy stands for input.txt alone
    if options.data_dir is not None and is_alone and _can_hold_cache(Path(options.data_dir)):
        return Path(options.data_dir)
    names = _names(options)
    places = [redact(name) if is_url(name) else str(Path(name).resolve()) for name in names]
    return corpus_folder(json.dumps([places, _reading_options(options)]))


def _can_hold_cache(folder: Path) -> bool:
    """Not if it is read-only, or if the user has files there with the cache's names."""
    taken = [folder / name for name in _FILES if (folder / name).exists()]
    is_free = all(os.access(path, os.R_OK) and is_ours(path) for path in taken)
    return is_free and not write_error(folder)


def clear(options: DataOptions) -> list[Path]:
    """Remove this corpus's cache and downloads, and return what was removed."""
    if options.data_dir is not None and not Path(options.data_dir, TEXT).is_file():
        raise CharRNNError(
            f"There is no {Path(options.data_dir, TEXT)} to rebuild from, so the cache stays."
        )
    folder = cache_folder(options)
    paths = [folder / name for name in _FILES]
    paths += [
        path
        for url in filter(is_url, options.data + options.val_data + options.test_data)
        for path in downloaded(url)
    ]
    with FileLock(folder / LOCK) if folder.is_dir() else nullcontext():
        present = [path for path in paths if path.exists()]
        for path in present:
            path.unlink()
    return present


def _build(parts: list[Part], folder: Path, made_from: _Origin, progress: Progress) -> _Stamp:
    remove_partial_files(*(folder / name for name in _FILES))
    (folder / QUOTE_INDEX).unlink(missing_ok=True)
    (files, options), max_vocab = parts[0], _most_characters(parts[0].options)
    reader = (
        Hdf5Reader(files, options, progress)
        if any(map(is_hdf5, files))
        else PartsReader(parts, progress)
    )
    labels = reader.labels if isinstance(reader, PartsReader) else None
    with closing(reader.chunks()) as chunks:
        encoded = write_ids(chunks, folder / VOCAB, folder / IDS, max_vocab, labels)
    if not encoded.counts:
        raise CharRNNError(
            f"There is no text in {describe(list(map(str, files)), 3)}: it is empty, or --skip "
            f"and the cleaning flags left nothing. {' '.join(reader.notes)}".strip()
        )
    if reader.has_records:
        with replacing(folder / HASHES, private=True) as file:
            np.save(file, np.concatenate(reader.hashes))
    own_splits = reader.own_splits if isinstance(reader, Hdf5Reader) else None
    given = reader.sizes if isinstance(reader, PartsReader) and any(reader.sizes[1:]) else None
    figures = _Figures(*encoded, reader.longest_record, own_splits, reader.notes, given)
    contents = _contents(folder, reader.has_records)
    stamp = _Stamp(
        FORMAT_VERSION, made_from, reader.has_records, contents, reader.cleaning, figures
    )
    # Last: until it is there, the files count for nothing.
    write_json(folder / STAMP, dataclasses.asdict(stamp))
    return stamp


def _read_stamp(folder: Path) -> _Stamp | None:
    """The stamp, if it is ours and the files beside it are the ones that it was written for."""
    with suppress(OSError, ValueError, RecursionError):
        stamp = msgspec.convert(json.loads((folder / STAMP).read_bytes()), _Stamp)
        is_ours = stamp.format_version == FORMAT_VERSION
        if is_ours and stamp.contents == _contents(folder, stamp.has_records):
            return stamp
    return None


def _load(folder: Path, stamp: _Stamp) -> Corpus:
    return Corpus(
        folder,
        *read_ids(folder / VOCAB, folder / IDS, stamp.has_records),
        cleaning=stamp.cleaning,
        record_hashes=np.load(folder / HASHES, "r") if stamp.has_records else None,
        **vars(stamp.corpus),
    )


def _without_text(folder: Path, options: DataOptions) -> Corpus:
    """With no input.txt to rebuild from, the cache is trusted, whoever wrote it."""
    if not (folder / VOCAB).exists() or not (folder / IDS).exists():
        advice = "Put your text there, or name any file with --data."
        if folder.is_file():
            raise CharRNNError(f"--data_dir takes a folder. For a file, use --data {folder}.")
        if folder.name == example.SHAKESPEARE.name:
            advice = f"{example.WHERE_TO_GET_SHAKESPEARE} {advice}"
        raise CharRNNError(f"There is no {folder / TEXT}. {advice}")
    stamp = _read_stamp(folder)
    made_with = stamp.made_from.options if stamp else {"verbatim": True}
    held_out = {name: True for name in ("val_data", "test_data") if getattr(options, name)}
    for name, value in (_reading_options(options) | held_out).items():
        if name != "encoding" and made_with.get(name) != value:
            raise CharRNNError(
                f"--{name} needs the text, and {folder / TEXT} is gone. Put it back."
            )
    if stamp:
        return _load(folder, stamp)

    tokenizer, ids = read_ids(folder / VOCAB, folder / IDS)
    if not len(ids) or ids.min() < 0 or ids.max() >= len(tokenizer) or END in tokenizer.ids:
        raise CharRNNError(f"{folder / IDS} and {VOCAB} don't belong together. Put {TEXT} back.")
    counts, sha256 = count_ids(ids, len(tokenizer)), _contents(folder, has_records=False)
    return Corpus(folder, tokenizer, ids, counts, sha256, Cleaning(verbatim=True))


def _reading_options(options: DataOptions) -> dict[str, Setting]:
    """Those that differ from their defaults, so that a new option leaves old caches valid."""
    values, defaults = options.pick(_READING), DataOptions().pick(_READING)
    values["max_vocab"] = _most_characters(options)
    return {name: value for name, value in values.items() if value != defaults[name]}


def _most_characters(options: DataOptions) -> int | None:
    """The cache always holds characters, from which tokens.py makes words."""
    return None if options.tokens == "word" else options.max_vocab


def _contents(folder: Path, has_records: bool) -> str:
    return _fingerprint(folder / name for name in [VOCAB, IDS] + [HASHES] * has_records)


def _fingerprint(files: Iterable[Path], options: DataOptions | None = None) -> str:
    """It covers each file's path within a folder that was named, since --members, the labels and
    the split may depend on that."""
    digest = hashlib.sha256()
    folders = list(map(Path, _names(options))) if options else []
    for path in files:
        if options and options.label_by == "folder":
            digest.update(os.fsencode(path.absolute().parent.name))
        within = (path.relative_to(folder) for folder in folders if folder in path.parents)
        name = next(within, Path(path.name)).as_posix()
        with path.open("rb") as file:
            digest.update(os.fsencode(name) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
