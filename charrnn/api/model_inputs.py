"""Finding the text that a model was trained on. The model file holds none of it, but its run
knows where it was."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from charrnn.corpus.corpus import Corpus
from charrnn.errors import CharRNNError, describe
from charrnn.inference.training_text import TrainingText
from charrnn.options import DataOptions
from charrnn.options.data import CUT_FLAGS
from charrnn.store.run_folder import RunFolder
from charrnn.store.saved_model import SavedModel

log = logging.getLogger(__name__)


class FoundText(NamedTuple):
    text: TrainingText  # It may be empty, or hold a version of the text that was edited since.
    problem: str | None  # why it is not the very text

    def exact(self) -> TrainingText:
        if self.problem:
            raise CharRNNError(
                f"This needs the training text, {self.problem}. Say where it is with --data."
            )
        return self.text


def find_text(model: SavedModel, source: Path | None, data: tuple[str, ...]) -> FoundText:
    """The model was loaded from `source`, and `data` is where the user says that its text is."""
    record = RunFolder.around(source).record_of(model) if source else None
    if not (record or data):
        return FoundText(TrainingText(model, []), "which a model file doesn't hold")
    # The readers are slow to import, and a model file alone doesn't need them.
    from charrnn.corpus.cache import find_again
    from charrnn.planning.held_out import texts_of

    earlier = texts_of(record.earlier()) if record else []
    if data or not record:
        return FoundText(TrainingText(model, [_read_as_trained(model, data), *earlier]), None)
    problem = f"and {describe(record.options.with_absolute_paths().sources, 3)} is gone or changed"
    if not (corpus := find_again(record.options, record.data_sha256)):
        log.warning("The training text is gone, so samples may quote it. Name it with --data.")
        return FoundText(TrainingText(model, earlier), problem)
    is_exact = corpus.sha256 == record.data_sha256
    return FoundText(TrainingText(model, [corpus, *earlier]), None if is_exact else problem)


def input_files(source: Path | None, data: tuple[str, ...]) -> Iterator[Path]:
    """What the run in the model's folder has read, whether or not that run made the model."""
    from charrnn.corpus import cache
    from charrnn.store import original

    yield from cache.files_of(DataOptions(data=data))
    if not source:
        return
    folder = RunFolder.around(source)
    with suppress(CharRNNError, OSError):
        if record := folder.read_record():
            for run in record, *record.earlier():
                yield from cache.files_of(run.options)
                yield from map(Path, filter(None, [run.options.network]))
    with suppress(CharRNNError):
        if original.is_save_folder(folder.path):
            data_dir = original.read_flags(folder.path).get("data_dir")
            yield from cache.files_of(DataOptions.of({"data_dir": data_dir}))


def _read_as_trained(model: SavedModel, data: tuple[str, ...]) -> Corpus:
    from charrnn.corpus import cache

    names = model.settings.keys() & set(DataOptions.names())
    as_trained = {name: model.settings[name] for name in names} | model.cleaning.as_options()
    options = DataOptions.of(as_trained | {"data": data, "format": model.format})
    return cache.prepare(options.replace(given=options.given - CUT_FLAGS))
