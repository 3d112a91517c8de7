"""Printing text safely. Every command imports this module, so it must stay quick to import."""

import codecs
import json
import math
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from charrnn import LanguageModel
    from charrnn.cli.flags import Flags

_TEXT_FLAGS = {"prime", "stop", "pattern", "template", "include", "exclude"}
_CONTROL_CHARS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escape control characters, so that a training text can't send commands to the terminal."""
    return _CONTROL_CHARS.sub(lambda match: f"\\x{ord(match[0]):02x}", text.replace("\r\n", "\n"))


def print_stream(pieces: Iterable[str], encoding: str) -> None:
    """Print generated text to a terminal as it arrives. A byte-level model needs "latin-1"."""
    chunks = (piece.encode(encoding) for piece in pieces)
    for text in codecs.iterdecode(chunks, "utf-8", "replace"):
        print(printable(text.replace("\r", "")), end="", flush=True)


def json_line(values: object) -> str:
    if isinstance(values, dict):  # JSON has no NaN and no infinity.
        values = {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in values.items()
        }
    text = json.dumps(values, ensure_ascii=False)
    # Some programs treat these characters as line breaks, and a terminal treats some as commands.
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)


def redirect_to_null(stream: TextIO) -> None:
    """Discard all later writes to a closed pipe, so that they raise no more errors."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def is_special_token(token: str) -> bool:
    """Return whether a token is a marker such as <end>, rather than text."""
    return len(token) > 1 and token.startswith("<")


def to_byte_string(text: str) -> str:
    """Convert typed text for a byte-level model, which expects one character for each byte."""
    return os.fsencode(text).decode("latin-1")


def encode_text_flags(model: "LanguageModel", flags: "Flags") -> "Flags":
    """For a byte-level model, convert the flags whose values are typed text."""
    names = flags.keys() & _TEXT_FLAGS if model.reads_bytes else ()

    def encode(value: str | list[str]) -> str | list[str]:
        return to_byte_string(value) if isinstance(value, str) else list(map(to_byte_string, value))

    return flags | {name: encode(flags[name]) for name in names if flags[name]}
