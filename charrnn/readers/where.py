"""Keeping or dropping rows by the values of their fields, for --where."""

import email.utils
import fnmatch
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from charrnn.errors import CharRNNError, describe
from charrnn.readers.records import Record
from charrnn.strings import Condition, label_key

_MAX_EXAMPLES = 8
_DIRECTION_MARKS = re.compile("[\u200e\u200f\u202a-\u202e]")  # WhatsApp puts them around numbers.


class RowFilter:
    """A row must meet every condition, except that the values for one FIELD= are alternatives."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self.dropped = 0
        self._conditions = conditions
        self._has_matched = [False] * len(conditions)
        self._examples: list[dict[str, None]] = [{} for _ in conditions]
        self._keeps = functools.lru_cache(1024)(self._test)

    def apply(self, rows: Iterable[Record]) -> Iterator[Record]:
        for row in rows:
            if self._keeps(row.values):
                yield row
            else:
                self.dropped += 1

    def check(self) -> Iterator[str]:
        """A misspelt condition would keep unwanted rows, so it is an error or gets a note."""
        for test, examples, has_matched in zip(
            self._conditions, self._examples, self._has_matched, strict=True
        ):
            if not examples and test.operator != "!=" and not test.value.strip():
                yield f"No row has the field {test.field!r}, so --where drops none for that."
            elif not examples:
                raise CharRNNError(f"No row has the field {test.field!r}. Correct --where.")
            elif not has_matched:
                values = describe(list(examples))
                yield f"No row has {test.field}={test.value}. Its values include {values}."

    def _test(self, values: tuple[str, ...]) -> bool:
        results: dict[object, bool] = {}
        for index, (test, value) in enumerate(zip(self._conditions, values, strict=True)):
            if value.strip() and len(self._examples[index]) < _MAX_EXAMPLES:
                self._examples[index][value[:40]] = None
            is_match = _matches(test, value)
            self._has_matched[index] |= is_match
            key = index if test.operator == "!=" else label_key(test.field)
            results[key] = results.get(key, False) or is_match != (test.operator == "!=")
        return all(results.values())


def _matches(test: Condition, value: str) -> bool:
    """An item of a list matches too, and so does each name and address in a mail's header."""
    glob = label_key(test.value).replace("[", "[[]").replace("?", "[?]")
    parts = [value, *filter(str.strip, value.splitlines() if "*" not in glob else ())]
    if "@" in value and label_key(test.field) in ("from", "to", "cc", "sender", "author"):
        parts += filter(None, itertools.chain.from_iterable(email.utils.getaddresses([value])))
    keys = (label_key(_DIRECTION_MARKS.sub("", part)) for part in parts)
    return any(fnmatch.fnmatchcase(key, glob) and bool(key) == bool(glob) for key in keys)
