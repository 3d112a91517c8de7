"""charrnn sample"""

import codecs
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import charrnn
from charrnn import CharRNNError
from charrnn.cli.flags import Flags, Parser, take
from charrnn.cli.output import as_bytes_text, json_line, printable
from charrnn.files import user_output
from charrnn.options import SampleOptions
from charrnn.options.commands import OUTPUT, ModelAndNetwork
from charrnn.options.declaring import option


@dataclass(frozen=True)
class OwnOptions(ModelAndNetwork):
    prime_file: str | None = option(
        None, "Read the prime from this UTF-8 file; `-` is stdin.", path=True
    )
    output: str | None = option(None, "Write to this file, in UTF-8.", OUTPUT, path=True)
    json: bool = option(False, "One sample a line, as JSON with its `text` and `log_prob`.")


def add_flags(parser: Parser) -> None:
    parser.add_options(SampleOptions)
    parser.add_options(OwnOptions)


def run(flags: Flags, prog: str) -> None:
    own = take(flags, OwnOptions)
    SampleOptions.of(flags)
    if own.prime_file and "prime" in flags:
        raise CharRNNError("Give --prime or --prime_file, not both.")
    model = charrnn.load(own.save_dir, own.network)
    if model.reads_bytes:
        flags |= {name: as_bytes_text(flags[name]) for name in flags.keys() & {"prime", "stop"}}
    if own.prime_file:
        flags["prime"] = _read_prime(own.prime_file, model.reads_bytes)

    pieces = _pieces(model, flags, own.json)
    encoding = "latin-1" if model.reads_bytes and not own.json else "utf-8"
    if not own.output and sys.stdout.isatty():
        _show(codecs.iterdecode((piece.encode(encoding) for piece in pieces), "utf-8", "replace"))
        return
    with user_output(Path(own.output)) if own.output else nullcontext(sys.stdout.buffer) as file:
        for piece in pieces:
            file.write(piece.encode(encoding))
            file.flush()


def _pieces(model: charrnn.LanguageModel, flags: Flags, as_json: bool) -> Iterator[str]:
    if as_json:
        for sample in model.samples(**flags):
            yield json_line({"text": sample, "log_prob": sample.log_prob}) + "\n"
    elif flags.get("num_samples", 1) == 1:
        yield from model.stream(**flags)
        yield "\n"
    else:
        between = "-" * 40 + "\n"
        if model.has_records:
            between = "\n" if "\n" in model.vocabulary else ""
        for count, sample in enumerate(model.samples(**flags)):
            yield f"{between if count else ''}{sample}\n"


def _show(pieces: Iterable[str]) -> None:
    for piece in pieces:
        print(printable(piece.replace("\r", "")), end="", flush=True)


def _read_prime(name: str, as_bytes: bool) -> str:
    if name == "-" and sys.stdin is None:
        raise CharRNNError("--prime_file - reads standard input, which is closed.")
    try:
        content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        return content.decode("latin-1" if as_bytes else "utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise CharRNNError(f"Can't read the prime from {name}: {error}.") from error
