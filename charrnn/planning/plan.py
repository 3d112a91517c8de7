"""All that a run needs to know, settled once."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from charrnn.corpus.corpus import Corpus, Splits
from charrnn.corpus.splitting import Split
from charrnn.corpus.streams import Stream
from charrnn.corpus.tokenizer import Tokenizer
from charrnn.edits.network_file import NetworkFile
from charrnn.options import TrainOptions
from charrnn.planning.held_out import Ancestry
from charrnn.store.model_file import Extras
from charrnn.store.run_record import RunRecord
from charrnn.store.saved_model import SavedModel


class Hardware(NamedTuple):
    replicas: int = 1
    on_gpu: bool = False
    threads: int = 1
    flops: float | None = None  # the arithmetic that --minutes buys


class Resumed(NamedTuple):
    record: RunRecord
    extras: Extras  # of its newest checkpoint
    is_longer: bool  # than it was planned to be


@dataclass(frozen=True)
class Plan:
    options: TrainOptions  # none is left to choose
    corpus: Corpus
    split: Split
    splits: Splits  # with the model's ids
    ancestry: Ancestry
    network: NetworkFile
    template: SavedModel  # all of the model but its weights
    start: SavedModel | None  # the weights to begin with
    resumed: Resumed | None
    shortfall: str | None  # for the user, if the text is too small for its start


def validation_hash(val: Stream, tokenizer: Tokenizer) -> str | None:
    """Equal for runs whose validation losses can be compared."""
    digest = hashlib.sha256()
    for ids in val.blocks():
        digest.update(tokenizer.decode(ids).encode("utf-32-le", "surrogatepass"))
    return digest.hexdigest()[:16] if len(val) > 1 else None
