"""charrnn sample"""

import itertools
import logging
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import charrnn
from charrnn import CharRNNError
from charrnn.cli.flags import Flags, Parser, take
from charrnn.cli.output import as_model_reads, json_line, show
from charrnn.files import replacing
from charrnn.options import SampleOptions
from charrnn.options.commands import ModelAndNetwork
from charrnn.options.declaring import option

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OwnOptions(ModelAndNetwork):
    prime_file: str | None = option(
        None, "Read the prime from this UTF-8 file; `-` is stdin.", path=True
    )
    output: str | None = option(None, "Write to this file, in UTF-8.", path=True)
    json: bool = option(
        False, "One sample a line, as JSON with its `text`, `log_prob` and `quoted` share."
    )
    interactive: bool = option(False, "Load once, and write turn by turn at a prompt.")


def add_flags(parser: Parser) -> None:
    parser.add_options(SampleOptions)
    parser.add_options(OwnOptions)


def run(flags: Flags, prog: str) -> None:
    own = take(flags, OwnOptions)
    SampleOptions.of(flags)
    if own.prime_file and "prime" in flags:
        raise CharRNNError("Give --prime or --prime_file, not both.")
    if own.interactive and (own.json or own.output or "num_samples" in flags):
        raise CharRNNError("--interactive can't go with --json, --output or --num_samples.")
    model = charrnn.load(own.save_dir, own.network)
    flags = as_model_reads(model, flags)
    if "\\n" in flags.get("prime", "") and "\\" in model.vocabulary:
        log.warning("The prime's \\n is a backslash and an n. In bash, a line break is $'\\n'.")
    if own.prime_file:
        flags["prime"] = _read_prime(own.prime_file, model.reads_bytes)
    if own.interactive:
        from charrnn.cli.conversation import converse  # slow to import

        converse(model, flags)
        return

    pieces = _pieces(model, flags, own.json)
    encoding = "latin-1" if model.reads_bytes and not own.json else "utf-8"
    if not own.output and sys.stdout.isatty():
        show(pieces, encoding)
        return
    read = map(Path, filter(None, [own.prime_file, flags.get("word_list")]))
    inputs = itertools.chain(read, model.input_files(flags.get("data")))
    output = replacing(Path(own.output), named=True, inputs=inputs) if own.output else None
    with output or nullcontext(sys.stdout.buffer) as file:
        for piece in pieces:
            file.write(piece.encode(encoding))
            file.flush()


def _pieces(model: charrnn.LanguageModel, flags: Flags, as_json: bool) -> Iterator[str]:
    if as_json:
        yield from _as_json(model, flags)
    elif flags.get("num_samples", 1) == 1:
        piece = ""
        for piece in model.stream(**flags):
            yield piece
        yield _closing(piece, flags)
    else:
        between = "-" * 40 + "\n"
        if model.has_records:
            between = "\n" if "\n" in model.vocabulary else ""
        for count, sample in enumerate(model.samples(**flags)):
            yield f"{between if count else ''}{sample}{_closing(sample, flags)}"


def _closing(text: str, flags: Flags) -> str:
    return "" if "lines" in flags and text.endswith("\n") else "\n"


def _as_json(model: charrnn.LanguageModel, flags: Flags) -> Iterator[str]:
    samples, has_text = model.samples(**flags), True
    for sample in samples:
        try:
            quoted = model.quoted(sample, flags.get("data")) if has_text else None
        except CharRNNError as error:
            log.warning("`quoted` is null. %s", error)
            quoted, has_text = None, False
        row = {"text": sample, "log_prob": sample.log_prob, "quoted": quoted}
        yield json_line(row | ({"label": sample.label} if sample.label else {})) + "\n"


def _read_prime(name: str, as_bytes: bool) -> str:
    if name == "-" and sys.stdin is None:
        raise CharRNNError("--prime_file - reads standard input, which is closed.")
    try:
        content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        return content.decode("latin-1" if as_bytes else "utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise CharRNNError(f"Can't read the prime from {name}: {error}.") from error
