"""A source's bytes as text."""

import codecs
import io
from collections.abc import Iterator

from charrnn.errors import CharRNNError
from charrnn.options import DataOptions
from charrnn.sources.records import split_records
from charrnn.sources.source import Source


def decode(source: Source, options: DataOptions) -> Iterator[str]:
    """The text in chunks; without its byte-order mark and with "\\n" line ends, unless verbatim."""
    encoding, verbatim = options.encoding, options.verbatim
    if encoding == "bytes":
        yield from (block.decode("latin-1") for block in source.blocks())
        return
    decoder = codecs.getincrementaldecoder(encoding)()
    newlines = io.IncrementalNewlineDecoder(decoder, translate=not verbatim)
    bytes_read, at_start = 0, True
    try:
        for block in source.blocks():
            bytes_read += len(block)
            text = newlines.decode(block)
            if at_start and text and not verbatim:
                text, at_start = text.removeprefix("\ufeff"), False
            yield text
        yield newlines.decode(b"", final=True)
    except UnicodeDecodeError as error:
        offset = bytes_read - len(error.object) + error.start
        raise CharRNNError(
            f"{source.name} is not {encoding}: byte 0x{error.object[error.start]:02x} on line "
            f"{_line_at(source, offset)} (offset {offset}). "
            "Name its encoding, such as --encoding cp1252 or utf-16."
        ) from error
    except UnicodeError as error:
        raise CharRNNError(f"{source.name}: {error}. Give another --encoding.") from error


def lines_of(source: Source, options: DataOptions) -> Iterator[str]:
    """Without their line ends."""
    return split_records(
        decode(source, options), r"\r?\n" if options.verbatim else "\n", source.name
    )


def mend_halves(text: str) -> str:
    """Join the two halves of an emoji, and mark one that is left alone, as where an export cut a
    message short. Halves must not get through, because our special tokens are made of them."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _line_at(source: Source, offset: int) -> int:
    """Reads the file again: counting lines all along would slow every file that has no error."""
    line = 1
    for block in source.blocks():
        line += block.count(b"\n", 0, offset)
        if (offset := offset - len(block)) <= 0:
            break
    return line
