"""The data cache. A text is read again only if its files, its flags or the loader change."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from hashlib import sha256
from pathlib import Path

import numpy as np
from filelock import FileLock

from charrnn import readers
from charrnn.arrays import Ints
from charrnn.cache_dir import corpus_folder, writing_cache
from charrnn.data import stored
from charrnn.data.cleaning import Cleaning
from charrnn.data.corpus import QUOTE_INDEX, Corpus, Stream, count_ids
from charrnn.data.examples import SHAKESPEARE
from charrnn.data.hdf5 import Hdf5Reader, is_hdf5, tokens_file
from charrnn.data.parts import Part, PartsReader, find_parts, undecided_parts
from charrnn.data.preprocess import Preprocess, TextInput, TextStats, default_preprocess
from charrnn.data.reader import BaseReader, find_files
from charrnn.data.stored import FILES, HASHES, IDS, VOCAB, CacheKey, read_ids
from charrnn.data.tokenizer import END, LABEL, Tokenizer, to_utf8
from charrnn.errors import CharRNNError
from charrnn.events import Callback, ignore
from charrnn.files import remove_partial_files, replacing, write_error
from charrnn.options import DataOptions
from charrnn.ownership import is_ours
from charrnn.urls import is_url, redact

TEXT, LOCK = "input.txt", ".charrnn-cache.lock"
_READERS_VERSION = 1  # Raise it when a reader gives other text, so that caches are rebuilt.


def prepare(
    options: DataOptions,
    on_event: Callback = ignore,
    *,
    preprocess: Preprocess = default_preprocess,
    loader_key: str = "",
) -> Corpus:
    """Load the corpus. `preprocess` first rebuilds the cache if that is missing or out of date."""
    if options.data_dir is None:
        files = find_files(options, on_event)
    elif Path(options.data_dir, TEXT).is_file():
        files = [Path(options.data_dir, TEXT)]
    else:
        return _load_without_text(Path(options.data_dir), options)

    folder, parts = cache_folder(options), find_parts(files, options, on_event)
    key = _cache_key(parts, options, loader_key)
    with writing_cache(folder), FileLock(folder / LOCK):
        stamp = stored.read_stamp(folder)
        if stamp and stamp.made_from == key:
            return stored.load(folder, stamp)
        return _build(parts, folder, key, preprocess, on_event)


def recover(options: DataOptions, text_hash: str) -> Corpus | None:
    """Look for the text of a run that has no copy of it: in the cache, and then in its files, which
    may hold another text by now."""
    with suppress(CharRNNError):
        if options.sources and (cached := stored.find(cache_folder(options), text_hash)):
            return cached
        if options.sources and not any(map(is_url, options.all_sources)):
            return prepare(options)
    return None


def files_of(options: DataOptions) -> Iterator[Path]:
    """Yield the corpus's input files and cache files. Some of them may not exist."""
    yield from (cache_folder(options) / name for name in FILES)
    if options.data_dir is not None:
        yield Path(options.data_dir, TEXT)
    for name in (*options.data, *options.val_data, *options.test_data):
        with suppress(CharRNNError):
            for path in readers.find(readers.Spec(names=(name,)), offline=True):
                yield from [path, path.with_suffix(".json")] if is_hdf5(path) else [path]


def cache_folder(options: DataOptions) -> Path:
    # The data.npy beside an input.txt must hold only that text, as in char-rnn-tensorflow.
    has_other_text = options.val_data or options.test_data
    if options.data_dir is not None and not has_other_text and _is_usable(Path(options.data_dir)):
        return Path(options.data_dir)
    names = options.all_sources
    locations = [redact(name) if is_url(name) else str(Path(name).resolve()) for name in names]
    return corpus_folder(json.dumps([locations, options.reading]))


def _is_usable(folder: Path) -> bool:
    """A folder can't hold the cache if it is read-only or the user's files have the same names."""
    existing = [folder / name for name in FILES if (folder / name).exists()]
    is_free = all(os.access(path, os.R_OK) and is_ours(path) for path in existing)
    return is_free and not write_error(folder)


def clear(options: DataOptions) -> list[Path]:
    """Remove the corpus's cache and downloads, and return the removed files."""
    if options.data_dir is not None and not Path(options.data_dir, TEXT).is_file():
        raise CharRNNError(
            f"The cache was not removed, because there is no {Path(options.data_dir, TEXT)} to "
            "rebuild it from."
        )
    folder, urls = cache_folder(options), tuple(filter(is_url, options.all_sources))
    with FileLock(folder / LOCK) if folder.is_dir() else nullcontext():
        downloads = readers.find(readers.Spec(names=urls), offline=True)
        for path in downloads:
            path.unlink()
        return stored.remove(folder) + downloads


