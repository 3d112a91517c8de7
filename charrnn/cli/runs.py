"""charrnn runs"""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from charrnn.cli.flags import Parser, take
from charrnn.cli.output import duration, json_line, printable
from charrnn.config.options import Options, option
from charrnn.errors import CharRNNError
from charrnn.store.run_folder import RunFolder, RunRecord

log = logging.getLogger(__name__)

_NOT_SETTINGS = {"save_dir", "log_dir", "resume", "data_dir"}


@dataclass(frozen=True)
class Flags(Options):
    save_dir: tuple[str, ...] = option(
        (), "Save folders, or a folder of them; left out, `save`.", path=True
    )
    json: bool = option(False, "Print JSON.")


def add_flags(parser: Parser) -> None:
    parser.add_options(Flags)
    parser.add_argument("folders", nargs="*", metavar="PATH", help="The same as --save_dir.")


def run(options: dict[str, Any], prog: str) -> None:
    names = options.pop("folders", [])
    flags: Flags = take(options, Flags)
    names = [*flags.save_dir, *names] or ["save"]
    found = dict(each for name in names for each in _runs_in(Path(name)))
    if not found:
        raise CharRNNError(f"There is no run in {', '.join(names)}. Name a folder that has one.")
    rows = _rows(found)
    if flags.json:
        print(json_line(rows))
    else:
        _print_table(rows)


def _runs_in(path: Path) -> list[tuple[Path, RunRecord]]:
    """Oldest first."""
    found = []
    for top in map(RunFolder, [path, *sorted(each.parent for each in path.glob("*/run.json"))]):
        for folder in [*top.earlier_runs(), top]:
            try:
                record = folder.read_record()
            except CharRNNError as error:
                log.warning("%s", error)
                continue
            if record:
                if record.state == "running" and not folder.is_in_use():  # it was killed
                    record.state = "stopped"
                found.append((folder.path, record))
    return found


def _rows(found: dict[Path, RunRecord]) -> list[dict[str, Any]]:
    plans = [_settings(record) for record in found.values()]
    names = dict.fromkeys(name for plan in plans for name in plan)
    differing = [name for name in names if any(p.get(name) != plans[0].get(name) for p in plans)]
    # The newest run that was validated sets the standard for the rest.
    validated = [record for record in found.values() if record.best_val_loss is not None]
    standard = max(validated, key=lambda record: record.started).validation if validated else None
    return [
        {
            "path": str(path),
            "state": record.state,
            "step": record.step,
            "seconds": record.seconds,
            "best_val_loss": record.best_val_loss,
            "test_loss": record.test_loss,
            "validation": record.validation,
            "comparable": record.validation is not None and record.validation == standard,
            "settings": {name: plan.get(name) for name in differing},
        }
        for (path, record), plan in zip(found.items(), plans, strict=True)
    ]


def _settings(record: RunRecord) -> dict[str, Any]:
    sources = [Path(name).name for name in record.plan["data"] or [record.plan["data_dir"]]]
    data = sources[0] + (f"+{len(sources) - 1}" if len(sources) > 1 else "")
    settings = {name: value for name, value in record.plan.items() if name not in _NOT_SETTINGS}
    return settings | {"data": data, "sha256": record.data_sha256[:6]}


def _print_table(rows: list[dict[str, Any]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in ("run", "state", "steps", "time", "best val_loss", "settings that differ"):
        table.add_column(heading, overflow="fold")
    apart = [row["best_val_loss"] is not None and not row["comparable"] for row in rows]
    for row, is_apart in zip(rows, apart, strict=True):
        loss = "-" if row["best_val_loss"] is None else f"{row['best_val_loss']:.4f}"
        settings = " ".join(f"{n}={v}" for n, v in row["settings"].items() if v not in (None, []))
        time = duration(row["seconds"])
        cells = (
            row["path"],
            row["state"],
            f"{row['step']:,}",
            time,
            loss + " *" * is_apart,
            settings,
        )
        table.add_row(*(Text(printable(cell)) for cell in cells))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
    if any(apart):
        print("* Not comparable with the unmarked losses: measured on other validation text.")
