"""charrnn prepare"""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from charrnn.cli.flags import Parser, take
from charrnn.cli.output import json_line, printable, size_of
from charrnn.cli.transfer_bar import TransferBar
from charrnn.config import DataOptions
from charrnn.config.options import Options, option
from charrnn.data import cache, hdf5
from charrnn.data.corpus import Corpus, Splits
from charrnn.data.example import default_source
from charrnn.data.vocabulary import describe

_RARE_BELOW = 10


@dataclass(frozen=True)
class Flags(Options):
    json: bool = option(False, "Print JSON.")
    clear: bool = option(False, "Remove this corpus's cache and downloads.")
    hdf5: str | None = option(
        None, "Also write torch-rnn's OUT.h5, with OUT.json beside it.", path=True
    )


def add_flags(parser: Parser) -> None:
    parser.add_options(DataOptions)
    parser.add_options(Flags)


def run(options: dict[str, Any], prog: str) -> None:
    flags: Flags = take(options, Flags)
    data = DataOptions.of(
        options if options.keys() & {"data", "data_dir"} else options | default_source()
    )
    if flags.clear:
        removed = list(map(str, cache.clear(data)))
        lines = [f"Removed {path}" for path in removed] or [
            "There is no cache made with just these flags."
        ]
        print(json_line({"removed": removed}) if flags.json else printable("\n".join(lines)))
        return
    if flags.hdf5:
        hdf5.check_output(Path(flags.hdf5))
    with closing(TransferBar()) as bar:
        corpus = cache.prepare(data, bar)
    splits = corpus.split(data.val_frac, data.test_frac)
    if flags.hdf5:
        hdf5.write_hdf5(corpus, splits, Path(flags.hdf5))
    print(json_line(_figures(corpus, splits)) if flags.json else printable(_report(corpus, splits)))


def _rare(corpus: Corpus) -> list[int]:
    """The ids of characters seen too seldom to learn, the rarest first."""
    return [at for at, count in enumerate(corpus.counts) if count < _RARE_BELOW][::-1]


def _figures(corpus: Corpus, splits: Splits) -> dict[str, Any]:
    return {
        "chars": corpus.chars,
        "vocab_size": len(corpus.vocabulary),
        "records": corpus.records,
        "sha256": corpus.sha256,
        "splits": {
            name: {"chars": part.chars, "records": part.records}
            for name, part in splits._asdict().items()
        },
        "rare": {corpus.vocabulary.names[at]: corpus.counts[at] for at in _rare(corpus)},
        "cache": str(corpus.folder),
    }


def _report(corpus: Corpus, splits: Splits) -> str:
    chars = corpus.vocabulary.chars
    rare = [chars[at] for at in _rare(corpus)]
    rows = {"Text": size_of(corpus), "Vocabulary": f"{len(chars):,} tokens: {describe(chars, 16)}"}
    if rare:
        rows["Rare"] = f"{len(rare):,} seen under {_RARE_BELOW} times: {describe(rare)}"
    rows |= dict(zip(("Training", "Validation", "Test"), map(size_of, splits), strict=True))
    rows |= {"SHA-256": corpus.sha256, "Cache": str(corpus.folder)}
    return "\n".join(f"{name:<11} {value}" for name, value in rows.items())
