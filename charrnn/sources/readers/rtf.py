"""Rich text, without its formatting."""

from collections.abc import Iterator

from striprtf.striprtf import rtf_to_text

from charrnn.options import DataOptions
from charrnn.sources.decoding import decode, mend_halves
from charrnn.sources.source import Source


def read(source: Source, options: DataOptions) -> Iterator[str]:
    # WordPad ends its files with a zero byte.
    rtf = "".join(decode(source, options)).strip("\ufeff\0 \r\n")
    if not rtf.startswith("{\\rtf") or not rtf.endswith("}"):
        raise ValueError("it is not one whole group that starts with {\\rtf")
    source.note("its formatting is left out; --format text keeps it.")
    yield mend_halves(rtf_to_text(rtf))
