"""run.json: what a run was asked to do, and how far it has come."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import msgspec

from charrnn.errors import CharRNNError
from charrnn.options import TrainOptions
from charrnn.options.data import V1
from charrnn.store.logs import Figure
from charrnn.store.model_file import FORMAT_VERSION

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

    def to_json(self) -> dict[str, object]:
        plan, chosen = self.options.pick(self.options.names()), sorted(self.options.given)
        rest = {name: value for name, value in vars(self).items() if name != "options"}
        return {"plan": plan, "chosen": chosen, **rest, "format_version": FORMAT_VERSION}

    @classmethod
    def from_json(cls, values: Mapping[str, object]) -> Self:
        """Anything wrong is a ValueError or a KeyError."""
        plan = msgspec.convert(values["plan"], dict[str, object])
        chosen = msgspec.convert(values["chosen"], frozenset[str])
        if missing := (chosen | {"rnn_size"}) - plan.keys() - TrainOptions.paths():
            raise ValueError(f"its plan has no {min(missing)}")
        if "format" not in plan:
            plan, chosen = plan | {"format": V1}, chosen | {"format"}
        try:
            options = TrainOptions.of(plan).replace(given=chosen)
        except CharRNNError as error:
            raise ValueError(str(error).removesuffix(".")) from error
        start = "model" if options.init_from else "scratch"  # which version 1 doesn't store
        record = msgspec.convert({"start": start, **values, "options": {}}, cls)
        record.options = options
        return record
