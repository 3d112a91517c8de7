"""The run's two logs, metrics.jsonl and samples.jsonl: one JSON object on each line."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Generic, Required, TypedDict, TypeVar

import msgspec

from charrnn.files import write_bytes, writing

log = logging.getLogger(__name__)

Figure = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]  # so neither infinite nor NaN


class Metrics(TypedDict, total=False):
    step: Required[int]
    epoch: int
    train_loss: Figure
    val_loss: Figure
    learning_rate: Figure
    chars_per_second: Figure
    seconds: Figure


class Preview(TypedDict, total=False):
    step: Required[int]
    val_loss: Figure
    text: Required[str]
    checked: bool  # against the training text. Before version 3, a sample could quote it.


Row = TypeVar("Row", Metrics, Preview)


@dataclass(frozen=True)
class Log(Generic[Row]):
    path: Path
    row_type: type[Row]

    def read(self) -> list[Row]:
        rows, problems = [], []
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        for number, line in enumerate(lines, start=1):
            try:
                rows.append(msgspec.convert(json.loads(line), self.row_type))
            except msgspec.ValidationError as error:
                problems.append(f"line {number}: {error}")
            except (ValueError, RecursionError):  # a crash tore it
                pass
        if problems:
            log.warning("Left out %d row(s) of %s (%s).", len(problems), self.path, problems[0])
        return rows

    def append(self, values: Mapping[str, object]) -> None:
        """Those of the values that belong in a row."""
        row = {name: values[name] for name in self.row_type.__annotations__ if name in values}
        with writing(self.path), self.path.open("ab") as file:
            file.write(_line(row))

    def rewind(self, step: int) -> None:
        """Drop the rows after `step`, which a resumed run is about to write again."""
        write_bytes(self.path, b"".join(_line(row) for row in self.read() if row["step"] <= step))


def _line(row: Mapping[str, object]) -> bytes:
    return json.dumps(row, ensure_ascii=False).encode("utf-8", "backslashreplace") + b"\n"
