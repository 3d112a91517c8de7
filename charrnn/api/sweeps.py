"""Training every combination of some flags' values."""

import gc
import itertools
import logging
import math
import re
import secrets
from collections.abc import Iterable, Mapping
from pathlib import Path

from charrnn.api.runs import Run, compare
from charrnn.api.training import parse_flags, train, with_texts
from charrnn.backends.cluster import Cluster
from charrnn.backends.select import choose_backends
from charrnn.cells import Cell
from charrnn.cells.builtin import BUILTIN
from charrnn.errors import CharRNNError
from charrnn.events import Callback, Event, Stopped
from charrnn.export.html import write_sweep_page
from charrnn.files import WriteError, require_writable_folder
from charrnn.framework import prefer
from charrnn.options import TrainOptions
from charrnn.options.base import Setting
from charrnn.options.train import SWEPT
from charrnn.project import find_file
from charrnn.store.run_folder import RunFolder
from charrnn.store.sweep_folder import SweepFolder, SweepRecord
from charrnn.training.config import resolve_config
from charrnn.training.inputs import Environment

log = logging.getLogger(__name__)

MAX_RUNS = 1000


def sweep(
    *, verbose: bool = True, callbacks: Iterable[Callback] = (), **flags: object
) -> list[Run]:
    """Call `train` once for each combination of the flags that are lists. The best run comes first.

    All runs have one seed, unless that is a list too. `save_dir` ("sweep") gets a folder for each,
    and `load` takes the best from it. `resume=True` continues after a stop.
    """
    shared = {name: flags.pop(name) for name in TrainOptions.names("whole_sweep") if name in flags}
    common = TrainOptions.of({"save_dir": "sweep"} | shared)
    folder, is_stopped = SweepFolder(Path(common.save_dir)), False
    if "texts" in flags:
        written = with_texts(common, flags.pop("texts"), flags.pop("labels", None))  # type: ignore[arg-type]
        flags |= written.pick(written.given - common.given)
    record, networks = _plan(folder, common, flags)

    def note_stop(event: Event) -> None:
        nonlocal is_stopped
        is_stopped |= isinstance(event, Stopped) and event.reason == "callback"

    listeners = [note_stop, *callbacks]
    for number, (name, own) in enumerate(record.runs.items(), start=1):
        run_folder = RunFolder(folder.path / name)
        if is_stopped or name in record.failed or _is_finished(run_folder, own):
            continue
        log.info("Run %d of %d: %s", number, len(record.runs), name)
        options: dict[str, object] = {**own, **common.pick(common.given), "network": networks[name]}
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


def _plan(
    folder: SweepFolder, common: TrainOptions, flags: dict[str, object]
) -> tuple[SweepRecord, dict[str, str | None]]:
    """Check every run before the first one starts. Return the record, and each run's --network."""
    require_writable_folder(folder.path, "--save_dir")
    run = RunFolder(folder.path)
    if run.model.exists() or run.record.exists() or run.is_in_use():
        raise CharRNNError(f"{folder.path} holds a run. Give the sweep a --save_dir of its own.")
    folder.check_writable()
    stored = folder.read() if common.resume else None
    networks = _stored_networks(stored, folder, flags.get("network")) if stored else {}
    if common.resume and flags.keys() <= {"network"}:
        if not stored:
            raise CharRNNError(f"There is no sweep to resume in {folder.path}. Check --save_dir.")
        if any(":" in str(own.get("model")) for own in stored.runs.values()):
            raise CharRNNError(
                f"{folder.record} names a Python file, and a stored file never chooses code to "
                "run. Repeat the sweep's whole command with --resume."
            )
        return stored, networks

    seed = next(iter(stored.runs.values())).get("seed") if stored else secrets.randbelow(1_000_000)
    record = SweepRecord({}, stored.failed if stored else {})
    for name, (options, cell) in _combinations({"seed": seed} | flags).items():
        network, networks[name] = find_file("model.py", options.network), options.network
        if not (common.resume and RunFolder(folder.path / name).record.exists()):
            prefer(choose_backends(options, Cluster()))
            config, inputs = resolve_config(
                options, Environment(network, find_file("utils.py"), cell)
            )
            if config.val_frac == 0 and len(inputs.splits.val) < 2:
                raise CharRNNError("A sweep compares by validation, and there is no text for that.")
            if "model" in options.given and inputs.architecture.cell != BUILTIN.get(options.model):
                record.cells[name] = inputs.architecture.cell
        if network.digest:
            record.networks[name] = network.digest
        options = options.replace(model=options.model.rpartition(":")[2]).with_absolute_paths()
        record.runs[name] = options.pick(sorted(options.given - {"network"}))
    for run in (RunFolder(folder.path / name) for name in record.runs if not common.resume):
        if run.path.exists():
            with run.locked():
                run.move_aside()
    folder.write(record)
    return record, networks


def _stored_networks(
    record: SweepRecord, folder: SweepFolder, named: object
) -> dict[str, str | None]:
    """The record has only each network's hash, so the user must name the files again."""
    paths = [TrainOptions.of({"network": path}).network for path in _values(named) or [named]]
    by_digest = {find_file("model.py", path).digest: path for path in paths}
    digests = {name: record.networks.get(name) for name in record.runs}
    if record.format_version < 3 and any(run.network for run in folder.records().values()):
        # That format has no hashes, but a run that has started shows that there was an edit.
        digests = dict.fromkeys(record.runs, next(filter(None, by_digest), "missing"))
    if not by_digest.keys() >= set(digests.values()):
        raise CharRNNError(
            f"The sweep in {folder.path} began with another network. Name its file with --network."
        )
    return {name: by_digest[digest] for name, digest in digests.items()}


def _combinations(flags: Mapping[str, object]) -> dict[str, tuple[TrainOptions, Cell | None]]:
    """Each run's options, by the name of its folder."""
    lists = {
        name: values
        for name in flags
        if name in SWEPT and (values := _values(flags[name])) is not None
    }
    if math.prod(map(len, lists.values())) not in range(1, MAX_RUNS + 1):
        raise CharRNNError(f"A sweep has from 1 to {MAX_RUNS:,} runs. Give other values.")
    varied = [name for name, values in lists.items() if len(values) > 1]
    runs: dict[str, tuple[TrainOptions, Cell | None]] = {}
    for chosen in itertools.product(*lists.values()):
        options, _ = run = parse_flags({**flags, **dict(zip(lists, chosen, strict=True))})
        name = ",".join(f"{name}={value}" for name, value in options.pick(varied).items())
        name = re.sub(r"[^\w=,.+-]", "_", name)[:120].lower().rstrip(".") or "run"
        if run not in runs.values():
            runs[name if name not in runs else f"{name},{len(runs) + 1}"] = run
    return runs


def _values(value: object) -> list[object] | None:
    return list(value) if isinstance(value, list | tuple | range) else None


def _is_finished(folder: RunFolder, flags: dict[str, Setting]) -> bool:
    record = folder.read_record()
    if not record or record.state != "finished":
        return False
    return all(getattr(record.config, name) == flags[name] for name in flags.keys() - {"model"})
