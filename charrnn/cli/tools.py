"""The commands for before and after training: `charrnn prepare`, `runs` and `export`.

`display` is imported only where it is used, because rich is slow to import.
"""

import dataclasses
import logging
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import charrnn
from charrnn.cli.flags import Flags, Parser, take
from charrnn.cli.output import json_line, printable
from charrnn.cli.summary import format_preview, format_size
from charrnn.errors import CharRNNError, describe
from charrnn.files import check_write
from charrnn.options import DataOptions
from charrnn.options.base import Options, option
from charrnn.options.sample import ExportOptions

log = logging.getLogger(__name__)

_MIN_TOKEN_COUNT = 10  # A token that occurs less often is too rare to learn.


@dataclass(frozen=True)
class PrepareOptions(Options):
    json: bool = option(False, "Print JSON.", group="Output")
    clear: bool = option(
        False, "Remove the cache and the downloads of this corpus.", group="Output"
    )
    output: str | None = option(
        None,
        "Also write the cleaned text, with a blank line between records.",
        group="Output",
        tags=["path"],
    )
    hdf5: str | None = option(
        None,
        "Also write the corpus in torch-rnn's format, as OUT.h5 and OUT.json.",
        group="Output",
        tags=["path"],
    )


def add_prepare_flags(parser: Parser) -> None:
    parser.add_options(DataOptions)
    parser.add_options(PrepareOptions)


def run_prepare(flags: Flags, prog: str) -> None:
    from charrnn.cli.display import ReadingProgress

    options = take(flags, PrepareOptions)
    if options.clear:
        if options.output or options.hdf5:
            raise CharRNNError("--clear writes nothing. Remove --clear, or --output and --hdf5.")
        removed = [str(path) for path in charrnn.clear_cache(**flags)]
        report = "\n".join(f"Removed {path}" for path in removed)
        report = report or "There is no cache that was made with exactly these flags."
        print(json_line({"removed": removed}) if options.json else printable(report))
        return
    with closing(ReadingProgress()) as progress:
        corpus = charrnn.prepare(
            output=options.output, hdf5=options.hdf5, callbacks=[progress], **flags
        )
    print(json_line(_corpus_stats(corpus)) if options.json else printable(_corpus_report(corpus)))


def _rare_tokens(corpus: "charrnn.Prepared") -> dict[str, int]:
    """Return the counts of the rare tokens, with the rarest first."""
    counts = reversed(corpus.counts.items())
    return {token: count for token, count in counts if count < _MIN_TOKEN_COUNT}


def _corpus_stats(corpus: "charrnn.Prepared") -> dict[str, object]:
    return {
        "chars": corpus.size.chars,
        "vocab_size": len(corpus.counts),
        "records": corpus.size.records,
        "sha256": corpus.sha256,
        "splits": {name: size._asdict() for name, size in corpus.splits.items()},
        "rare": _rare_tokens(corpus),
        "cache": str(corpus.cache),
        "preview": corpus.preview,
    }


def _corpus_report(corpus: "charrnn.Prepared") -> str:
    tokens, rare = list(corpus.counts), list(_rare_tokens(corpus))
    rows = {
        "Text": format_size(corpus.size),
        "Preview": f"\n{'':<12}".join(map(format_preview, corpus.preview)),
        "Vocabulary": f"{len(tokens):,} tokens: {describe(tokens, 16)}",
    }
    if rare:
        rows["Rare"] = f"{len(rare):,} seen fewer than {_MIN_TOKEN_COUNT} times: {describe(rare)}"
    for name, size in zip(("Training", "Validation", "Test"), corpus.splits.values(), strict=True):
        rows[name] = format_size(size)
    rows |= {"SHA-256": corpus.sha256, "Cache": str(corpus.cache)}
    return "\n".join(f"{name:<11} {value}" for name, value in rows.items())


@dataclass(frozen=True)
class RunsOptions(Options):
    save_dir: tuple[str, ...] = option(
        (),
        "Save folders, or a folder that contains them. The default is `save`.",
        group="Files",
        tags=["path"],
    )
    json: bool = option(False, "Print JSON.", group="Output")
    plot: str | None = option(
        None, "Also plot the runs' loss curves in this SVG file.", group="Output", tags=["path"]
    )


def add_runs_flags(parser: Parser) -> None:
    parser.add_options(RunsOptions)
    parser.add_argument("folders", nargs="*", metavar="PATH", help="The same as --save_dir.")


def run_runs(flags: Flags, prog: str) -> None:
    from charrnn.cli.display import print_runs

    options = take(flags, RunsOptions)
    folders = [*options.save_dir, *flags.get("folders", [])] or ["save"]
    runs = charrnn.runs(*folders, plot=options.plot)
    if not runs:
        raise CharRNNError(f"There is no run in {', '.join(folders)}. Name a folder that has one.")
    if options.json:
        print(json_line([dataclasses.asdict(run) for run in runs]))
    else:
        print_runs(runs)
    if options.plot:
        log.info("Wrote %s.", options.plot)


def add_export_flags(parser: Parser) -> None:
    parser.add_options(ExportOptions)


def run_export(flags: Flags, prog: str) -> None:
    options = ExportOptions.of(flags)
    extension = "mjs" if options.chosen_format == "js" else options.chosen_format
    output = Path(options.output or f"model.{extension}")
    check_write(output, named=bool(options.output))
    model = charrnn.load(options.save_dir, options.network)
    for path in model.export(output, options.chosen_format, options.title, public=options.public):
        size = f" ({path.stat().st_size / 1e6:.1f} MB)" if path == output and path.is_file() else ""
        log.info("Wrote %s%s.", path, size)
