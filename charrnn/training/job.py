"""What surrounds train.py's loop: the lock on the folder, the devices, signals and the logs."""

import logging
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from charrnn.backends.cluster import cluster_from_environment
from charrnn.backends.select import choose_backends
from charrnn.cells import Cell
from charrnn.data.corpus import Corpus
from charrnn.data.loader import Loader
from charrnn.errors import CharRNNError, StopTraining
from charrnn.events import Callback, Event
from charrnn.files import require_writable_folder
from charrnn.framework import BACKENDS, active_backend, is_installed, prefer, start_keras
from charrnn.options import RunConfig, TrainOptions
from charrnn.options.base import Flags
from charrnn.project import errors_located_in, find_file
from charrnn.store.model_file import SavedModel
from charrnn.store.run_folder import RunFolder
from charrnn.training.config import resolve_config
from charrnn.training.defaults import Hardware
from charrnn.training.inputs import Environment, HeadStart, RunInputs
from charrnn.training.resume import AlreadyFinishedError, find_run, hardware_options, resume_config
from charrnn.training.signals import StopRequest

if TYPE_CHECKING:
    from charrnn.backends.base import BaseDevices, BaseTrainer
    from charrnn.network import BaseModel
    from charrnn.training.run import TrainingRun

log = logging.getLogger(__name__)


def run_job(flags: Flags, cell: Cell | None, callback: Callback, began: float) -> SavedModel | None:
    """Call train.py's function. Return the best model, or None if the run had finished already."""
    with suppress(AlreadyFinishedError), Job(flags, cell, callback, began) as job:
        try:
            job.train(job)
        except KeyboardInterrupt:
            if not job.has_started:
                log.warning("\nStopped before the first step, so nothing was saved.")
            raise
        return job.best
    return None


class Job(ExitStack):
    devices: "BaseDevices"  # They exist once the configuration has been resolved.

    def __init__(self, flags: Flags, cell: Cell | None, callback: Callback, began: float) -> None:
        """`began` is the value of time.monotonic() when the command started."""
        super().__init__()
        self._flags, self._cell, self._callback, self._began = flags, cell, callback, began
        self._options, self._cluster = TrainOptions.of(flags), cluster_from_environment()
        self._folder = RunFolder(self._options.save_dir)
        self.train = find_file("train.py").get("train")
        self._is_locked = self.has_started = False
        self.best: SavedModel | None = None

    def resolve_config(self) -> tuple[RunConfig, RunInputs]:
        options, folder = self._options, self._folder
        if self._cluster.is_chief:
            require_writable_folder(folder.path, "--save_dir")
            if folder.path.exists():
                self._lock()
        record = find_run(options, folder) if options.resume else None
        hardware = hardware_options(self._flags, record.config) if record else options
        self._backends = choose_backends(hardware, self._cluster)
        prefer(self._backends)

        files = find_file("model.py", options.network), find_file("utils.py")
        self._network, self._loader = files
        self.enter_context(errors_located_in(*(file.path for file in files if file.is_edited)))
        environment = Environment(
            *files, self._cell, self._callback, self._start_devices, self._try_out
        )
        if record:
            inputs = resume_config(self._flags, record, environment)
        else:
            inputs = resolve_config(self._flags, environment)
        if self._cluster.is_chief and not self._is_locked:
            self._lock()  # The folder is made only now, so that bad input leaves nothing behind.
        return inputs.config, inputs

    def make_trainer(self, config: RunConfig, model: "BaseModel") -> "BaseTrainer":
        from charrnn.backends.devices import Trainer

        return Trainer(config, model, self.devices)

    @contextmanager
    def start_run(
        self, config: RunConfig, inputs: RunInputs, loader: Loader, trainer: "BaseTrainer"
    ) -> Iterator["TrainingRun"]:
        """When the block ends, the run is finished and its HTML report is written."""
        from charrnn.training.logs import FolderLogs, TensorBoardLog
        from charrnn.training.run import TrainingRun

        def emit(event: Event) -> None:
            try:
                for listener in listeners if self._cluster.is_chief else ():
                    listener(event)
            except StopTraining:
                stop.signal = stop.signal or StopRequest.BY_CALLBACK

        with closing(TensorBoardLog()) as tensorboard, StopRequest() as stop:
            listeners: list[Callback] = [FolderLogs(self._folder), tensorboard, self._callback]
            run = TrainingRun(config, inputs, loader, trainer, emit, stop)
            with run.running(start_up=lambda: time.monotonic() - self._began):
                self.has_started = True
                yield run
            self.best = run.best
            with suppress(StopTraining):
                self._callback(run.stopped)  # Every worker gets this, since each acts on a signal.

    def _lock(self) -> None:
        self.enter_context(self._folder.locked())
        self._folder.check_writable()
        self._is_locked = True

    def _start_devices(
        self, options: TrainOptions, cell: Cell, corpus: Corpus, start: SavedModel | None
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
        options = options.with_defaults(seed=devices.all_gather(secrets.randbelow(1_000_000))[0])
        code = [cell.operations, self._network.digest]
        identity = {"the data": [corpus.sha256, self._loader.digest], "the network": code}
        self._require_agreement(options, {**identity, "the starting step": start and start.step})
        hardware = Hardware(
            devices.replicas, devices.on_gpu, devices.all_gather(devices.threads)[0]
        )
        if options.minutes and not isinstance(options, RunConfig):  # A resumed run has its sizes.
            speed = measure_flops_per_second(options, cell, devices)
            seconds = max(
                60 * options.minutes - (time.monotonic() - self._began), 30 * options.minutes
            )
            hardware = hardware._replace(flops=devices.all_gather(speed * seconds)[0])
        return options, hardware

    def _try_out(self, inputs: RunInputs, marks: Sequence[int]) -> HeadStart:
        from charrnn.training.trial_run import TrialJob

        self.train(trial := TrialJob(inputs, self.devices, marks))
        return trial.result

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
