"""Small helpers for what the commands print."""

import codecs
import json
import math
import os
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from charrnn import LanguageModel
    from charrnn.cli.flags import Flags
    from charrnn.events import Size

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """With control characters escaped, so that a corpus can't steer the terminal."""
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text.replace("\r\n", "\n"))


def is_special(token: str) -> bool:
    """Such as <end>, which is no text."""
    return len(token) > 1 and token.startswith("<")


def one_line(text: str, most: int = 66) -> str:
    shown = text.replace("\n", "\\n").replace("\t", " ")
    return f"| {shown if len(shown) <= most else shown[: most - 3] + '...'}"


def json_line(values: object) -> str:
    if isinstance(values, dict):  # JSON has no NaN
        values = {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in values.items()
        }
    text = json.dumps(values, ensure_ascii=False)
    # Some readers take these for line breaks, and a terminal takes some for commands.
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def command_line(words: list[str]) -> str:
    """Quoted for the user's shell."""
    import subprocess  # slow to import, and sampling doesn't need it

    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def sibling_command(prog: str, command: str) -> list[str]:
    """How to run another command in the way that the user ran this one."""
    if not prog.endswith(".py"):
        is_module = sys.argv[0].endswith("__main__.py")
        return ["python", "-m", "charrnn", command] if is_module else ["charrnn", command]
    return ["python", str(Path(sys.argv[0]).with_name(f"{command}.py"))]


def as_bytes_text(text: str) -> str:
    """What a model of bytes should read for text that was typed."""
    return os.fsencode(text).decode("latin-1")


def as_model_reads(model: "LanguageModel", flags: "Flags") -> "Flags":
    typed = flags.keys() & {"prime", "stop", "pattern"} if model.reads_bytes else ()
    return flags | {name: as_bytes_text(flags[name]) for name in typed if flags[name]}


def show(pieces: Iterable[str], encoding: str) -> None:
    """On a terminal. The `encoding` is latin-1 where characters stand for bytes."""
    for text in codecs.iterdecode((each.encode(encoding) for each in pieces), "utf-8", "replace"):
        print(printable(text.replace("\r", "")), end="", flush=True)


def size_of(text: "Size") -> str:
    if not text.chars:
        return "none"
    return f"{text.chars:,} characters" + (f" in {text.records:,} records" if text.records else "")


def discard(stream: TextIO) -> None:
    """Send what is still written to a closed pipe nowhere, so that it raises no more errors."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
