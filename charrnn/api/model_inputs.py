"""The files that a trained model reads: its training text, and the texts that it scores.

A model file contains no training text, but the folder of its run records where that text was.
The readers are slow to import, so they are imported only where they are needed.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from charrnn.data.corpus import Corpus
from charrnn.errors import CharRNNError, describe
from charrnn.inference.training_text import TrainingText
from charrnn.options import DataOptions
from charrnn.options.data import CUT_FLAGS
from charrnn.store.model_file import SavedModel
from charrnn.store.run_folder import RunFolder

if TYPE_CHECKING:
    from charrnn.data.reader import Reader

log = logging.getLogger(__name__)


class FoundText(NamedTuple):
    text: TrainingText  # This may be empty, or it may have been edited since training.
    problem: str | None  # This says why it is not exactly the training text.

    def require_exact(self) -> TrainingText:
        if self.problem:
            raise CharRNNError(
                f"This needs the training text, but {self.problem}. Give its location with --data."
            )
        return self.text


def find_training_text(model: SavedModel, source: Path | None, data: tuple[str, ...]) -> FoundText:
    """`source` is where the model was loaded from, and `data` is the value of --data."""
    record = RunFolder.around(source).record_of(model) if source else None
    if not (record or data):
        return FoundText(TrainingText(model, []), "a model file does not contain it")
    from charrnn.data.cache import find_or_rebuild
    from charrnn.training.fine_tuning import texts_of

    earlier = texts_of(record.earlier()) if record else []
    if data or not record:
        return FoundText(TrainingText(model, [_prepare_as_trained(model, data), *earlier]), None)
    sources = describe(record.config.with_absolute_paths().sources, 3)
    problem = f"{sources} is gone or has changed"
    corpus = find_or_rebuild(record.config, record.data_sha256)
    if not corpus:
        log.warning(
            "The training text is gone, so samples may copy it. Give its location with --data."
        )
        return FoundText(TrainingText(model, earlier), problem)
    is_exact = corpus.sha256 == record.data_sha256
    return FoundText(TrainingText(model, [corpus, *earlier]), None if is_exact else problem)


def _prepare_as_trained(model: SavedModel, data: tuple[str, ...]) -> Corpus:
    from charrnn.data import cache

    names = model.settings.keys() & set(DataOptions.names())
    as_trained = {name: model.settings[name] for name in names} | model.cleaning.as_options()
    options = DataOptions.of(as_trained | {"data": data, "format": model.format})
    return cache.prepare(options.replace(given=options.given - CUT_FLAGS))


def input_files(source: Path | None, data: tuple[str, ...]) -> Iterator[Path]:
    """Yield the files in `data`, and the inputs of the run in the model's folder, even if that run
    trained a different model."""
    from charrnn.data import cache
    from charrnn.store import tf1

    yield from cache.files_of(DataOptions(data=data))
    if not source:
        return
    folder = RunFolder.around(source)
    with suppress(CharRNNError, OSError):
        if record := folder.read_record():
            for run in record, *record.earlier():
                yield from cache.files_of(run.config)
                if run.config.network:
                    yield Path(run.config.network)
    with suppress(CharRNNError):
        if tf1.is_save_folder(folder.path):
            data_dir = tf1.read_flags(folder.path).get("data_dir")
            yield from cache.files_of(DataOptions.of({"data_dir": data_dir}))


@contextmanager
def open_for_scoring(
    model: SavedModel, flags: Mapping[str, object], *, by_line: bool
) -> Iterator["Reader"]:
    """Read files in the same way as the training text, except where `flags` say otherwise."""
    from charrnn.data.files import find_files
    from charrnn.data.reader import Reader

    requested, as_trained = DataOptions.of(flags), model.record_options
    if not requested.data:
        raise CharRNNError("There are no files to score. Pass them with data=.")
    if requested.has_labels and not model.tokenizer.labels:
        raise CharRNNError("This model has no labels to compare with. Remove the label flag.")
    model.require_separator(requested.given)
    trained_on_table = model.has_records and not any(as_trained.values())
    if trained_on_table or (by_line and not model.has_records):
        as_trained = {"records": "line"}
    as_trained["field"] = model.settings.get("field")
    as_trained["strip_html"] = model.settings.get("strip_html")
    if as_trained.get("chat"):
        as_trained["label_field"] = model.settings.get("label_field")
    if requested.given & CUT_FLAGS:
        as_trained = {}
    if model.format == "text":  # For example, a model that was trained on raw HTML scores raw HTML.
        as_trained["format"] = model.format
    explicit = requested.pick(requested.given)
    options = DataOptions.of(as_trained | explicit | model.cleaning.as_options())
    options = options.replace(given=requested.given)
    if options.records == "none" and (by_line or model.has_records):
        raise CharRNNError("This scores lines or records. Remove --records none.")
    with Reader(find_files(options), options, trims_records=model.has_records) as reader:
        yield reader
    for note in reader.notes:
        log.warning("%s", note)
