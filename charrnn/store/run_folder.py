"""The folder of a run: its record in run.json, its text and split, its logs and its lock."""

import json
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Literal, Required, Self, TypedDict, TypeVar

import msgspec
import numpy as np

from charrnn.data import stored
from charrnn.data.corpus import Corpus
from charrnn.data.examples import FABLES
from charrnn.errors import CharRNNError, describe
from charrnn.files import (
    NPZ_ERRORS,
    check_write,
    remove_partial_files,
    replacing,
    require_writable_folder,
    write_bytes,
    write_json,
    writing,
)
from charrnn.model_card import FineTuningRecipe
from charrnn.options import RunConfig
from charrnn.options.base import Flags, is_blank
from charrnn.options.data import CUT_FLAGS
from charrnn.store.model_file import (
    FORMAT_VERSION,
    MALFORMED,
    MODEL_NAME,
    Count,
    DamagedFileError,
    Finite,
    SavedModel,
    require_known_version,
)

if TYPE_CHECKING:
    from charrnn.data.splits import History, Split

log = logging.getLogger(__name__)

State = Literal["running", "stopped", "finished"]
# A run that is older than one of these options behaved as if it had this value.
_BEFORE_THE_OPTION = {"val_spread": False, "muon_interval": 1}


@dataclass
class RunRecord:
    """run.json says what a run was asked to do, and how far it has come."""

    config: RunConfig  # It is stored as `plan`.
    chosen: frozenset[str]  # the options that were typed, inherited or taken from a preset
    data_sha256: str
    validation: str | None  # Runs that have the same hash here can be compared by their losses.
    started: str  # the date, the time and a random part
    network: str | None = None  # a hash of model.py, unless that trains as the standard one does
    network_probe: Finite | None = None  # that network's loss for fixed inputs
    equations: str | None = None  # a hash of its cell, unless that is a built-in one
    positional_split: bool = False  # Before format 3, the text was split by position.
    start: str = "scratch"  # See SavedModel.origin.
    name: str = ""  # its folder in --log_dir. In format 1, that is `started`.
    state: State = "running"
    diverged: bool = False
    step: Count = 0
    seconds: Finite = 0.0
    best_val_loss: Finite | None = None
    test_loss: Finite | None = None
    id: str = ""  # Its models have this random name too. It is empty before format 3.
    # These are the records of the runs whose weights it inherited, whose texts it keeps too.
    ancestors: list[dict[str, object]] = field(default_factory=list)

    @property
    def flags(self) -> Flags:
        """The flags that would start this run again."""
        values = self.config.pick({*self.config.names()} & self.chosen | {"data", "data_dir"})
        return {name: value for name, value in values.items() if not is_blank(value)}

    @property
    def is_public(self) -> bool:
        """Whether the user has said so of every text that its model was trained on."""
        return all(run.config.public for run in (self, *self.earlier()))

    def earlier(self) -> list[Self]:
        """The `ancestors` that can be read."""
        records = []
        for values in self.ancestors:
            with suppress(CharRNNError, *MALFORMED):
                records.append(self.from_json(values))
        return records

    def to_json(self) -> dict[str, object]:
        config = self.config
        return {
            "plan": config.pick(config.names()),
            **{name: value for name, value in vars(self).items() if name != "config"},
            "chosen": sorted(self.chosen),
            "has_decoys": config.has_decoys,
            "domain_gap": config.domain_gap,
            "recipe": msgspec.to_builtins(config.recipe),
            "format_version": FORMAT_VERSION,
        }

    @classmethod
    def from_json(cls, values: Mapping[str, object]) -> Self:
        """Damage raises one of the errors in MALFORMED."""
        plan = msgspec.convert(values["plan"], dict[str, object])
        chosen = msgspec.convert(values["chosen"], frozenset[str])
        # A later release may have more options. Only one that the user set can matter.
        if unknown := chosen & plan.keys() - {*RunConfig.names()}:
            raise CharRNNError(
                f"The run was given {describe(sorted(unknown))}, which this charrnn doesn't have. "
                "Upgrade charrnn."
            )
        if missing := (chosen | {"rnn_size"}) - plan.keys() - RunConfig.names_where(shared=False):
            raise ValueError(f"its plan has no {min(missing)}")
        is_positional = values.get("data_version", 2) in (1, 2)  # Format 3 had this key.
        if plan.get("format", "v1") == "v1":  # Format 2 marked a run from format 1 with this.
            plan, chosen = plan | {"format": None}, chosen - {"format"}
        match plan.get("data"):
            case [str(path)] if re.search(r"charrnn.(data|sources).fables\.txt$", path):
                plan["data"] = [str(FABLES)]  # The package may have moved.
        plan = _BEFORE_THE_OPTION | plan
        try:
            config = RunConfig.of({name: plan[name] for name in RunConfig.names() if name in plan})
        except CharRNNError as error:
            raise ValueError(str(error).removesuffix(".")) from error
        start = "model" if config.init_from else "scratch"  # Format 1 doesn't store it.
        defaults = {"start": start, "positional_split": is_positional}
        record = msgspec.convert({**defaults, **values, "config": {}, "chosen": chosen}, cls)
        gap = msgspec.convert(values.get("domain_gap"), Finite | None)
        folder = record.name or record.started  # It is joined to --log_dir.
        paths = [folder, *config.sources, *config.val_data, *config.test_data, config.log_dir]
        is_hash = re.fullmatch("[0-9a-f]{64}", record.data_sha256)  # It names the text's folder.
        if not is_hash or Path(folder).name != folder or b"\0" in os.fsencode("".join(paths)):
            raise ValueError("it has a malformed path")
        recipe = msgspec.convert(values.get("recipe"), FineTuningRecipe | None)
        record.config = config.replace(
            cut_is_optional=CUT_FLAGS.isdisjoint(chosen),
            has_decoys=values.get("has_decoys") is True,
            keeps_checkpoints="save_every" in chosen,
            domain_gap=gap,
            recipe=recipe,
        )
        return record


