"""Reading files for a model: as its own were read, unless flags say otherwise."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from charrnn.corpus.reading import Reader
from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.options.data import CUT_FLAGS
from charrnn.sources.files import find_files
from charrnn.store.saved_model import SavedModel

log = logging.getLogger(__name__)


@contextmanager
def reading_for(model: SavedModel, flags: Mapping[str, object], by_line: bool) -> Iterator[Reader]:
    asked, as_trained = DataOptions.of(flags), model.record_options
    if not asked.data:
        raise CharRNNError("Name the files to score with data=.")
    if asked.has_labels and not model.tokenizer.labels:
        raise CharRNNError("This model has no labels to compare with. Leave out the label's flag.")
    model.require_separator(asked.given)
    from_table = model.has_records and not any(as_trained.values())
    if from_table or (by_line and not model.has_records):
        as_trained = {"records": "line"}
    as_trained["field"] = model.settings.get("field")
    if asked.given & CUT_FLAGS:
        as_trained = {}
    if model.format == "text":  # a model of raw HTML scores raw HTML
        as_trained["format"] = model.format
    options = DataOptions.of(as_trained | asked.pick(asked.given) | model.cleaning.as_options())
    options = options.replace(given=asked.given)
    if options.records == "none" and (by_line or model.has_records):
        raise CharRNNError("This scores lines or records, so --records can't be none.")
    with Reader(find_files(options), options, trims_records=model.has_records) as reader:
        yield reader
    for note in reader.notes:
        log.warning("%s", note)
