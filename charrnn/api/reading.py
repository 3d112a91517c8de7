"""Reading files for a model to score: as its own were read, unless flags say otherwise."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from charrnn.corpus.reading import Reader
from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.sources.files import find_files
from charrnn.store.saved_model import SavedModel

log = logging.getLogger(__name__)


@contextmanager
def reading_for(model: SavedModel, flags: Mapping[str, object], by_line: bool) -> Iterator[Reader]:
    asked, as_trained = DataOptions.of(flags), model.record_options
    if not asked.data:
        raise CharRNNError("Name the files to score with data=.")
    from_table = model.has_records and not any(as_trained.values())
    if from_table or (by_line and not model.has_records):
        as_trained = {"records": "line"}
    as_trained["field"] = model.settings.get("field")
    if asked.given & {"records", "record_separator"}:
        as_trained = {}
    options = DataOptions.of(as_trained | asked.pick(asked.given) | model.cleaning.as_options())
    if options.records == "none" and (by_line or model.has_records):
        raise CharRNNError("This scores lines or records, so --records can't be none.")
    reader = Reader(find_files(options.data), options, trims_records=model.has_records)
    yield reader
    for note in reader.notes:
        log.warning("%s", note)