class Metrics(TypedDict, total=False):
    step: Required[int]
    epoch: int
    train_loss: Finite
    val_loss: Finite
    learning_rate: Finite
    chars_per_second: Finite
    seconds: Finite


class Preview(TypedDict, total=False):
    step: Required[int]
    val_loss: Finite
    text: Required[str]
    redacted: bool  # It copies no training text. Before format 4, a sample could.


LogRow = TypeVar("LogRow", Metrics, Preview)


@dataclass(frozen=True)
class Log(Generic[LogRow]):
    """A file with one JSON object on each line."""

    path: Path
    row_type: type[LogRow]

    def read(self) -> list[LogRow]:
        rows, problems = [], []
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        for number, line in enumerate(lines, start=1):
            try:
                rows.append(msgspec.convert(json.loads(line), self.row_type))
            except msgspec.ValidationError as error:
                problems.append(f"line {number}: {error}")
            except (ValueError, RecursionError):  # A crash has cut the line short.
                pass
        if problems:
            log.warning("Skipped %d row(s) of %s (%s).", len(problems), self.path, problems[0])
        return rows

    def append(self, values: Mapping[str, object]) -> None:
        """Values that are not fields of a row are ignored."""
        row = {name: values[name] for name in self.row_type.__annotations__ if name in values}
        with writing(self.path), self.path.open("ab") as file:
            file.write(_line(row))

    def rewind(self, step: int) -> None:
        """Drop the rows after `step`, which a resumed run is about to write again."""
        write_bytes(self.path, b"".join(_line(row) for row in self.read() if row["step"] <= step))


