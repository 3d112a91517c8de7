"""What both the readers and the models do with strings: labels, conditions and patterns."""

import functools
import re
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from re import _parser  # type: ignore[attr-defined]
from typing import TYPE_CHECKING, NamedTuple

from charrnn.errors import CharRNNError

if TYPE_CHECKING:
    from regex import Pattern

MAX_MATCH_SECONDS = 3, 10  # A base value, and an amount for each million characters.
_MAX_UNROLLED_ITEMS = 1_000_000


class Condition(NamedTuple):
    """One value of --where."""

    field: str
    operator: str
    value: str


def label_key(name: str) -> str:
    """Normalise a label, so that names which differ only in case or spacing are equal."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def fix_surrogates(text: str) -> str:
    """Join surrogate pairs, and replace a lone surrogate, such as half of a truncated emoji.
    No surrogate may remain, because the special tokens are represented by surrogates."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def check_pattern(pattern: str, flag: str) -> None:
    try:
        re.compile(pattern)
        with warnings.catch_warnings(action="ignore"):  # Compiling has shown them already.
            size = _unrolled_size(_parser.parse(pattern))
    except (re.error, OverflowError, RecursionError) as error:
        raise CharRNNError(f"{flag} {pattern!r} is not a regular expression: {error}.") from error
    if size > _MAX_UNROLLED_ITEMS:
        raise CharRNNError(f"{flag} {pattern!r} has too many counted repeats. Use + instead.")


def _unrolled_size(node: object) -> int:
    """The regex module unrolls counted repeats, so nested ones could fill the memory."""
    match node:
        case (operator, (int(count), _, body)) if str(operator).endswith("_REPEAT"):
            return max(count, 1) * _unrolled_size(body)
        case list() | tuple() | _parser.SubPattern():
            return max(sum(map(_unrolled_size, node)), 1)
    return 0


@contextmanager
def user_pattern(pattern: str, flag: str, chars: int) -> Iterator[tuple["Pattern[str]", float]]:
    """Provide the compiled pattern and a timeout, because it may backtrack without end."""
    import regex  # Unlike `re`, it has timeouts.

    seconds = MAX_MATCH_SECONDS[0] + MAX_MATCH_SECONDS[1] * chars / 1e6
    try:
        yield _compile(pattern), seconds
    except (TimeoutError, regex.error) as error:
        raise CharRNNError(
            f"{flag} {pattern!r} can't be applied: {error}. Use a simpler regular expression."
        ) from error


@functools.cache
def _compile(pattern: str) -> "Pattern[str]":
    import regex

    return regex.compile(pattern, regex.MULTILINE)
