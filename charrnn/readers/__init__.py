"""From the user's files to text. The rest of the package uses only the names listed here.

    files = find(spec)                   # paths, globs and URLs -> files on this computer
    with detect(files, spec) as inputs:  # archives are opened, and each file gets its format
        for document in read(inputs):    # each file's text, or its records
            ...

The readers know nothing of flags, cleaning, tokens or the cache. formats.py lists the formats.
"""

# ruff: noqa: F401
from charrnn.readers.archives import is_archive
from charrnn.readers.paths import find
from charrnn.readers.reading import Document, Inputs, Name, detect, read
from charrnn.readers.records import PASSAGE_CHARS, Record, in_batches, split_records
from charrnn.readers.spec import Spec
