"""How an option is declared, and how a value for it is checked."""

import dataclasses
import difflib
import math
import numbers
import os
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, NamedTuple, Self

from charrnn.errors import CharRNNError


class Check(NamedTuple):
    accepts: Callable[[Any], bool]
    wanted: str  # completes "must be ..."


def between(low: float, high: float) -> Check:
    return Check(lambda value: low <= value <= high, f"from {low:,} to {high:,}")


def one_of(*choices: object) -> Check:
    return Check(lambda value: value in choices, "one of " + ", ".join(map(str, choices)))


POSITIVE = Check(lambda value: 0 < value < math.inf, "greater than 0")
NOT_NEGATIVE = Check(lambda value: 0 <= value < math.inf, "0 or more")
BELOW_ONE = Check(lambda value: 0 <= value < 1, "at least 0 and below 1")
UP_TO_ONE = Check(lambda value: 0 < value <= 1, "above 0 and at most 1")
NOT_EMPTY = Check(bool, "at least one character long")
SEED = between(0, 2**32 - 1)


def check_record_lengths(min_length: int | None, max_length: int | None) -> None:
    if max_length and (min_length or 0) > max_length:
        raise CharRNNError("--min_length is above --max_length, so no record can fit.")


def option(
    default: Any, text: str, check: Check | None = None, *, auto: bool = False, path: bool = False
) -> Any:
    """With `auto`, the value is chosen for each run, and `default` only stands in until then."""
    metadata = {"help": text, "check": check, "auto": auto, "path": path}
    return dataclasses.field(default=default, metadata=metadata)


class Option(NamedTuple):
    name: str
    kind: type  # bool, int, float, str, or tuple for several strings
    default: Any
    help: str
    check: Check | None
    auto: bool
    path: bool


@dataclass(frozen=True)
class Options:
    """A set of options that checks itself when it is made."""

    def __post_init__(self) -> None:
        for each in declared(type(self)):
            value = getattr(self, each.name)
            if value is not None or each.default is not None:
                object.__setattr__(self, each.name, _checked(each, value))

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        names = cls.names()
        for name in values.keys() - names:
            close = difflib.get_close_matches(name, names, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise CharRNNError(f"There is no option named {name}.{hint}")
        return cls(**{name: value for name, value in values.items() if value is not None})

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """From values that may hold other classes' options too."""
        return cls.of({name: values.get(name) for name in cls.names()})

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in declared(cls)]

    def pick(self, names: typing.Iterable[str]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}


def declared(options: type) -> list[Option]:
    found = []
    for field in dataclasses.fields(options):
        kind: Any = field.type
        if isinstance(kind, UnionType):
            (kind,) = set(typing.get_args(kind)) - {NoneType}
        kind = typing.get_origin(kind) or kind
        found.append(Option(field.name, kind, field.default, **field.metadata))
    return found


def _checked(each: Option, value: Any) -> Any:
    """The value as its declared type. Python callers may pass a Path, a list or a NumPy number."""
    if each.kind is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_checked(each._replace(kind=str), item) for item in items)
    accepted: Any
    accepted, noun = {
        bool: (bool, "True or False"),
        int: (numbers.Integral, "a whole number"),
        float: (numbers.Real, "a number"),
        str: (str | os.PathLike, "text"),
    }[each.kind]
    if not isinstance(value, accepted):
        raise CharRNNError(f"--{each.name} must be {noun}, not {value!r}.")
    value = os.fspath(value) if each.kind is str else each.kind(value)
    if each.check and not each.check.accepts(value):
        raise CharRNNError(f"--{each.name} must be {each.check.wanted}, not {value!r}.")
    return os.path.expanduser(value) if each.path else value  # noqa: PTH111 (may be a URL)
