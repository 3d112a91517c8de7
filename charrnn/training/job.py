"""What surrounds train.py's loop: the lock on the folder, the devices, signals and the logs."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from charrnn.backends.cluster import cluster_from_environment
from charrnn.backends.select import choose_backends
from charrnn.cells import Cell
from charrnn.errors import CharRNNError, StopTraining
from charrnn.events import Callback, Event
from charrnn.files import require_writable_folder
from charrnn.framework import BACKENDS, active_backend, is_installed, prefer, start_keras
from charrnn.options import RunConfig, TrainOptions
from charrnn.project import errors_located_in, find_file
from charrnn.store.model_file import SavedModel
from charrnn.store.run_folder import RunFolder
from charrnn.training.config import resolve_config
from charrnn.training.defaults import Hardware
from charrnn.training.inputs import Environment, RunInputs
from charrnn.training.resume import AlreadyFinishedError, find_run, hardware_options, resume_config
from charrnn.training.trial import trial_losses

if TYPE_CHECKING:
    from charrnn.backends.base import BaseDevices, BaseTrainer
    from charrnn.network import BaseModel
    from charrnn.standard.utils import TextLoader
    from charrnn.training.run import Run

log = logging.getLogger(__name__)


def run_job(
    options: TrainOptions, cell: Cell | None, callback: Callback, began: float
) -> SavedModel | None:
    """Call train.py's function. Return the best model, or None if the run had finished already."""
    with suppress(AlreadyFinishedError), Job(options, cell, callback, began) as job:
        find_file("train.py").get("train")(job)
        return job.best
    return None


class Job(ExitStack):
    devices: "BaseDevices"  # They exist once the configuration has been resolved.

    def __init__(
        self, options: TrainOptions, cell: Cell | None, callback: Callback, began: float
    ) -> None:
        """`began` is the value of time.monotonic() when the command started."""
        super().__init__()
        self._options, self._cell, self._callback, self._began = options, cell, callback, began
        self._folder, self._cluster = RunFolder(options.save_dir), cluster_from_environment()
        self._is_locked = self._is_resumed = False
        self.best: SavedModel | None = None

    def resolve_config(self) -> tuple[RunConfig, RunInputs]:
        options, folder = self._options, self._folder
        if self._cluster.is_chief:
            require_writable_folder(folder.path, "--save_dir")
            if folder.path.exists():
                self._lock()
        record = find_run(options, folder) if options.resume else None
        self._is_resumed = record is not None
        hardware = hardware_options(options, record.config) if record else options
        self._backends = choose_backends(hardware, self._cluster)
        prefer(self._backends)

        network, loader = find_file("model.py", options.network), find_file("utils.py")
        self.enter_context(
            errors_located_in(*(file.path for file in (network, loader) if file.is_edited))
        )
        environment = Environment(
            network, loader, self._cell, self._callback, self._start_devices, self._try_starts
        )
        resolved = (
            resume_config(options, record, environment)
            if record
            else resolve_config(options, environment)
        )
        if self._cluster.is_chief and not self._is_locked:
            self._lock()  # The folder is made only now, so that bad input leaves nothing behind.
        return resolved

    def make_trainer(self, config: RunConfig, model: "BaseModel") -> "BaseTrainer":
        from charrnn.backends.devices import Trainer

        return Trainer(config, model, self.devices)

    @contextmanager
    def start_run(
        self,
        config: RunConfig,
        inputs: RunInputs,
        loader: "TextLoader",
        trainer: "BaseTrainer",
    ) -> Iterator["Run"]:
        """When the block ends, the run is finished and its HTML report is written."""
        from charrnn.training.logs import FolderLogs, TensorBoardLog
        from charrnn.training.run import Run

        def emit(event: Event) -> None:
            try:
                for listener in listeners if self._cluster.is_chief else ():
                    listener(event)
            except StopTraining:
                stop.signal = stop.signal or StopRequest.BY_CALLBACK

        with closing(TensorBoardLog()) as tensorboard, StopRequest() as stop:
            listeners: list[Callback] = [FolderLogs(self._folder), tensorboard, self._callback]
            run = Run(config, inputs, loader, trainer, emit, stop)
            with run.running(start_up=lambda: time.monotonic() - self._began):
                yield run
            self.best = run.best
            with suppress(StopTraining):
                self._callback(run.stopped)  # Every worker gets this, since each acts on a signal.

    def _lock(self) -> None:
        self.enter_context(self._folder.locked())
        self._folder.check_writable()
        self._is_locked = True

    def _start_devices(
        self, options: TrainOptions, cell: Cell, identity: dict[str, object]
    ) -> tuple[TrainOptions, Hardware]:
        """Importing Keras takes seconds, so this is called after the text has passed its checks."""
        if self._cluster.is_chief:
            require_writable_folder(Path(options.log_dir), "--log_dir")
        if not active_backend():
            backend = next(filter(is_installed, self._backends))
            log.info("The text has been read. Starting %s...", BACKENDS[backend])
        start_keras()
        from charrnn.backends.devices import (
            failures_explained,
            measure_flops_per_second,
            working_devices,
        )

        self.devices, options = devices, options = working_devices(options, cell, self._cluster)
        self.enter_context(failures_explained(self._cluster, devices.on_gpu))
        self.callback(devices.release)
        self.enter_context(devices.scope())
        if "seed" not in options.given:
            options = options.replace(seed=devices.all_gather(options.seed)[0])
        self._require_agreement(options, identity)
        hardware = Hardware(
            devices.replicas, devices.on_gpu, devices.all_gather(devices.threads)[0]
        )
        if options.minutes and not self._is_resumed:
            speed = measure_flops_per_second(options, cell, devices)
            seconds = max(
                60 * options.minutes - (time.monotonic() - self._began), 30 * options.minutes
            )
            hardware = hardware._replace(flops=devices.all_gather(speed * seconds)[0])
        return options, hardware

    def _try_starts(self, starts: list[RunInputs], hardware: Hardware) -> list[float]:
        return trial_losses(starts, self.devices, hardware)

    def _require_agreement(self, options: TrainOptions, identity: dict[str, object]) -> None:
        """This also keeps the chief from writing the folder until every worker has read it."""
        names = set(options.names()) - options.names_where(on_resume="free") - {"init_from"}
        values = options.pick([*names, "save_every", "save_minutes", "precision"]) | identity
        chief, *others = self.devices.all_gather(values)
        if differing := {name for other in others for name in chief if other[name] != chief[name]}:
            raise CharRNNError(
                f"The workers disagree on {', '.join(sorted(differing))}. "
                "Give them all the same command, the same text and one shared --save_dir."
            )


class StopRequest:
    """Turns Ctrl-C and SIGTERM into a request, which the loop answers between two steps."""

    BY_CALLBACK = 1000  # This replaces a signal's number when a callback asks for the stop.

    def __init__(self) -> None:
        self.signal = 0
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # Only it can set handlers.
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, _frame: object) -> None:
        if self.signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
