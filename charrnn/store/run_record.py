"""run.json: what a run was asked to do, and how far it has come."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, Self

import msgspec

from charrnn.errors import CharRNNError
from charrnn.options import TrainOptions
from charrnn.options.data import DATA_VERSION
from charrnn.store.logs import Figure
from charrnn.store.model_file import FORMAT_VERSION, MALFORMED

State = Literal["running", "stopped", "finished"]


@dataclass
class RunRecord:
    options: TrainOptions  # stored as `plan`, and those that were given as `chosen`
    data_sha256: str
    validation: str | None  # a hash: runs that share it can be compared by their losses
    started: str  # the date, the time and a random part
    network: str | None = None  # a hash of a changed network's source
    start: str = "scratch"  # as SavedModel.origin
    name: str = ""  # its folder in --log_dir; in version 1, that is `started`
    state: State = "running"
    diverged: bool = False  # which is why it stopped
    step: int = 0
    seconds: Figure = 0.0
    best_val_loss: Figure | None = None
    test_loss: Figure | None = None
    id: str = ""  # a random name that its models have too; empty before version 3
    # The runs whose weights it inherited, as `to_json` gives them, to find their texts by.
    ancestors: list[dict[str, object]] = field(default_factory=list)

    def earlier(self) -> list[Self]:
        """The `ancestors` that can be read."""
        found = []
        for values in self.ancestors:
            with suppress(*MALFORMED):
                found.append(self.from_json(values))
        return found

    def to_json(self) -> dict[str, object]:
        plan, chosen = self.options.pick(self.options.names()), sorted(self.options.given)
        rest = {name: value for name, value in vars(self).items() if name != "options"}
        versions = {"data_version": self.options.data_version, "format_version": FORMAT_VERSION}
        return {"plan": plan, "chosen": chosen, **rest, **versions}

    @classmethod
    def from_json(cls, values: Mapping[str, object]) -> Self:
        """Anything wrong is a ValueError or a KeyError."""
        plan = msgspec.convert(values["plan"], dict[str, object])
        chosen = msgspec.convert(values["chosen"], frozenset[str])
        if missing := (chosen | {"rnn_size"}) - plan.keys() - TrainOptions.private():
            raise ValueError(f"its plan has no {min(missing)}")
        version = values.get("data_version", 2)
        if plan.get("format", "v1") == "v1":  # Format 2 marked a run from format 1 with this.
            plan, chosen, version = plan | {"format": None}, chosen - {"format"}, 1
        plan = {"val_spread": False} | plan  # Some runs of format 2 are older than this option.
        if version not in range(1, DATA_VERSION + 1):
            raise ValueError(f"its data_version is {version!r}")
        try:
            options = TrainOptions.of(plan).replace(given=chosen, data_version=version)
        except CharRNNError as error:
            raise ValueError(str(error).removesuffix(".")) from error
        start = "model" if options.init_from else "scratch"  # which version 1 doesn't store
        record = msgspec.convert({"start": start, **values, "options": {}}, cls)
        record.options = options
        return record
