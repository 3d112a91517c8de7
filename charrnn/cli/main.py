"""`charrnn COMMAND`: choose the command, and turn what goes wrong into a message."""

import argparse
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from charrnn import __version__
from charrnn.cli.flags import Parser, parse
from charrnn.cli.output import discard, printable
from charrnn.errors import CharRNNError

COMMANDS = {
    "train": "Train a model, resume a run or fine-tune one.",
    "sample": "Generate text.",
    "evaluate": "Score a text, or each of its lines.",
    "prepare": "Read a corpus into the cache, and report on it.",
    "sweep": "Train every combination of some flags' values, and compare them.",
    "runs": "Compare the runs in save folders.",
    "export": "Write a model as ONNX, as a web page, or as a model file.",
}


def main(
    argv: Sequence[str] | None = None, *, prog: str | None = None, beside: str | None = None
) -> int:
    """A model.py `beside` the calling script is what --network means when it is left out."""
    _set_up_streams()
    log, handler = logging.getLogger("charrnn"), _Notes()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        words = list(sys.argv[1:] if argv is None else argv)
        if sys.stdout is None:
            raise CharRNNError(
                f"Standard output is closed. To discard it, send it to {os.devnull}."
            )
        status = _run(words, prog, beside)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as in `| head`; the reader has all it wants
        discard(sys.stdout)
        return 0
    except (CharRNNError, OSError) as error:
        log.error("Error: %s", error)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)


def _run(words: list[str], prog: str | None, beside: str | None) -> int:
    if not words or words[0] not in COMMANDS:
        overview = Parser(prog="charrnn", description="Train and use character-level RNNs.")
        overview.add_argument("--version", action="version", version=f"charrnn {__version__}")
        commands = overview.add_subparsers(metavar="COMMAND", parser_class=argparse.ArgumentParser)
        for name, summary in COMMANDS.items():
            commands.add_parser(name, help=summary)
        overview.parse_args(words[:1] or ["--help"])
    # Each command is imported only when it is run, which keeps sampling quick to start.
    command = importlib.import_module(f"charrnn.cli.{words[0]}")
    parser = Parser(prog=prog or f"charrnn {words[0]}", description=COMMANDS[words[0]])
    command.add_flags(parser)
    flags = parse(parser, words[1:])
    if beside and (network := Path(beside).with_name("model.py")).is_file():
        flags.setdefault("network", str(network))
    return int(command.run(flags, parser.prog) or 0)


def _set_up_streams() -> None:
    """A file or a pipe gets UTF-8 whatever the locale; a console shows what it can."""
    if sys.stderr is None:  # it was closed, and print would send notes to stdout
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: while a progress bar is up, it stands in for sys.stderr.
        print(printable(record.getMessage()), file=sys.stderr)
