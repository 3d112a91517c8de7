"""The data cache: `vocab.pkl`, `data.npy`, and a stamp that records what they were made from."""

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

from charrnn.arrays import Ints
from charrnn.data.archives import is_tar, is_zip
from charrnn.data.cache_dir import corpus_folder, writing_cache
from charrnn.data.cleaning import Cleaning
from charrnn.data.corpus import QUOTE_INDEX, Corpus, Stream, count_ids
from charrnn.data.download import downloaded
from charrnn.data.files import SHAKESPEARE, WHERE_TO_GET_SHAKESPEARE, find_files
from charrnn.data.hdf5 import Hdf5Reader, is_hdf5, tokens_file
from charrnn.data.parts import Part, PartsReader, find_parts, undecided_parts
from charrnn.data.preprocess import (
    Preprocess,
    TextInput,
    TextStats,
    default_preprocess,
    file_sha256,
    read_ids,
)
from charrnn.data.reader import BaseReader
from charrnn.data.tokenizer import END, LABEL, Tokenizer, to_utf8
from charrnn.errors import CharRNNError
from charrnn.events import Callback, ignore
from charrnn.files import remove_partial_files, replacing, write_error, write_json
from charrnn.options import DataOptions
from charrnn.options.base import Setting, declared
from charrnn.ownership import is_ours
from charrnn.urls import is_url, redact

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
TEXT, VOCAB, IDS, HASHES = "input.txt", "vocab.pkl", "data.npy", "records.npy"
STAMP, LOCK = ".charrnn-stamp.json", ".charrnn-cache.lock"
_FILES = STAMP, IDS, VOCAB, HASHES, QUOTE_INDEX

# The other options say where the text is or how to split it, which doesn't change the cache.
_READING_OPTIONS = [
    option.name
    for option in declared(DataOptions)
    if not {"path", "after_reading"} & {*option.tags}
]


@dataclass(frozen=True)
class _CacheKey:
    """The cache is rebuilt when any of these changes. Old stamps lack the last two fields."""

    options: dict[str, Setting]
    sources: str  # a hash of the input files
    data_version: int = 0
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
class _Stamp:
    format_version: int
    made_from: _CacheKey
    has_records: bool
    contents: str  # a hash of the other files of the cache
    cleaning: Cleaning
    corpus: _CorpusInfo


def prepare(
    options: DataOptions,
    on_event: Callback = ignore,
    *,
    preprocess: Preprocess = default_preprocess,
    loader_key: str = "",
) -> Corpus:
    """Load the corpus. `preprocess` first rebuilds the cache if that is missing or out of date."""
    corpus = _prepare(options, on_event, preprocess, loader_key)
    for note in corpus.notes:
        log.warning("%s", note)
    return corpus


def _prepare(
    options: DataOptions,
    on_event: Callback = ignore,
    preprocess: Preprocess = default_preprocess,
    loader_key: str = "",
) -> Corpus:
    if options.data_dir is None:
        files = find_files(options, on_event)
    elif Path(options.data_dir, TEXT).is_file():
        files = [Path(options.data_dir, TEXT)]
    else:
        return _load_without_text(Path(options.data_dir), options)

    folder, parts = cache_folder(options), find_parts(files, options, on_event)
    key = _cache_key(parts, options, loader_key)
    with writing_cache(folder), FileLock(folder / LOCK):
        stamp = _read_stamp(folder)
        if not stamp or stamp.made_from != key:
            stamp = _build(parts, folder, key, preprocess, on_event)
        for name in _FILES:  # An earlier release or an edited loader may have made them public.
            with suppress(OSError):
                (folder / name).chmod(0o600)
        return _load(folder, stamp)


def find_cached(options: DataOptions, sha256: str) -> Corpus | None:
    """Return the corpus with this hash, if the cache still holds it."""
    folder = cache_folder(options)
    stamp = _read_stamp(folder)
    return _load(folder, stamp) if stamp and stamp.corpus.sha256 == sha256 else None


def find_or_rebuild(options: DataOptions, sha256: str) -> Corpus | None:
    """Return a run's cached corpus, or else read its files again. Nothing is downloaded.

    The files may have changed since the run, so the caller should compare the hash.
    """
    with suppress(CharRNNError):
        if cached := find_cached(options, sha256):
            return cached
        if not any(map(is_url, _input_names(options))):
            return _prepare(options)
    return None


def has_cache(options: DataOptions) -> bool:
    return (cache_folder(options) / STAMP).exists()


