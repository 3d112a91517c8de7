"""charrnn sample"""

import codecs
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from charrnn.api.model import load
from charrnn.cli.flags import OUTPUT, ModelChoice, Parser, take
from charrnn.cli.output import as_bytes_text, json_line, printable
from charrnn.config import SampleOptions
from charrnn.config.options import option
from charrnn.errors import CharRNNError
from charrnn.files import replacing
from charrnn.inference.sampler import Sampler


@dataclass(frozen=True)
class Flags(ModelChoice):
    prime_file: str | None = option(
        None, "Read the prime from this UTF-8 file; `-` is stdin.", path=True
    )
    output: str | None = option(None, "Write to this file, in UTF-8.", OUTPUT, path=True)
    json: bool = option(False, "One sample a line, as JSON with its `text` and `log_prob`.")


def add_flags(parser: Parser) -> None:
    parser.add_options(SampleOptions)
    parser.add_options(Flags)


def run(options: dict[str, Any], prog: str) -> None:
    flags: Flags = take(options, Flags)
    SampleOptions.of(options)
    if flags.prime_file and "prime" in options:
        raise CharRNNError("Give --prime or --prime_file, not both.")
    model = load(flags.save_dir)
    raw_bytes = model._saved.cleaning.raw_bytes
    if raw_bytes:
        options |= {
            name: as_bytes_text(options[name]) for name in options.keys() & {"prime", "stop"}
        }
    if flags.prime_file:
        options["prime"] = _read_prime(flags.prime_file, "latin-1" if raw_bytes else "utf-8-sig")

    pieces = _pieces(model._sampler(**options), flags.json)
    encoding = "latin-1" if raw_bytes and not flags.json else "utf-8"
    if not flags.output and sys.stdout.isatty():
        _show(codecs.iterdecode((piece.encode(encoding) for piece in pieces), "utf-8", "replace"))
        return
    with replacing(Path(flags.output)) if flags.output else nullcontext(sys.stdout.buffer) as file:
        for piece in pieces:
            file.write(piece.encode(encoding))
            file.flush()


def _pieces(sampler: Sampler, as_json: bool) -> Iterator[str]:
    if as_json:
        for sample in sampler.samples():
            yield json_line({"text": sample, "log_prob": sample.log_prob}) + "\n"
    elif sampler.options.num_samples == 1:
        yield from sampler.stream()
        yield "\n"
    else:
        between = "-" * 40 + "\n"
        if sampler.model.has_records:
            between = "\n" if "\n" in sampler.model.vocabulary.ids else ""
        for count, sample in enumerate(sampler.samples()):
            yield f"{between if count else ''}{sample}\n"


def _show(pieces: Iterable[str]) -> None:
    for piece in pieces:
        print(printable(piece.replace("\r", "")), end="", flush=True)


def _read_prime(name: str, encoding: str) -> str:
    try:
        return (sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()).decode(
            encoding
        )
    except (OSError, UnicodeDecodeError) as error:
        raise CharRNNError(f"Can't read the prime from {name}: {error}.") from error
