"""Training every combination of some flags' values."""

import gc
import itertools
import logging
import math
import re
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path

from charrnn.api.comparing import Run, compare
from charrnn.api.texts import with_texts
from charrnn.api.training import train
from charrnn.cells.builtin import BUILTIN
from charrnn.devices.choosing import choose_backend
from charrnn.devices.cluster import Cluster
from charrnn.edits.network_file import NetworkFile
from charrnn.errors import CharRNNError
from charrnn.events import Callback, Event, Stopped
from charrnn.files import WriteError, require_writable_folder
from charrnn.framework import prefer
from charrnn.options import TrainOptions
from charrnn.options.declaring import Setting
from charrnn.options.train import PLACES, SWEPT
from charrnn.planning.new_run import request_new_run
from charrnn.store.run_folder import RunFolder
from charrnn.store.sweep_folder import SweepFolder, SweepRecord

log = logging.getLogger(__name__)

MOST_RUNS = 1000


def sweep(
    *, verbose: bool = True, callbacks: Iterable[Callback] = (), **flags: object
) -> list[Run]:
    """As `train`, once for each combination of the flags that are lists; the best run comes first.

    All have one seed, unless that is a list too. `save_dir` ("sweep") gets a folder for each, and
    `load` takes the best from it. `resume=True` goes on after a stop.
    """
    from charrnn.export.sweep_page import write_sweep_page

    places = TrainOptions.of({"save_dir": "sweep"} | {n: flags.pop(n) for n in PLACES & {*flags}})
    folder, stops = SweepFolder(Path(places.save_dir)), list[Stopped]()
    if "texts" in flags:
        texts = flags.pop("texts"), flags.pop("labels", None)
        written = with_texts(places, *texts)  # type: ignore[arg-type]
        flags |= written.pick(written.given - PLACES)
    record = _settle(folder, places, flags)

    def note_stop(event: Event) -> None:
        stops.extend([event] if isinstance(event, Stopped) and event.reason == "callback" else [])

    listeners = [note_stop, *callbacks]
    for number, (name, own) in enumerate(record.runs.items(), start=1):
        before = RunFolder(folder.path / name).read_record()
        is_done = before and before.state == "finished" and _has(before.options, own)
        if stops or is_done or name in record.failed:
            continue
        log.info("Run %d of %d: %s", number, len(record.runs), name)
        where = places.pick(places.given) | {"save_dir": folder.path / name, "resume": True}
        cell = {"model": record.cells[name]} if name in record.cells else {}
        try:
            train(verbose=verbose, callbacks=listeners, **own | cell | where)  # type: ignore[arg-type]
        except WriteError:
            raise
        except CharRNNError as error:
            log.warning("%s failed, and the sweep goes on. %s", name, error)
            if (after := RunFolder(folder.path / name).read_record()) and after.diverged:
                record.failed[name] = str(error)
                folder.write(record)
        gc.collect()  # a run's graph and buffers refer to each other
    if not (runs := sorted(compare(folder.records()))):
        raise CharRNNError("No run of the sweep could start.")
    if not any(run.validation for run in runs):
        log.warning("The text is too short or too repetitive to validate on, so no run is ranked.")
    write_sweep_page(folder, record, [(Path(run.path), run.rank) for run in runs])
    return runs


def _settle(folder: SweepFolder, places: TrainOptions, flags: dict[str, object]) -> SweepRecord:
    """Every run is checked before the first one starts."""
    require_writable_folder(folder.path, "--save_dir")
    if RunFolder(folder.path).model.exists():
        raise CharRNNError(f"{folder.path} holds a run. Give the sweep a --save_dir of its own.")
    folder.check_writable()
    before = folder.read() if places.resume else None
    network = NetworkFile.find(places.network)
    if before:
        _require_same_network(before, folder, network)
        if not flags:
            _require_no_code(before, folder)
            return before
    elif places.resume and not flags:
        raise CharRNNError(f"There is no sweep to resume in {folder.path}. Check --save_dir.")
    seed = next(iter(before.runs.values())).get("seed") if before else secrets.randbelow(1_000_000)
    runs, failed = _combinations({"seed": seed} | flags), before.failed if before else {}
    record = SweepRecord(runs, failed, network=network.digest)
    for name, own in runs.items():
        options = TrainOptions.of(own | {"network": places.network})
        if places.resume and RunFolder(folder.path / name).record.exists():
            own |= {"model": options.model.rpartition(":")[2]} if "model" in own else {}
        else:
            prefer(choose_backend(options, Cluster()))
            request = request_new_run(options)
            if request.options.val_frac == 0 and len(request.splits.val) < 2:
                raise CharRNNError("A sweep compares by validation, and there is no text for that.")
            if "model" in own and request.cell != BUILTIN.get(options.model):
                own["model"], record.cells[name] = request.cell.name, request.cell
        own |= options.with_absolute_paths().pick(own.keys() - {"model"})
    for run in (RunFolder(folder.path / name) for name in record.runs if not places.resume):
        if run.path.exists():
            with run.locked():
                run.move_aside()
    folder.write(record)
    return record


def _require_same_network(record: SweepRecord, folder: SweepFolder, network: NetworkFile) -> None:
    if record.format_version < 3:  # Then only the runs that have started can tell.
        was_changed = {bool(run.network) for run in folder.records().values()}
        is_same = was_changed <= {bool(network.digest)}
    else:
        is_same = record.network == network.digest
    if not is_same:
        raise CharRNNError(
            f"The sweep in {folder.path} began with another network than "
            f"{network.path or 'the standard one'}. Name its file with --network."
        )


def _require_no_code(record: SweepRecord, folder: SweepFolder) -> None:
    for flags in record.runs.values():
        if ":" in str(flags.get("model")):
            raise CharRNNError(
                f"{folder.record} names a Python file, and a stored file never chooses code to "
                "run. Repeat the sweep's whole command with --resume."
            )


def _combinations(flags: Mapping[str, object]) -> dict[str, dict[str, Setting]]:
    """By the name of each one's folder."""
    lists = {n: v for n, v in flags.items() if n in SWEPT and isinstance(v, list | tuple | range)}
    if math.prod(map(len, lists.values())) not in range(1, MOST_RUNS + 1):
        raise CharRNNError(f"A sweep has from 1 to {MOST_RUNS:,} runs. Give other values.")
    varied = [name for name, values in lists.items() if len(values) > 1]
    runs: dict[str, dict[str, Setting]] = {}
    for values in itertools.product(*lists.values()):
        options = TrainOptions.of({**flags, **dict(zip(lists, values, strict=True))})
        name = ",".join(f"{name}={value}" for name, value in options.pick(varied).items())
        name = re.sub(r"[^\w=,.+-]", "_", name)[:120].lower().rstrip(".") or "run"
        own = options.pick(sorted(options.given))
        if own not in runs.values():
            runs[name if name not in runs else f"{name},{len(runs) + 1}"] = own
    return runs


def _has(options: TrainOptions, flags: dict[str, Setting]) -> bool:
    return all(getattr(options, name) == flags[name] for name in flags.keys() - {"model"})