def files_of(options: DataOptions) -> Iterator[Path]:
    """Yield the corpus's input files and cache files. Some of them may not exist."""
    yield from (cache_folder(options) / name for name in _FILES)
    if options.data_dir is not None:
        yield Path(options.data_dir, TEXT)
    for name in (*options.data, *options.val_data, *options.test_data):
        with suppress(CharRNNError):
            for path in downloaded(name) if is_url(name) else find_files(DataOptions(data=(name,))):
                yield from [path, path.with_suffix(".json")] if is_hdf5(path) else [path]


def cache_folder(options: DataOptions) -> Path:
    # The data.npy beside an input.txt must hold only that text, as in char-rnn-tensorflow.
    has_other_text = options.val_data or options.test_data
    if options.data_dir is not None and not has_other_text and _is_usable(Path(options.data_dir)):
        return Path(options.data_dir)
    names = _input_names(options)
    locations = [redact(name) if is_url(name) else str(Path(name).resolve()) for name in names]
    return corpus_folder(json.dumps([locations, _reading_options(options)]))


def _is_usable(folder: Path) -> bool:
    """A folder can't hold the cache if it is read-only or the user's files have the same names."""
    existing = [folder / name for name in _FILES if (folder / name).exists()]
    is_free = all(os.access(path, os.R_OK) and is_ours(path) for path in existing)
    return is_free and not write_error(folder)


def clear(options: DataOptions) -> list[Path]:
    """Remove the corpus's cache and downloads, and return the removed files."""
    if options.data_dir is not None and not Path(options.data_dir, TEXT).is_file():
        raise CharRNNError(
            f"The cache was not removed, because there is no {Path(options.data_dir, TEXT)} to "
            "rebuild it from."
        )
    folder = cache_folder(options)
    paths = [folder / name for name in _FILES]
    for url in filter(is_url, options.data + options.val_data + options.test_data):
        paths += downloaded(url)
    with FileLock(folder / LOCK) if folder.is_dir() else nullcontext():
        present = [path for path in paths if path.exists()]
        for path in present:
            path.unlink()
    return present


def _build(
    parts: list[Part], folder: Path, key: _CacheKey, preprocess: Preprocess, on_event: Callback
) -> _Stamp:
    remove_partial_files(*(folder / name for name in _FILES))
    (folder / QUOTE_INDEX).unlink(missing_ok=True)
    if key.loader:  # An edited loader may overwrite the file, which another run may have mapped.
        (folder / IDS).unlink(missing_ok=True)

    files, options = parts[0]
    reader: BaseReader
    if any(map(is_hdf5, files)):
        reader = Hdf5Reader(files, options, on_event)
    else:
        reader = PartsReader(parts, on_event)
    text = TextInput(
        reader, files, max_vocab=_max_char_vocab(options), detects_edits=bool(key.loader)
    )
    with reader, closing(text):
        preprocess(text, folder / VOCAB, folder / IDS)
    stats = text.stats_if_unedited(folder / VOCAB, folder / IDS) or _measure_edited(text, folder)

    if reader.has_records:
        with replacing(folder / HASHES, private=True) as file:
            np.save(file, np.concatenate(reader.hashes))
    stamp = _Stamp(
        format_version=FORMAT_VERSION,
        made_from=key,
        has_records=reader.has_records,
        contents=_contents_hash(folder, reader.has_records),
        cleaning=reader.cleaning,
        corpus=_CorpusInfo(
            counts=stats.counts,
            sha256=stats.sha256,
            longest_record=reader.longest_record,
            own_splits=reader.own_splits,
            notes=reader.notes,
            given_parts=reader.given_parts,
        ),
    )
    # The stamp is written last, so the files of an interrupted build are never used.
    write_json(folder / STAMP, dataclasses.asdict(stamp))
    return stamp


def _measure_edited(text: TextInput, folder: Path) -> TextStats:
    """Check the files that an edited `preprocess` wrote, and compute their statistics."""
    reader = text.reader
    if not (folder / VOCAB).is_file() or not (folder / IDS).is_file():
        raise CharRNNError("TextLoader.preprocess must write both `vocab_file` and `tensor_file`.")
    tokenizer, ids = read_ids(folder / VOCAB, folder / IDS)
    if not _ids_fit(ids, tokenizer):
        raise CharRNNError("TextLoader.preprocess must write ids from 0 to vocab_size - 1.")
    sizes = reader.given_parts or reader.own_splits
    if sizes is not None and not (text.is_fully_read and sum(sizes) == len(ids)):
        raise CharRNNError(
            "TextLoader.preprocess changed the length of the text, so the start of the validation "
            "and test files in it is unknown. Keep the length, or split one text with --val_frac."
        )
    if reader.has_records:
        ends = np.cumsum(sizes or [len(ids)])
        if not (ids[ends - 1] == tokenizer.ids.get(END, -1)).all():
            raise CharRNNError(
                "TextLoader.preprocess removed the end-of-record character after the last record. "
                "Keep charrnn.data.tokenizer.END after every record."
            )
        reader.hash_records(
            tokenizer.decode_fast(block).replace(LABEL, "") for block in Stream(ids).blocks()
        )
    digest = hashlib.sha256()
    decode = tokenizer.decode if tokenizer.labels else tokenizer.decode_fast
    for block in Stream(ids).blocks():
        digest.update(to_utf8(decode(block)))
    return TextStats(count_ids(ids, len(tokenizer)), digest.hexdigest())


