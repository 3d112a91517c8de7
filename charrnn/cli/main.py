"""`charrnn COMMAND`: choosing the command, and turning errors into messages."""

import argparse
import atexit
import gc
import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from charrnn import __version__
from charrnn.cli.flags import Parser, parse
from charrnn.cli.output import printable, redirect_to_null
from charrnn.errors import CharRNNError, is_closed_pipe
from charrnn.project import started_script


class Command(NamedTuple):
    # The module has `add_NAME_flags` and `run_NAME`. It is imported only when the command runs, so
    # that sampling starts quickly.
    module: str
    summary: str
    examples: str = ""  # Each line has some flags, and after " # " what they do.


COMMANDS = {
    "train": Command(
        "train",
        "Train a model, resume a run or fine-tune a model.",
        """--data poems.txt # train on a text
        --data names.txt --records line # learn a list
        --data book.txt --minutes 10 # train for longer
        --resume # continue after a stop""",
    ),
    "sample": Command(
        "sample",
        "Generate text from a trained model.",
        """ # use the model in save/
        --prime "The " # continue a prompt
        --rhyme ABAB --syllables 8 # write verse
        --num_samples 20 # list new records
        --interactive # take turns""",
    ),
    "evaluate": Command("evaluate", "Score a text, or each of its lines."),
    "prepare": Command("tools", "Read a text into the cache, and describe it."),
    "sweep": Command("train", "Train every combination of some flags' values, and compare them."),
    "runs": Command("tools", "Compare the runs in save folders."),
    "export": Command("tools", "Write a model as an HTML page, JavaScript, ONNX or a model file."),
}


def main(argv: Sequence[str] | None = None, *, script: str | None = None) -> int:
    """If a `script` calls this, the four top-level files beside it are used (project.py)."""
    _set_up_streams()
    # Importing a framework creates a million objects, which the collector would keep scanning.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    log, handler = logging.getLogger("charrnn"), _Notes()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    words = list(sys.argv[1:] if argv is None else argv)
    token = started_script.set((f"{words[0]}.py", Path(script).absolute()) if script else None)
    try:
        if sys.stdout is None:
            raise CharRNNError(
                f"Standard output is closed. To discard it, send it to {os.devnull}."
            )
        status = _run(words, Path(script).name if script else None)
        sys.stdout.flush()
        return status
    except (CharRNNError, OSError) as error:
        if is_closed_pipe(error):  # The reader has all that it wants, as with `| head`.
            redirect_to_null(sys.stdout)
            return 0
        log.error("Error: %s", error)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
        started_script.reset(token)


def parser_for(name: str, prog: str | None = None) -> Parser:
    command, prog = COMMANDS[name], prog or f"charrnn {name}"
    start = f"python {prog}" if prog.endswith(".py") else prog
    lines = [command.summary, "\nExamples:"] if command.examples else [command.summary]
    for example in command.examples.splitlines():
        flags, _, purpose = example.partition(" # ")
        lines.append(f"  {f'{start} {flags.strip()}':<51}# {purpose}")
    parser = Parser(prog, "\n".join(lines))
    getattr(_module_of(name), f"add_{name}_flags")(parser)
    return parser


def _module_of(name: str) -> ModuleType:
    return importlib.import_module(f"charrnn.cli.{COMMANDS[name].module}")


def _run(words: list[str], prog: str | None) -> int:
    if not words or words[0] not in COMMANDS:
        overview = argparse.ArgumentParser(
            "charrnn", description="Train and use character-level RNNs."
        )
        overview.error = Parser("charrnn").error  # type: ignore[method-assign]
        overview.add_argument("--version", action="version", version=f"charrnn {__version__}")
        commands = overview.add_subparsers(metavar="COMMAND")
        for name, command in COMMANDS.items():
            commands.add_parser(name, help=command.summary)
        overview.parse_args(words[:1] or ["--help"])
    parser = parser_for(words[0], prog)
    run = getattr(_module_of(words[0]), f"run_{words[0]}")
    return int(run(parse(parser, words[1:]), parser.prog) or 0)


def _skip_last_collection() -> None:
    """This makes the exit quicker. Triton, which PyTorch imports, would report it as a leak."""
    if "triton" not in sys.modules:
        gc.freeze()


def _set_up_streams() -> None:
    """A file or a pipe gets UTF-8 whatever the locale; a console shows what it can."""
    if sys.stderr is None:  # It is closed, and print would then send the notes to stdout.
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A progress bar replaces sys.stderr while it is shown, so that is looked up each time.
        print(printable(record.getMessage()), file=sys.stderr)
