"""Text normalisation. A model stores these steps, and applies them to prompts too."""

import dataclasses
import html
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from charrnn.options import DataOptions
from charrnn.options.base import Setting
from charrnn.strings import check_pattern, user_pattern

_MAX_PENDING_CHARS = 1 << 20


@dataclass(frozen=True)
class Cleaning:
    raw_bytes: bool = False  # The characters U+0000 to U+00FF stand for bytes.
    verbatim: bool = False
    unescape_html: bool = False
    remove: tuple[str, ...] = ()
    lowercase: bool = False
    newlines_to_spaces: bool = False

    def __post_init__(self) -> None:
        for pattern in self.remove:  # They may come from a stored file.
            check_pattern(pattern, "--remove")

    @classmethod
    def of(cls, options: DataOptions) -> Self:
        return cls(options.encoding == "bytes", *(getattr(options, name) for name in STEPS))

    def as_options(self) -> dict[str, Setting]:
        """Return the data options that select this cleaning."""
        steps = {name: getattr(self, name) for name in STEPS}
        return steps | {"encoding": "bytes"} if self.raw_bytes else steps

    def apply(self, text: str) -> str:
        normalise = not (self.verbatim or self.raw_bytes)
        if self.unescape_html:
            text = html.unescape(text)
        if normalise:
            if "\r" in text:
                text = text.replace("\r\n", "\n").replace("\r", "\n")
            text = unicodedata.normalize("NFC", text)
        for pattern in self.remove:
            # Each line is matched alone, so that the result doesn't depend on chunk boundaries.
            with user_pattern(pattern, "--remove", len(text)) as (regex, seconds):
                text = "\n".join(
                    [regex.sub("", line, timeout=seconds) for line in text.split("\n")]
                )
        if self.lowercase and self.raw_bytes:
            text = text.encode("latin-1").lower().decode("latin-1")
        elif self.lowercase:
            text = text.lower()
        if normalise and (self.remove or self.lowercase):
            text = unicodedata.normalize("NFC", text)
        return text.replace("\n", " ") if self.newlines_to_spaces else text

    def apply_to_record(self, record: str) -> str:
        return self.trim_record(self.apply(record))

    def trim_record(self, record: str) -> str:
        """Strip the whitespace around a record. A multi-line record keeps its first indent."""
        space = " \t\r\n" if self.raw_bytes else None  # Bytes 0x85 and 0xA0 are not spaces.
        record = record.rstrip(space)
        trimmed = record.lstrip(space)
        if "\n" not in trimmed:
            return trimmed
        return record[record.rfind("\n", 0, len(record) - len(trimmed)) + 1 :]

    def apply_to_chunks(self, chunks: Iterable[str]) -> Iterator[str]:
        """Yield in pieces the same text that `apply` returns for the joined chunks."""
        pending = ""
        for chunk in chunks:
            text = pending + chunk
            cut = text.rfind("\n") + 1
            if len(text) - cut > _MAX_PENDING_CHARS:
                cut = _cut_inside_line(text)
            yield self.apply(text[:cut])
            pending = text[cut:]
        yield self.apply(pending)


STEPS = [field.name for field in dataclasses.fields(Cleaning) if field.name != "raw_bytes"]


def _cut_inside_line(text: str) -> int:
    """Find a cut near the end: after a space, or else not between a letter and its accent."""
    if after_space := text.rfind(" ", len(text) - 10_000) + 1:
        return after_space
    for cut in range(len(text) - 1, len(text) - 100, -1):
        before = unicodedata.normalize("NFC", text[cut - 3 : cut])
        composes = not unicodedata.is_normalized("NFC", before + text[cut])  # Hangul letters do.
        if not composes and not unicodedata.combining(text[cut]):
            return cut
    return len(text)
