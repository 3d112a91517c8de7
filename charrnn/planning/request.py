"""What the user asked for, read and checked. Only the devices are still to be seen."""

import secrets
from dataclasses import dataclass, field, replace
from functools import cached_property

from charrnn.cells import Cell
from charrnn.corpus.batches import count_batches
from charrnn.corpus.corpus import Corpus, Splits
from charrnn.corpus.splitting import Split
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.corpus.tokens import splits_for
from charrnn.edits.network_file import NetworkFile
from charrnn.errors import CharRNNError
from charrnn.options import TrainOptions
from charrnn.options.train import STARTER
from charrnn.planning import recipe, starter, starter_recipe
from charrnn.planning.held_out import Ancestry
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
    split: Split
    tokenizer: Tokenizer  # the model's, which may know more than the corpus's
    start: SavedModel | None = None
    resumed: Resumed | None = None
    distance: float | None = None  # of the text from a start that has the starter in it
    ancestry: Ancestry = field(default_factory=Ancestry)

    @cached_property
    def splits(self) -> Splits:
        return splits_for(self.corpus, self.split, self.tokenizer)

    def settled_options(self, hardware: Hardware | None = None) -> TrainOptions:
        """With no hardware, for a first look: what it refuses, any devices would."""
        options, chars, vocab_size = self.options, len(self.splits.train), len(self.tokenizer)
        if self.distance is not None:
            sizes = recipe.architecture(options, self.cell, vocab_size)
            options = starter_recipe.complete(
                options, sizes, chars, self.distance, hardware or Hardware()
            )
        elif not self.resumed:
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
        if self.distance is not None and "init_from" not in self.options.given:
            train, width = self.splits.train, self.options.rnn_size
            is_list = starter.is_list(self.tokenizer, train)
            if not starter_recipe.suits(len(train), self.distance, is_list, width, hardware):
                options = self.options.replace(init_from=None)
                return replace(self, options=options, start=None, distance=None).plan(hardware)
        options, corpus = self.settled_options(hardware), self.corpus
        template = SavedModel(
            recipe.architecture(options, self.cell, len(self.tokenizer)),
            weights={},
            tokenizer=self.tokenizer,
            cleaning=corpus.cleaning,
            settings=options.without_paths() | {"start": self._origin()},
            longest_record=corpus.longest_record,
            run_id=self.resumed.record.id if self.resumed else secrets.token_hex(8),
        )
        return Plan(
            options=options,
            corpus=corpus,
            split=self.split,
            splits=self.splits,
            ancestry=self.ancestry,
            network=self.network,
            template=template,
            start=self.start,
            resumed=self.resumed,
            shortfall=self._shortfall(),
        )

    def _origin(self) -> str:
        if not self.start:
            return "scratch"
        if self.resumed:
            return self.resumed.record.start
        if self.options.init_from == STARTER:
            return STARTER
        return f"{STARTER}+model" if STARTER in self.start.origin else "model"

    def _shortfall(self) -> str | None:
        """If the text is too small for its start, what follows from that and what would help."""
        chars, origin = self.splits.train.chars, self._origin()
        has_sentences = not 0 < self.corpus.longest_record < 50  # as a list of names hasn't
        is_english = origin == STARTER and (self.distance or 0) < starter_recipe.FAR
        enough = 5000 if is_english or not has_sentences else 100_000
        if chars >= enough or origin not in ("scratch", STARTER):
            return None
        if is_english:
            return (
                f"{chars:,} characters are too few to teach the starter a style, so it writes much "
                f"as it did. Add text, to {2 * enough:,} or more."
            )
        start = "a model from scratch" if origin == "scratch" else "a text so unlike the starter's"
        advice = f"Add text, to {enough:,} or more"
        if origin == "scratch" and (reason := starter.ruled_out_by(self.options, self.network)):
            advice += f"; or, for Latin letters, leave out {reason} to begin from the starter"
        return f"{chars:,} characters are few for {start}, so it will babble. {advice}."
