"""The steps that make text uniform. A model stores them, and applies them to primes too."""

import dataclasses
import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from charrnn.options import DataOptions
from charrnn.options.declaring import Setting

_LONGEST_HELD_LINE = 1 << 20


@dataclass(frozen=True)
class Cleaning:
    raw_bytes: bool = False  # the "characters" U+0000 to U+00FF stand for bytes
    verbatim: bool = False
    unescape_html: bool = False
    remove: tuple[str, ...] = ()
    lowercase: bool = False
    newlines_to_spaces: bool = False

    @classmethod
    def of(cls, options: DataOptions) -> Self:
        return cls(options.encoding == "bytes", *(getattr(options, name) for name in STEPS))

    def as_options(self) -> dict[str, Setting]:
        """The data options that ask for this cleaning."""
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
            # Line by line, so that the result doesn't depend on where a file's chunks end.
            without = re.compile(pattern).sub
            text = "\n".join([without("", line) for line in text.split("\n")])
        if self.lowercase:
            text = (
                text.encode("latin-1").lower().decode("latin-1") if self.raw_bytes else text.lower()
            )
        if normalise and (self.remove or self.lowercase):
            text = unicodedata.normalize("NFC", text)
        return text.replace("\n", " ") if self.newlines_to_spaces else text

    def apply_to_record(self, record: str) -> str:
        return self.trim_record(self.apply(record))

    def trim_record(self, record: str) -> str:
        """Drop the space around it; a record of several lines keeps its first indent."""
        space = " \t\r\n" if self.raw_bytes else None  # bytes 0x85 and 0xA0 are not spaces
        record = record.rstrip(space)
        trimmed = record.lstrip(space)
        if "\n" not in trimmed:
            return trimmed
        return record[record.rfind("\n", 0, len(record) - len(trimmed)) + 1 :]

    def apply_to_chunks(self, chunks: Iterable[str]) -> Iterator[str]:
        """The same text as `apply` on the whole, a piece at a time."""
        held = ""
        for chunk in chunks:
            text = held + chunk
            cut = text.rfind("\n") + 1
            if len(text) - cut > _LONGEST_HELD_LINE:
                cut = _cut_inside_line(text)
            yield self.apply(text[:cut])
            held = text[cut:]
        yield self.apply(held)


STEPS = [field.name for field in dataclasses.fields(Cleaning) if field.name != "raw_bytes"]


def _cut_inside_line(text: str) -> int:
    """A place near the end that parts no word, or failing that no letter from its accents."""
    if after_space := text.rfind(" ", len(text) - 10_000) + 1:
        return after_space
    for cut in range(len(text) - 1, len(text) - 100, -1):
        before = unicodedata.normalize("NFC", text[cut - 3 : cut])
        composes = not unicodedata.is_normalized("NFC", before + text[cut])  # as Hangul does
        if not composes and not unicodedata.combining(text[cut]):
            return cut
    return len(text)
