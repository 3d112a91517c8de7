"""Plain text, which is read as it stands unless it is a book from Project Gutenberg."""

from collections.abc import Iterator

from charrnn.options import DataOptions
from charrnn.sources.decoding import decode
from charrnn.sources.readers.gutenberg import without_licence
from charrnn.sources.source import Source


def read(source: Source, options: DataOptions) -> Iterator[str]:
    chunks = decode(source, options)
    if options.reads_raw or options.reads_as_v1:
        return chunks
    return without_licence(chunks, source, options, "--format text keeps them")
