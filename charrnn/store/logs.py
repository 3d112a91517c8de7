"""The run's two logs, metrics.jsonl and samples.jsonl: one JSON object on each line."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from charrnn.errors import CharRNNError
from charrnn.files import write_bytes


def read_log(path: Path) -> list[dict[str, Any]]:
    """The rows of a JSON Lines log, less any that a crash tore."""
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict) and "step" in row]


def append_to_log(path: Path, row: dict[str, Any]) -> None:
    try:
        with path.open("ab") as file:
            file.write(_line(row))
    except OSError as error:
        raise CharRNNError(f"Can't write {path}: {error.strerror}.") from error


def rewind_log(path: Path, step: int) -> None:
    """Drop the rows after `step`, which a resumed run is about to write again."""
    write_bytes(path, b"".join(_line(row) for row in read_log(path) if row["step"] <= step))


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row, ensure_ascii=False).encode() + b"\n"
