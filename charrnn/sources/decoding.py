"""A source's bytes as text."""

import codecs
import io
from collections.abc import Iterator

from charrnn.errors import CharRNNError
from charrnn.sources.files import Source


class BinaryFileError(CharRNNError):
    """Raised before any of the file's text is given out."""


def decode(source: Source, encoding: str, verbatim: bool = False) -> Iterator[str]:
    """The text in chunks; without its byte-order mark and with "\\n" line ends, unless verbatim."""
    if encoding == "bytes":
        yield from (block.decode("latin-1") for block in source.blocks())
        return
    decoder = codecs.getincrementaldecoder(encoding)()
    newlines = io.IncrementalNewlineDecoder(decoder, translate=not verbatim)
    zeros_mean_binary = not source.known_text and b"\0" not in "a".encode(encoding)
    bytes_read, at_start = 0, True
    try:
        for block in source.blocks():
            if not bytes_read and zeros_mean_binary and b"\0" in block[:8000]:
                raise BinaryFileError(
                    f"{source.name} is a binary file: a zero byte is at offset {block.find(0)}. "
                    "Unpack it or save it as plain text; or give --encoding utf-16, or bytes."
                )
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


def _line_at(source: Source, offset: int) -> int:
    """Reads the file again: counting lines all along would slow every file that has no error."""
    line = 1
    for block in source.blocks():
        line += block.count(b"\n", 0, offset)
        if (offset := offset - len(block)) <= 0:
            break
    return line
