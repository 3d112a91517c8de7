"""The files that a trained model reads: its training text, and the texts that it scores.

A model file contains no training text, but the folder of its run does. The readers are slow to
import, so they are imported only for other files.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from charrnn.data.corpus import Corpus
from charrnn.errors import CharRNNError, describe
from charrnn.inference.training_text import TrainingText
from charrnn.options import DataOptions
from charrnn.store.model_file import SavedModel
from charrnn.store.run_folder import RunFolder

if TYPE_CHECKING:
    from charrnn.data.reader import Reader

log = logging.getLogger(__name__)


def find_training_text(
    model: SavedModel, source: Path | None, data: tuple[str, ...]
) -> TrainingText:
    """`source` is where the model was loaded from, and `data` is the value of --data."""
    own, earlier, problem = None, [], "a model file does not contain it"
    around = RunFolder.around(source) if source else None
    # A new run may have moved the model's own aside since it was loaded.
    for folder in [around, *reversed(around.earlier_runs())] if around else []:
        if record := folder.record_of(model):
            own, earlier = folder.text(record), list(map(folder.text, record.earlier()))
            problem = f"{describe(record.config.sources, 3)} is gone or has changed"
            if not (own or data):
                log.warning(
                    "The training text is gone, so samples may copy it. Name it with --data."
                )
                earlier.append(folder.text(record, or_changed=True))  # It is better than none.
            break
    named = _prepare_as_trained(model, data) if data else None
    if own and named and own.sha256 == named.sha256:
        named = None
    corpora = list(filter(None, [own, named, *earlier]))
    return TrainingText(model, corpora, None if own or named else problem)


def _prepare_as_trained(model: SavedModel, data: tuple[str, ...]) -> Corpus:
    from charrnn.data import cache

    names = model.settings.keys() & set(DataOptions.names())
    as_trained = {name: model.settings[name] for name in names} | model.cleaning.as_options()
    options = DataOptions.of(as_trained | {"data": data, "format": model.format})
    return cache.prepare(options.replace(cut_is_optional=True))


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
    from charrnn.data.reader import Reader, find_files
    from charrnn.readers import PASSAGE_CHARS

    requested, as_trained = DataOptions.of(flags), model.record_options
    if not requested.data:
        raise CharRNNError("There are no files to score. Pass them with data=.")
    if requested.has_labels and not model.tokenizer.labels:
        raise CharRNNError("This model has no labels to compare with. Remove the label flag.")
    if not requested.has_cut:
        model.require_separator()
    trained_on_table = model.has_records and not any(as_trained.values())
    if trained_on_table or (by_line and not model.has_records):
        # --label_by has cut plain text into passages, if its records are that long.
        has_passages = model.settings.get("label_by") and model.longest_record > PASSAGE_CHARS[0]
        as_trained = {"records": "passage" if has_passages else "line"}
    as_trained["field"] = model.settings.get("field")
    as_trained["strip_html"] = model.settings.get("strip_html")
    if as_trained.get("chat"):
        as_trained["label_field"] = model.settings.get("label_field")
    if requested.has_cut:
        as_trained = {}
    if model.format == "text":  # For example, a model that was trained on raw HTML scores raw HTML.
        as_trained["format"] = model.format
    options = DataOptions.of(
        as_trained | DataOptions.validated(flags) | model.cleaning.as_options()
    )
    options = options.replace(
        cut_is_optional=not requested.has_cut,
        field_is_optional=not (requested.fields or requested.label_field),
    )
    if options.records == "none" and (by_line or model.has_records):
        raise CharRNNError("This scores lines or records. Remove --records none.")
    with Reader(find_files(options), options, trims_records=model.has_records) as reader:
        yield reader
    for note in reader.notes:
        log.warning("%s", note)
