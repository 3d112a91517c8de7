"""What a run works on besides its configuration, and how resolving gets to know the hardware."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from charrnn.architecture import Architecture
from charrnn.cells import Cell
from charrnn.data.corpus import Corpus, Splits
from charrnn.data.loader import TextSource, read_corpus
from charrnn.data.splits import History, Split
from charrnn.data.tokenizer import Tokenizer
from charrnn.events import Callback, ignore
from charrnn.options import RunConfig, TrainOptions
from charrnn.project import SourceFile, loader_class
from charrnn.store.model_file import Extras, SavedModel
from charrnn.store.run_folder import RunRecord
from charrnn.training.defaults import Hardware

if TYPE_CHECKING:
    from charrnn.network import BaseModel
    from charrnn.standard.utils import TextLoader

# This starts the devices for these options, on which all workers of a cluster must agree, as they
# must on the further values. It may have to change an option, such as --precision.
StartDevices = Callable[[TrainOptions, Cell, dict[str, object]], tuple[TrainOptions, Hardware]]


class Environment(NamedTuple):
    """What resolving a configuration needs from its caller."""

    network: SourceFile
    loader: SourceFile
    cell: Cell | None = None  # Python callers may pass a cell in place of its name.
    on_event: Callback = ignore
    start_devices: StartDevices | None = None  # Without it, a CPU is assumed and Keras stays idle.
    # This trains each start on the started devices, and returns their validation losses.
    try_starts: Callable[[list["RunInputs"], Hardware], list[float]] | None = None

    def read_corpus(self, options: TrainOptions) -> Corpus:
        return read_corpus(loader_class(self.loader), options, self.on_event, self.loader.cache_key)

    def hardware_for(
        self, options: TrainOptions, cell: Cell, corpus: Corpus, start: SavedModel | None
    ) -> tuple[TrainOptions, Hardware]:
        if not self.start_devices:
            return options, Hardware()
        identity: dict[str, object] = {
            "the data": [corpus.sha256, self.loader.digest],
            "the network": [cell.operations, self.network.digest],
            "the starting step": start and start.step,
        }
        return self.start_devices(options, cell, identity)


class Checkpoint(NamedTuple):
    record: RunRecord
    extras: Extras
    is_extended: bool  # The run is now longer than it was planned to be.


@dataclass(frozen=True)
class RunInputs:
    config: RunConfig
    architecture: Architecture
    tokenizer: Tokenizer  # This is the model's, which may know more tokens than the corpus's.
    corpus: Corpus
    split: Split
    splits: Splits  # These have the model's token ids.
    network: SourceFile
    loader: SourceFile
    start: SavedModel | None  # These are the weights to begin with.
    origin: str  # scratch, starter, model, or starter+model
    network_probe: float | None = None  # This is None if the network trains as the standard one.
    history: History | None = None  # This says which text the starting weights have trained on.
    ancestors: tuple[RunRecord, ...] = ()
    checkpoint: Checkpoint | None = None  # The run resumes from it.

    @property
    def text(self) -> TextSource:
        return TextSource.for_training(self.config, self.splits.train, self.tokenizer)

    @property
    def TextLoader(self) -> "type[TextLoader]":
        return loader_class(self.loader)

    @property
    def Model(self) -> "type[BaseModel]":
        from charrnn.network.user_code import model_class

        return model_class(self.network)

    def validation_hash(self) -> str | None:
        """Runs that have the same hash can be compared by their validation losses."""
        digest = hashlib.sha256()
        for ids in self.splits.val.blocks():
            digest.update(self.tokenizer.decode(ids).encode("utf-32-le", "surrogatepass"))
        return digest.hexdigest()[:16] if len(self.splits.val) > 1 else None


def probe_if_changed(file: SourceFile, architecture: Architecture) -> float | None:
    """The file's training probe, or None if it trains exactly as the standard network does."""
    if not file.is_edited:
        return None
    from charrnn.network.user_code import is_same_probe, training_probe

    probe = training_probe(file, architecture)
    is_same = is_same_probe(probe, training_probe(SourceFile("model.py"), architecture))
    return None if is_same else probe