def _build(
    parts: list[Part], folder: Path, key: CacheKey, preprocess: Preprocess, on_event: Callback
) -> Corpus:
    remove_partial_files(*(folder / name for name in FILES))
    (folder / QUOTE_INDEX).unlink(missing_ok=True)
    for name in (IDS, VOCAB) if key.loader else ():
        (folder / name).unlink(missing_ok=True)  # An edited loader may write through a run's link.

    files, options = parts[0]
    reader: BaseReader
    if any(map(is_hdf5, files)):
        reader = Hdf5Reader(files, options, on_event)
    else:
        reader = PartsReader(parts, on_event)
    text = TextInput(reader, files, options.max_char_vocab)
    with reader, closing(text):
        preprocess(text, folder / VOCAB, folder / IDS)
    stats = text.stats if text.stats and not key.loader else _measure_edited(text, folder)

    if reader.has_records:
        with replacing(folder / HASHES, private=True) as file:
            np.save(file, np.concatenate(reader.hashes))
    corpus = Corpus(
        folder,
        *read_ids(folder / VOCAB, folder / IDS, reader.has_records),
        *stats,
        contents=stored.contents_hash(folder, reader.has_records),
        cleaning=reader.cleaning,
        record_hashes=np.load(folder / HASHES, "r") if reader.has_records else None,
        longest_record=reader.longest_record,
        own_splits=reader.own_splits,
        notes=reader.notes,
        given_parts=reader.given_parts,
    )
    stored.write_stamp(folder, corpus, key)
    return corpus


def _measure_edited(text: TextInput, folder: Path) -> TextStats:
    """Check the files that an edited `preprocess` wrote, and compute their statistics."""
    reader = text.reader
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
    digest = sha256()
    decode = tokenizer.decode if tokenizer.labels else tokenizer.decode_fast
    for block in Stream(ids).blocks():
        digest.update(to_utf8(decode(block)))
    return TextStats(count_ids(ids, len(tokenizer)), digest.hexdigest())


def _ids_fit(ids: Ints, tokenizer: Tokenizer) -> bool:
    return bool(len(ids) and ids.min() >= 0 and ids.max() < len(tokenizer))


def _load_without_text(folder: Path, options: DataOptions) -> Corpus:
    """Without an input.txt, any cache is trusted, including one from char-rnn-tensorflow."""
    if not (folder / VOCAB).exists() or not (folder / IDS).exists():
        advice = "Put your text there, or name any file with --data."
        if folder.is_file():
            raise CharRNNError(f"--data_dir takes a folder. For a file, use --data {folder}.")
        if folder.name == SHAKESPEARE.name:
            source = "data/tinyshakespeare/input.txt in karpathy/char-rnn on GitHub"
            advice = f"Tiny Shakespeare is {source}. {advice}"
        raise CharRNNError(f"There is no {folder / TEXT}. {advice}")
    stamp = stored.read_stamp(folder)
    made_with = stamp.made_from.options if stamp else {"verbatim": True}
    held_out = {name: True for name in ("val_data", "test_data") if getattr(options, name)}
    for name, value in (options.reading | held_out).items():
        if name != "encoding" and made_with.get(name) != value:
            raise CharRNNError(f"--{name} needs {folder / TEXT}, which is missing. Restore it.")
    if stamp:
        return stored.load(folder, stamp)

    tokenizer, ids = read_ids(folder / VOCAB, folder / IDS)
    if not _ids_fit(ids, tokenizer) or END in tokenizer.ids:
        raise CharRNNError(f"{folder / IDS} doesn't match {VOCAB}. Restore {TEXT} to rebuild them.")
    counts, digest = count_ids(ids, len(tokenizer)), stored.contents_hash(folder, has_records=False)
    return Corpus(folder, tokenizer, ids, counts, digest, digest, Cleaning(verbatim=True))


def _cache_key(parts: list[Part], options: DataOptions, loader_key: str) -> CacheKey:
    files = [path for part in parts for path in part.files]
    all_files = [*files, *map(tokens_file, filter(is_hdf5, files))]
    sources = stored.fingerprint((_relative_name(path, options), path) for path in all_files)
    if len(files) > 1 or any(readers.is_archive(path.name) for path in files):
        # The flags and the file names together decide which files are held out.
        sources += f"{[len(part.files) for part in parts]}{undecided_parts(options)}"
    return CacheKey(options.reading, sources, _READERS_VERSION, loader_key)


def _relative_name(path: Path, options: DataOptions) -> str:
    """The part of a file's path that --members, labels and splits depend on."""
    folders = (folder for folder in map(Path, options.all_sources) if folder in path.parents)
    name = next((path.relative_to(folder) for folder in folders), Path(path.name)).as_posix()
    return path.absolute().parent.name + name if options.label_by == "folder" else name
