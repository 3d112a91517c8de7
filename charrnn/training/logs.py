"""Listeners that write a run down: its two logs, and TensorBoard's events."""

import json
import logging
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import tensorflow as tf

from charrnn.store.logs import append_to_log, rewind_log
from charrnn.store.run_folder import RunFolder
from charrnn.training.events import Event, Sampled, Started, Stepped

log = logging.getLogger(__name__)

_METRICS = "step epoch train_loss val_loss learning_rate chars_per_second seconds".split()  # noqa: SIM905
_CURVES = "train_loss val_loss learning_rate gradient_norm chars_per_second".split()  # noqa: SIM905


class FolderLogs:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def __call__(self, event: Event) -> None:
        match event:
            case Started():
                rewind_log(self._folder.metrics, event.step)
                rewind_log(self._folder.samples, event.step)
            case Stepped():
                append_to_log(self._folder.metrics, _measured(event, _METRICS))
            case Sampled():
                append_to_log(self._folder.samples, _measured(event, ["step", "val_loss", "text"]))


class TensorBoardLog:
    """The curves are not worth a run: if they can't be written, training goes on without them."""

    def __init__(self) -> None:
        self._writer: Any = None

    def __call__(self, event: Event) -> None:
        try:
            if self._writer or isinstance(event, Started):
                self._write(event)
        except tf.errors.OpError as error:
            log.warning("TensorBoard's log ends here: %s", error.message.partition("\n")[0])
            self.close()

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            with suppress(tf.errors.OpError):
                writer.close()

    def _write(self, event: Event) -> None:
        match event:
            case Started():
                folder = Path(event.plan.log_dir, event.name)
                self._writer = tf.summary.create_file_writer(str(folder), flush_millis=10_000)
                self._text("settings", json.dumps(event.model.settings, indent=1), event.step)
            case Stepped():
                with self._writer.as_default(event.step):
                    for name, value in _measured(event, _CURVES).items():
                        tf.summary.scalar(name, value)
            case Sampled():
                self._text("sample", event.text, event.step)

    def _text(self, name: str, text: str, step: int) -> None:
        with self._writer.as_default(step):
            # TensorBoard reads Markdown, in which an indented block stays text.
            tf.summary.text(name, re.sub(r"(^|\r\n?|\n)", r"\1    ", text))


def _measured(event: Event, names: list[str]) -> dict[str, Any]:
    values = {name: getattr(event, name) for name in names}
    return {name: value for name, value in values.items() if value not in (None, math.inf)}
