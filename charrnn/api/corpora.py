"""Working with a corpus without training: its statistics and its cache."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from charrnn.api.keywords import DataFlags, PathName, takes_flags
from charrnn.data import cache, words
from charrnn.data.corpus import Corpus, count_ids, preview, write_text
from charrnn.data.examples import with_example
from charrnn.data.hdf5 import check_output, write_hdf5
from charrnn.data.loader import read_corpus
from charrnn.data.splits import choose_split
from charrnn.errors import CharRNNError
from charrnn.events import Callback, Event, Size, ignore
from charrnn.files import check_write
from charrnn.options import DataOptions
from charrnn.project import errors_located_in, find_file


@dataclass(frozen=True)
class Prepared:
    size: Size
    splits: dict[str, Size]  # train, val and test
    counts: dict[str, int]  # how often each token occurs, in the order of the ids
    sha256: str
    cache: Path
    preview: tuple[str, ...]  # the first few lines or records


@takes_flags(DataOptions)
def prepare(
    *,
    output: PathName | None = None,
    hdf5: PathName | None = None,
    callbacks: Iterable[Callback] = (),
    **flags: Unpack[DataFlags],
) -> Prepared:
    """Read a corpus into the cache, as `charrnn prepare` does."""
    options, listeners = with_example(DataOptions.of(flags)), list(callbacks)

    def on_event(event: Event) -> None:
        for listener in listeners:
            listener(event)

    if hdf5:
        if options.tokens == "word":
            raise CharRNNError("The HDF5 format stores only characters. Remove --hdf5 or --tokens.")
        check_output(Path(hdf5))
        options = options.with_defaults(val_spread=False)  # torch-rnn holds out the text's end.
    corpus = read_with_loader(options, on_event)
    for name in filter(None, (output, hdf5)):
        check_write(Path(name), named=True, inputs=cache.files_of(options))
    split = choose_split(corpus, options)
    splits = split.streams(corpus)
    if output:
        write_text(corpus, Path(output))
    if hdf5:
        write_hdf5(corpus, splits, Path(hdf5))
    sizes = {name: Size(part.chars, part.records) for name, part in splits._asdict().items()}
    tokenizer, counts = words.tokenizer_for(corpus, split, options), corpus.counts
    if tokenizer.has_words:
        parts = words.splits_for(corpus, split, tokenizer)
        counts = count_ids(np.concatenate([part.ids for part in parts]), len(tokenizer))
    return Prepared(
        size=Size(corpus.chars, corpus.records),
        splits=sizes,
        counts=dict(zip(tokenizer.names, counts, strict=True)),
        sha256=corpus.sha256,
        cache=corpus.folder,
        preview=preview(corpus),
    )


@takes_flags(DataOptions)
def clear_cache(**flags: Unpack[DataFlags]) -> list[Path]:
    """Remove a corpus's cache and downloads, and return what was removed."""
    return cache.clear(with_example(DataOptions.of(flags)))


def read_with_loader(options: DataOptions, on_event: Callback = ignore) -> Corpus:
    file = find_file("utils.py")
    with errors_located_in(file.path if file.is_edited else None):
        return read_corpus(file, options, on_event)
