"""charrnn runs"""

import dataclasses
import sys
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table
from rich.text import Text

import charrnn
from charrnn.cli.flags import Flags, Parser, take
from charrnn.cli.output import duration, json_line, printable
from charrnn.options.declaring import Options, option


@dataclass(frozen=True)
class OwnOptions(Options):
    save_dir: tuple[str, ...] = option(
        (), "Save folders, or a folder of them; left out, `save`.", path=True
    )
    json: bool = option(False, "Print JSON.")


def add_flags(parser: Parser) -> None:
    parser.add_options(OwnOptions)
    parser.add_argument("folders", nargs="*", metavar="PATH", help="The same as --save_dir.")


def run(flags: Flags, prog: str) -> None:
    own = take(flags, OwnOptions)
    names = [*own.save_dir, *flags.get("folders", [])] or ["save"]
    if not (runs := charrnn.runs(*names)):
        message = f"There is no run in {', '.join(names)}. Name a folder that has one."
        raise charrnn.CharRNNError(message)
    if own.json:
        print(json_line(list(map(dataclasses.asdict, runs))))
    else:
        print_table(runs)


def print_table(runs: list[charrnn.Run]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in ("run", "start", "state", "steps", "time", "val_loss", "settings that differ"):
        table.add_column(heading, overflow="fold")
    runs = sorted(runs)
    apart = [run.best_val_loss is not None and not run.comparable for run in runs]
    for run, is_apart in zip(runs, apart, strict=True):
        loss = "-" if run.best_val_loss is None else f"{run.best_val_loss:.4f}"
        loss += " *" if is_apart else " best" if run.rank == 1 else ""
        settings = " ".join(f"{n}={v}" for n, v in run.settings.items() if v not in (None, ()))
        state = "diverged" if run.diverged else run.state
        cells = run.path, run.start, state, f"{run.step:,}", duration(run.seconds)
        table.add_row(*(Text(printable(cell)) for cell in (*cells, loss, settings)))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
    if any(apart):
        print("* Not comparable with the unmarked losses: measured on other validation text.")
