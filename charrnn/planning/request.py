"""What the user asked for, read and checked. Only the devices are still to be seen."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from charrnn.cells import Cell
from charrnn.corpus.batches import count_batches
from charrnn.corpus.corpus import Corpus, Splits
from charrnn.corpus.showing import preview
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.edits.network_file import NetworkFile
from charrnn.errors import CharRNNError
from charrnn.options import TrainOptions
from charrnn.planning import recipe
from charrnn.planning.memory import require_memory
from charrnn.planning.plan import Hardware, Plan, Resumed
from charrnn.store.saved_model import SavedModel


@dataclass(frozen=True)
class Request:
    """new_run.py and resuming.py make these."""

    options: TrainOptions
    cell: Cell
    network: NetworkFile
    corpus: Corpus
    tokenizer: Tokenizer  # the model's, which may know more than the corpus's
    start: SavedModel | None = None
    resumed: Resumed | None = None

    @cached_property
    def splits(self) -> Splits:
        splits = self.corpus.split(self.options.val_frac, self.options.test_frac)
        return splits.renumbered(self.corpus.tokenizer, self.tokenizer)

    def settled_options(self, hardware: Hardware | None = None) -> TrainOptions:
        """With no hardware, for a first look: what it refuses, any devices would."""
        options, chars, vocab_size = self.options, len(self.splits.train), len(self.tokenizer)
        if not self.resumed:
            options = recipe.complete(options, self.cell, chars, vocab_size, hardware or Hardware())
        count_batches(chars, options)
        if hardware and options.batch_size % hardware.replicas:
            raise CharRNNError(
                f"--batch_size {options.batch_size} can't be shared evenly by {hardware.replicas} "
                f"devices. Give a multiple of {hardware.replicas}."
            )
        require_memory(options, recipe.architecture(options, self.cell, vocab_size), hardware)
        return options

    def plan(self, hardware: Hardware) -> Plan:
        options, corpus = self.settled_options(hardware), self.corpus
        hashes = corpus.record_hashes
        if hashes is not None:
            earlier = self.start.record_hashes if self.start else None
            hashes = np.unique(hashes) if earlier is None else np.union1d(hashes, earlier)
        template = SavedModel(
            recipe.architecture(options, self.cell, len(self.tokenizer)),
            weights={},
            tokenizer=self.tokenizer,
            cleaning=corpus.cleaning,
            settings=options.without_paths(),
            record_hashes=hashes,
            longest_record=corpus.longest_record,
        )
        text = self.splits, corpus.sha256, preview(corpus)
        return Plan(options, *text, self.network, template, self.start, self.resumed)
