"""Callbacks that write a run down: its two logs, and TensorBoard's events."""

import json
import logging
import math
import re
import time
from contextlib import suppress
from pathlib import Path

from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from charrnn.events import Event, Sampled, Started, Stepped
from charrnn.store.run_folder import RunFolder

log = logging.getLogger(__name__)

_CURVES = {"train_loss", "val_loss", "learning_rate", "gradient_norm", "chars_per_second"}


class FolderLogs:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def __call__(self, event: Event) -> None:
        match event:
            case Started():
                self._folder.metrics.rewind(event.step)
                self._folder.samples.rewind(event.step)
            case Stepped():
                self._folder.metrics.append(_measured(event))
            case Sampled():
                self._folder.samples.append(_measured(event) | {"checked": True})


class TensorBoardLog:
    """The curves are not worth a run: if they can't be written, training goes on without them."""

    def __init__(self) -> None:
        self._writer: RecordWriter | None = None

    def __call__(self, event: Event) -> None:
        try:
            match event:
                case Started():
                    self._open(Path(event.options.log_dir, event.name))
                    settings = json.dumps(event.options.shared(), indent=1)
                    self._write(event.step, _as_text("settings", settings))
                case Stepped():
                    figures = _measured(event).items()
                    self._write(event.step, *(scalar_pb(*f) for f in figures if f[0] in _CURVES))
                case Sampled():
                    self._write(event.step, _as_text("sample", event.text))
        except OSError as error:
            log.warning("TensorBoard's log ends here: %s.", error.strerror)
            self.close()

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            with suppress(OSError):
                writer.close()

    def _open(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        name = f"events.out.tfevents.{time.time():.6f}.charrnn"
        self._writer = RecordWriter((folder / name).open("xb"))
        version = event_pb2.Event(wall_time=time.time(), file_version="brain.Event:2")
        self._writer.write(version.SerializeToString())

    def _write(self, step: int, *summaries: summary_pb2.Summary) -> None:
        if self._writer:
            event = event_pb2.Event(wall_time=time.time(), step=step)
            event.summary.value.extend(value for each in summaries for value in each.value)
            self._writer.write(event.SerializeToString())
            self._writer.flush()


def _as_text(name: str, text: str) -> summary_pb2.Summary:
    """TensorBoard reads Markdown, in which an indented block stays text."""
    return text_pb(name, re.sub(r"(^|\r\n?|\n)", r"\1    ", text))


def _measured(event: Event) -> dict[str, object]:
    return {name: value for name, value in vars(event).items() if value not in (None, math.inf)}
