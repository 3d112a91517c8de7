"""What a run works on besides its configuration, and how resolving gets to know the hardware."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from charrnn.architecture import Architecture
from charrnn.arrays import Weights
from charrnn.cells import Cell
from charrnn.data.corpus import Corpus, Splits
from charrnn.data.loader import Loader, TextSource, loader_class, read_corpus
from charrnn.data.splits import History, Split
from charrnn.data.tokenizer import Tokenizer
from charrnn.events import Callback, ignore
from charrnn.options import RunConfig, TrainOptions
from charrnn.project import SourceFile
from charrnn.store.model_file import Extras, SavedModel
from charrnn.store.run_folder import RunRecord
from charrnn.training.defaults import Hardware

if TYPE_CHECKING:
    from charrnn.network import BaseModel

StartDevices = Callable[
    [TrainOptions, Cell, Corpus, SavedModel | None], tuple[TrainOptions, Hardware]
]


class Environment(NamedTuple):
    """What resolving a configuration needs from its caller."""

    network: SourceFile
    loader: SourceFile
    cell: Cell | None = None  # Python callers may pass a cell in place of its name.
    on_event: Callback = ignore
    # This may change an option, such as --precision. Without it, a CPU is assumed and Keras idles.
    start_devices: StartDevices | None = None
    # This runs train.py's loop without writing anything, and validates after the given steps.
    try_out: Callable[["RunInputs", Sequence[int]], "HeadStart"] | None = None

    def read_corpus(self, options: TrainOptions) -> Corpus:
        return read_corpus(self.loader, options, self.on_event)


class HeadStart(NamedTuple):
    """The first steps of a run, which a trial has made."""

    step: int
    losses: Sequence[float]
    weights: Weights
    tensors: dict[str, np.ndarray]


class Checkpoint(NamedTuple):
    record: RunRecord
    extras: Extras
    is_extended: bool  # The run is now longer than it was planned to be.
    pretrained: SavedModel | None = None  # the pretrained model that an extended run began with


@dataclass(frozen=True)
class RunInputs:
    config: RunConfig
    architecture: Architecture
    tokenizer: Tokenizer  # This is the model's, which may know more tokens than the corpus's.
    corpus: Corpus
    split: Split
    splits: Splits  # These have the model's token ids.
    network: SourceFile | None  # None stands for the reference network.
    loader: SourceFile
    start: SavedModel | None  # These are the weights to begin with.
    origin: str  # scratch, starter, model, or starter+model
    chosen: frozenset[str] = frozenset()  # the explicit options, which run.json records
    obstacle: str = ""  # what ruled out the pretrained models
    network_probe: float | None = None  # This is None if the network trains as the standard one.
    history: History | None = None  # This says which text the starting weights have trained on.
    ancestors: tuple[RunRecord, ...] = ()
    earlier_texts: tuple[Corpus, ...] = ()  # those of the ancestors, which the model can quote too
    checkpoint: Checkpoint | None = None  # The run resumes from it.
    head_start: HeadStart | None = None

    @property
    def text(self) -> TextSource:
        return TextSource.for_training(self.config, self.splits.train, self.tokenizer)

    @property
    def TextLoader(self) -> Callable[[TextSource, int, int], Loader]:
        return loader_class(self.loader)

    @property
    def Model(self) -> "type[BaseModel]":
        from charrnn.network.user_code import model_class

        return model_class(self.network)

    @property
    def edited_network(self) -> SourceFile | None:
        return self.network if self.network and self.network.is_edited else None

    def validation_hash(self) -> str | None:
        """Runs that have the same hash can be compared by their validation losses."""
        digest = hashlib.sha256()
        for ids in self.splits.val.blocks():
            digest.update(self.tokenizer.decode(ids).encode("utf-32-le", "surrogatepass"))
        return digest.hexdigest()[:16] if len(self.splits.val) > 1 else None