def _ids_fit(ids: Ints, tokenizer: Tokenizer) -> bool:
    return bool(len(ids) and ids.min() >= 0 and ids.max() < len(tokenizer))


def _read_stamp(folder: Path) -> _Stamp | None:
    """Return the stamp if it is valid and the other files have not changed since it was written."""
    with suppress(OSError, ValueError, RecursionError):
        stamp = msgspec.convert(json.loads((folder / STAMP).read_bytes()), _Stamp)
        is_supported = stamp.format_version == FORMAT_VERSION
        if is_supported and stamp.contents == _contents_hash(folder, stamp.has_records):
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


def _load_without_text(folder: Path, options: DataOptions) -> Corpus:
    """Without an input.txt, any cache is trusted, including one from char-rnn-tensorflow."""
    if not (folder / VOCAB).exists() or not (folder / IDS).exists():
        advice = "Put your text there, or name any file with --data."
        if folder.is_file():
            raise CharRNNError(f"--data_dir takes a folder. For a file, use --data {folder}.")
        if folder.name == SHAKESPEARE.name:
            advice = f"{WHERE_TO_GET_SHAKESPEARE} {advice}"
        raise CharRNNError(f"There is no {folder / TEXT}. {advice}")
    stamp = _read_stamp(folder)
    made_with = stamp.made_from.options if stamp else {"verbatim": True}
    held_out = {name: True for name in ("val_data", "test_data") if getattr(options, name)}
    for name, value in (_reading_options(options) | held_out).items():
        if name != "encoding" and made_with.get(name) != value:
            raise CharRNNError(f"--{name} needs {folder / TEXT}, which is missing. Restore it.")
    if stamp:
        return _load(folder, stamp)

    tokenizer, ids = read_ids(folder / VOCAB, folder / IDS)
    if not _ids_fit(ids, tokenizer) or END in tokenizer.ids:
        raise CharRNNError(f"{folder / IDS} doesn't match {VOCAB}. Restore {TEXT} to rebuild them.")
    counts, sha256 = count_ids(ids, len(tokenizer)), _contents_hash(folder, has_records=False)
    return Corpus(folder, tokenizer, ids, counts, sha256, Cleaning(verbatim=True))


def _cache_key(parts: list[Part], options: DataOptions, loader_key: str) -> _CacheKey:
    files = [path for part in parts for path in part.files]
    sources = _fingerprint([*files, *map(tokens_file, filter(is_hdf5, files))], options)
    if len(files) > 1 or any(is_zip(path.name) or is_tar(path.name) for path in files):
        # The flags and the file names together decide which files are held out.
        sources += f"{[len(part.files) for part in parts]}{undecided_parts(options)}"
    return _CacheKey(_reading_options(options), sources, options.data_version, loader_key)


def _input_names(options: DataOptions) -> tuple[str, ...]:
    return *options.sources, *options.val_data, *options.test_data


def _reading_options(options: DataOptions) -> dict[str, Setting]:
    """Options with default values are omitted, so that a new option keeps old caches valid."""
    values, defaults = options.pick(_READING_OPTIONS), DataOptions().pick(_READING_OPTIONS)
    values["max_vocab"] = _max_char_vocab(options)
    return {name: value for name, value in values.items() if value != defaults[name]}


def _max_char_vocab(options: DataOptions) -> int | None:
    """The cache always holds characters. A limit on words is applied later, in words.py."""
    return None if options.tokens == "word" else options.max_vocab


def _contents_hash(folder: Path, has_records: bool) -> str:
    names = [VOCAB, IDS, HASHES] if has_records else [VOCAB, IDS]
    return _fingerprint(folder / name for name in names)


def _fingerprint(files: Iterable[Path], options: DataOptions | None = None) -> str:
    """Hash the files with their relative paths, which --members, labels and splits depend on."""
    digest = hashlib.sha256()
    folders = list(map(Path, _input_names(options))) if options else []
    for path in files:
        if options and options.label_by == "folder":
            digest.update(os.fsencode(path.absolute().parent.name))
        relative = (path.relative_to(folder) for folder in folders if folder in path.parents)
        name = next(relative, Path(path.name)).as_posix()
        digest.update(os.fsencode(name) + file_sha256(path))
    return digest.hexdigest()
