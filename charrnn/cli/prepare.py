"""charrnn prepare"""

from contextlib import closing
from dataclasses import dataclass

import charrnn
from charrnn.cli.flags import Flags, Parser, take
from charrnn.cli.output import json_line, one_line, printable, size_of
from charrnn.cli.transfer_bar import TransferBar
from charrnn.errors import describe
from charrnn.options import DataOptions
from charrnn.options.declaring import Options, option

_RARE_BELOW = 10


@dataclass(frozen=True)
class OwnOptions(Options):
    json: bool = option(False, "Print JSON.")
    clear: bool = option(False, "Remove this corpus's cache and downloads.")
    output: str | None = option(
        None, "Also write the cleaned text, with a blank line between records.", path=True
    )
    hdf5: str | None = option(
        None, "Also write torch-rnn's OUT.h5, with OUT.json beside it.", path=True
    )


def add_flags(parser: Parser) -> None:
    parser.add_options(DataOptions)
    parser.add_options(OwnOptions)


def run(flags: Flags, prog: str) -> None:
    own = take(flags, OwnOptions)
    if own.clear:
        if own.output or own.hdf5:
            raise charrnn.CharRNNError("--clear writes nothing. Leave it out, or give it alone.")
        removed = list(map(str, charrnn.clear_cache(**flags)))
        lines = [f"Removed {path}" for path in removed] or [
            "There is no cache made with just these flags."
        ]
        print(json_line({"removed": removed}) if own.json else printable("\n".join(lines)))
        return
    with closing(TransferBar()) as bar:
        corpus = charrnn.prepare(output=own.output, hdf5=own.hdf5, callbacks=[bar], **flags)
    print(json_line(_figures(corpus)) if own.json else printable(_report(corpus)))


def _rare(corpus: charrnn.Prepared) -> dict[str, int]:
    """The tokens seen too seldom to learn, the rarest first."""
    return {token: count for token, count in reversed(corpus.counts.items()) if count < _RARE_BELOW}


def _figures(corpus: charrnn.Prepared) -> dict[str, object]:
    return {
        "chars": corpus.size.chars,
        "vocab_size": len(corpus.counts),
        "records": corpus.size.records,
        "sha256": corpus.sha256,
        "splits": {name: size._asdict() for name, size in corpus.splits.items()},
        "rare": _rare(corpus),
        "cache": str(corpus.cache),
        "preview": corpus.preview,
    }


def _report(corpus: charrnn.Prepared) -> str:
    tokens, rare = list(corpus.counts), list(_rare(corpus))
    rows = {
        "Text": size_of(corpus.size),
        "Starts": f"\n{'':<12}".join(map(one_line, corpus.preview)),
        "Vocabulary": f"{len(tokens):,} tokens: {describe(tokens, 16)}",
    }
    if rare:
        rows["Rare"] = f"{len(rare):,} seen under {_RARE_BELOW} times: {describe(rare)}"
    sizes = map(size_of, corpus.splits.values())
    rows |= dict(zip(("Training", "Validation", "Test"), sizes, strict=True))
    rows |= {"SHA-256": corpus.sha256, "Cache": str(corpus.cache)}
    return "\n".join(f"{name:<11} {value}" for name, value in rows.items())
