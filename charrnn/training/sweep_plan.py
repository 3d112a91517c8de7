"""Planning a sweep: the flags of each run, checked before the first run starts."""

import itertools
import math
import re
import secrets
from collections.abc import Mapping

from charrnn.backends.cluster import Cluster
from charrnn.backends.select import choose_backends
from charrnn.cells import Cell
from charrnn.cells.builtin import BUILTIN
from charrnn.errors import CharRNNError
from charrnn.files import require_writable_folder
from charrnn.framework import prefer
from charrnn.options import TrainOptions
from charrnn.options.base import Flags
from charrnn.options.train import SWEPT
from charrnn.project import find_file, split_cell
from charrnn.store.run_folder import RunFolder
from charrnn.store.sweep_folder import SweepFolder, SweepRecord
from charrnn.training.config import resolve_config
from charrnn.training.inputs import Environment

MAX_RUNS = 1000


def plan(
    folder: SweepFolder, flags: dict[str, object], resumes: bool
) -> tuple[SweepRecord, dict[str, str | None]]:
    """Check every run before the first one starts. Return the record, and each run's --network."""
    require_writable_folder(folder.path, "--save_dir")
    run = RunFolder(folder.path)
    if run.model.exists() or run.record.exists() or run.is_in_use():
        raise CharRNNError(f"{folder.path} holds a run. Give the sweep a --save_dir of its own.")
    folder.check_writable()
    stored = folder.read() if resumes else None
    networks = _stored_networks(stored, folder, flags.get("network")) if stored else {}
    if resumes and flags.keys() <= {"network"}:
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
    starts = set()
    for name, (own, cell) in _combinations({"seed": seed} | flags).items():
        options = TrainOptions.of(own)
        network, networks[name] = find_file("model.py", options.network), options.network
        if resumes and (started := RunFolder(folder.path / name).read_record()):
            starts.add(started.start)
        else:
            prefer(choose_backends(options, Cluster()))
            inputs = resolve_config(own, Environment(network, find_file("utils.py"), cell))
            if inputs.config.val_frac == 0 and len(inputs.splits.val) < 2:
                raise CharRNNError("A sweep compares by validation, and there is no text for that.")
            if "model" in own and inputs.architecture.cell != BUILTIN.get(options.model):
                record.cells[name] = inputs.architecture.cell
            starts.add(inputs.origin)
        if network.digest:
            record.networks[name] = network.digest
        options = options.replace(model=options.model.rpartition(":")[2]).with_absolute_paths()
        record.runs[name] = options.pick(sorted(own.keys() - {"network"}))
    is_start_open = all(
        own.keys().isdisjoint({"init_from", "from_scratch"}) for own in record.runs.values()
    )
    if len(starts) > 1 and is_start_open:  # A pretrained model suits only some, which is unfair.
        for name, own in record.runs.items():
            started = RunFolder(folder.path / name).read_record() if resumes else None
            if not started or started.start == "scratch":
                record.runs[name] = {**own, "from_scratch": True}
    for run in (RunFolder(folder.path / name) for name in record.runs if not resumes):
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


def _combinations(flags: Mapping[str, object]) -> dict[str, tuple[Flags, Cell | None]]:
    """Each run's options, by the name of its folder."""
    lists = {
        name: values
        for name in flags
        if name in SWEPT and (values := _values(flags[name])) is not None
    }
    if math.prod(map(len, lists.values())) not in range(1, MAX_RUNS + 1):
        raise CharRNNError(f"A sweep has from 1 to {MAX_RUNS:,} runs. Give other values.")
    varied = [name for name, values in lists.items() if len(values) > 1]
    runs: dict[str, tuple[Flags, Cell | None]] = {}
    for chosen in itertools.product(*lists.values()):
        own, cell = split_cell({**flags, **dict(zip(lists, chosen, strict=True))})
        run = TrainOptions.validated(own), cell
        name = ",".join(f"{name}={run[0].get(name)}" for name in varied)
        name = re.sub(r"[^\w=,.+-]", "_", name)[:120].lower().rstrip(".") or "run"
        if run not in runs.values():
            runs[name if name not in runs else f"{name},{len(runs) + 1}"] = run
    return runs


def _values(value: object) -> list[object] | None:
    return list(value) if isinstance(value, list | tuple | range) else None
