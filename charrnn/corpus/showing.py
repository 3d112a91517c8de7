"""A prepared corpus as text again, so that people can see what a model will learn."""

import re
from pathlib import Path

from charrnn.arrays import Ints
from charrnn.corpus.corpus import Corpus
from charrnn.corpus.tokenizer import END, LABEL, UNKNOWN
from charrnn.files import replacing

_SHOWN, _SHOWN_CHARS, _LOOKED_AT = 3, 200, 100_000
_BLOCK = 1 << 18


def preview(corpus: Corpus) -> tuple[str, ...]:
    """The starts of the first few records, or lines that aren't blank."""
    text = _text(corpus, corpus.ids[:_LOOKED_AT])
    if corpus.cleaning.raw_bytes:
        text = END.join(part.encode("latin-1").decode(errors="replace") for part in text.split(END))
    parts = filter(str.strip, re.split(END if corpus.records else "\r?\n", text))
    return tuple(part[:_SHOWN_CHARS] for part, _ in zip(parts, range(_SHOWN), strict=False))


def write_text(corpus: Corpus, path: Path) -> None:
    """With a blank line between records, and without their labels."""
    encoding = "latin-1" if corpus.cleaning.raw_bytes else "utf-8"
    ids = corpus.ids[:-1] if corpus.records else corpus.ids
    with replacing(path, private=True, named=True) as file:
        for start in range(0, len(ids), _BLOCK):
            text = _text(corpus, ids[start : start + _BLOCK]).replace(END, "\n\n")
            file.write(text.encode(encoding, "replace"))
        file.write(b"\n" if corpus.records else b"")


def _text(corpus: Corpus, ids: Ints) -> str:
    text = corpus.tokenizer.plain(ids).replace(LABEL, "")
    return text.replace(UNKNOWN, "?" if corpus.cleaning.raw_bytes else "\ufffd")
