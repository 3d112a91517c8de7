"""Training every combination of some flags' values."""

import gc
import logging
from collections.abc import Iterable
from pathlib import Path

from charrnn.api.training import train, with_texts
from charrnn.errors import CharRNNError
from charrnn.events import Callback, Event, Stopped
from charrnn.export.html import write_sweep_page
from charrnn.files import WriteError
from charrnn.options import TrainOptions
from charrnn.options.base import Setting
from charrnn.store.comparison import Run, compare
from charrnn.store.run_folder import RunFolder
from charrnn.store.sweep_folder import SweepFolder
from charrnn.training.sweep_plan import plan

log = logging.getLogger(__name__)

_NOT_STORED = {"model", "from_scratch"}  # A run may store these in another form.


def sweep(
    *, verbose: bool = True, callbacks: Iterable[Callback] = (), **flags: object
) -> list[Run]:
    """Call `train` once for each combination of the flags that are lists. The best run comes first.

    All runs have one seed, unless that is a list too. `save_dir` ("sweep") gets a folder for each,
    and `load` takes the best from it. `resume=True` continues after a stop.
    """
    shared = {name: flags.pop(name) for name in TrainOptions.names("whole_sweep") if name in flags}
    common = TrainOptions.validated({"save_dir": "sweep"} | shared)
    folder, is_stopped = SweepFolder(Path(str(common["save_dir"]))), False
    if "texts" in flags:
        written = with_texts(common, flags.pop("texts"), flags.pop("labels", None))  # type: ignore[arg-type]
        flags |= {name: written[name] for name in written.keys() - common.keys()}
    record, networks = plan(folder, flags, resumes=bool(common.get("resume")))

    def note_stop(event: Event) -> None:
        nonlocal is_stopped
        is_stopped |= isinstance(event, Stopped) and event.reason == "callback"

    listeners = [note_stop, *callbacks]
    for number, (name, own) in enumerate(record.runs.items(), start=1):
        run_folder = RunFolder(folder.path / name)
        if is_stopped or name in record.failed or _is_finished(run_folder, own):
            continue
        log.info("Run %d of %d: %s", number, len(record.runs), name)
        options: dict[str, object] = {**own, **common, "network": networks[name]}
        options |= {"model": record.cells[name]} if name in record.cells else {}
        options |= {"save_dir": run_folder.path, "resume": True}
        try:
            train(verbose=verbose, callbacks=listeners, **options)  # type: ignore[arg-type]
        except WriteError:
            raise
        except CharRNNError as error:
            log.warning("%s failed, and the sweep continues. %s", name, error)
            if (failed := run_folder.read_record()) and failed.diverged:
                record.failed[name] = str(error)
                folder.write(record)
        gc.collect()  # A run's graph and buffers refer to each other.
    if not (runs := sorted(compare(folder.records()))):
        raise CharRNNError("No run of the sweep could start.")
    if not any(run.validation for run in runs):
        log.warning("The text is too short or too repetitive to validate on, so no run is ranked.")
    write_sweep_page(folder, record, [(Path(run.path), run.rank) for run in runs])
    return runs


def _is_finished(folder: RunFolder, flags: dict[str, Setting]) -> bool:
    record = folder.read_record()
    if not record or record.state != "finished":
        return False
    return all(getattr(record.config, name) == flags[name] for name in flags.keys() - _NOT_STORED)