def _line(row: Mapping[str, object]) -> bytes:
    return json.dumps(row, ensure_ascii=False).encode("utf-8", "backslashreplace") + b"\n"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.model = self.path / MODEL_NAME
        self.record = self.path / "run.json"
        self.checkpoints = self.path / "checkpoints"
        self.network_copy = self.checkpoints / "model.py"  # Here it can't replace the user's own.
        self.metrics = Log(self.path / "metrics.jsonl", Metrics)
        self.samples = Log(self.path / "samples.jsonl", Preview)
        self.report = self.path / "report.html"
        self.split = self.path / ".charrnn-split.npz"
        self.texts = self.path / "texts"
        self.previous = self.path / "previous"
        self._lock = self.path / ".charrnn-run.lock"
        self._moving = self.previous / ".moving"
        logs = self.metrics.path, self.samples.path
        self._parts = self.record, self.checkpoints, *logs, self.report, self.model, self.split

    @classmethod
    def around(cls, model: Path) -> Self:
        """`model` is a run's folder, or any model file in it."""
        folder = model if model.is_dir() else model.parent
        return cls(folder.parent if folder.name == "checkpoints" else folder)

    def read_record(self) -> RunRecord | None:
        if not self.record.exists():
            return None
        try:
            values = json.loads(self.record.read_bytes())
            require_known_version(self.record, values["format_version"])
            record = RunRecord.from_json(values)
            if not record.config.sources:
                raise ValueError("its plan names no text")
            return record
        except MALFORMED as error:
            message = f"{self.record} is damaged ({error}). --resume with --data restores it."
            raise DamagedFileError(message) from error

    def write_record(self, record: RunRecord) -> None:
        write_json(self.record, record.to_json())

    def record_of(self, model: SavedModel, *, warns: bool = False) -> RunRecord | None:
        """The folder's record, if this run made the model. Model files get copied around."""
        try:
            record = self.read_record()
        except (CharRNNError, OSError) as error:  # The model itself is still usable.
            if warns:
                log.warning("%s", error)
            return None
        if not record or record.id != model.run_id:
            return None
        if record.id:
            return record
        # Before format 3 a run had no id, but a validation loss identifies it as well.
        is_best = model.val_loss in (None, record.best_val_loss)
        if not is_best and all(
            row.get("val_loss") != model.val_loss for row in self.metrics.read()
        ):
            return None
        return record if record.config.seed == model.settings.get("seed") else None

    def text(self, run: RunRecord, *, or_changed: bool = False) -> Corpus | None:
        """The text of the folder's run, or of one of its ancestors. It is checked by its hash."""
        if own := stored.find(self.texts / run.data_sha256[:16], run.data_sha256):
            return own
        from charrnn.data.cache import recover  # Before format 4, a run kept no text.

        found = recover(run.config, run.data_sha256)
        return found if found and (or_changed or found.sha256 == run.data_sha256) else None

    def keep_texts(self, corpora: Sequence[Corpus]) -> None:
        """Keep these texts, and drop those of the run that was here before."""
        wanted = {self.texts / corpus.sha256[:16]: corpus for corpus in reversed(corpora)}
        for folder, corpus in wanted.items():
            with writing(folder):
                stored.copy(corpus, folder)
        for folder in self._text_folders() - wanted.keys():
            with suppress(OSError):  # Windows refuses while a file is mapped.
                stored.remove(folder)
                folder.rmdir()

    def _text_folders(self) -> set[Path]:
        return {stamp.parent for stamp in self.texts.glob(f"{'[0-9a-f]' * 16}/{stored.STAMP}")}

    def split_of(self, run: RunRecord, corpus: Corpus) -> "Split":
        from charrnn.data.splits import choose_split, positional_split

        if run.positional_split:
            return positional_split(corpus, run.config)
        split, _ = self.read_split() or (None, None)
        fits = split and split.starts[-1] < len(corpus.ids)
        return split if split and fits else choose_split(corpus, run.config)

    def write_split(self, split: "Split", history: "History") -> None:
        """Both are derived from the text, so the file is private."""
        with replacing(self.split, private=True) as file:
            np.savez(
                file, starts=split.starts, parts=split.parts, keys=history.keys, seen=history.parts
            )

    def read_split(self) -> "tuple[Split, History] | None":
        """Return None if the file is missing or damaged. A run from before format 3 has none."""
        from charrnn.data.splits import TEST, History, Split

        def is_table(keys: np.ndarray, parts: np.ndarray, key_type: type) -> bool:
            has_types = keys.dtype == key_type and parts.dtype == np.uint8
            has_shape = keys.ndim == 1 and len(keys) > 0 and keys.shape == parts.shape
            return bool(
                has_types and has_shape and (keys[1:] > keys[:-1]).all() and parts.max() <= TEST
            )

        with suppress(*NPZ_ERRORS), self.split.open("rb") as file, np.load(file) as arrays:
            split = Split(arrays["starts"], arrays["parts"])
            history = History(arrays["keys"], arrays["seen"])
            if is_table(*split, np.int64) and is_table(*history, np.uint64) and not split.starts[0]:
                return split, history
        return None

    def check_writable(self) -> None:
        """A run replaces or moves these files, so none of them may be the user's own."""
        for path in self._parts:
            check_write(path)
        require_writable_folder(self.texts, "--save_dir")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer. The system releases the lock if the process dies."""
        from filelock import (  # It is slow to import, and sampling doesn't need it.
            FileLock,
            Timeout,
        )

        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._lock).acquire(blocking=False)
        except Timeout as error:
            message = f"Another run is training in {self.path}. Give this one its own --save_dir."
            raise CharRNNError(message) from error
        with lock:
            texts = (folder / "*" for folder in self.texts.glob("[0-9a-f]" * 16))
            remove_partial_files(*self._parts, self.checkpoints / "*", *texts)
            if self._moving.exists():  # The process was killed during the last move.
                self.move_aside()
            yield

    def is_in_use(self) -> bool:
        from filelock import FileLock, Timeout

        try:
            with FileLock(self._lock, blocking=False) if self._lock.exists() else nullcontext():
                return False
        except OSError as error:
            return isinstance(error, Timeout)

    def move_aside(self) -> Path | None:
        """Move the run that is here to previous/<time>/, and leave all other files alone."""
        present = [path for path in self._parts if path.exists()]
        if not present and not self._moving.exists():
            return None
        self._moving.mkdir(parents=True, exist_ok=True)
        for folder in self._text_folders():  # The next run may need them too, so they are linked.
            if stamp := stored.read_stamp(folder):
                stored.copy(stored.load(folder, stamp), self._moving / "texts" / folder.name)
        for path in present:
            path.rename(self._moving / path.name)
        name = time.strftime("%Y-%m-%d-%H-%M-%S")
        taken = len(list(self.previous.glob(f"{name}*")))
        return self._moving.rename(self.previous / (f"{name}-{taken + 1}" if taken else name))

    def earlier_runs(self) -> list["RunFolder"]:
        return [RunFolder(path.parent) for path in sorted(self.previous.glob("[!.]*/run.json"))]
