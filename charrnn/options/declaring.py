"""How an option is declared, and how a value for it is checked."""

import dataclasses
import difflib
import math
import numbers
import os
import typing
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import NamedTuple, Self, TypeVar

from charrnn.errors import CharRNNError

Setting = bool | int | float | str | tuple[str, ...] | None
Default = TypeVar("Default")


class Check(NamedTuple):
    accepts: Callable[..., bool]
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
_FITS_64_BITS = Check(lambda value: value < 2**63, "below 2^63")


def check_record_lengths(min_length: int | None, max_length: int | None) -> None:
    if max_length and (min_length or 0) > max_length:
        raise CharRNNError("--min_length is above --max_length, so no record can fit.")


def option(
    default: Default,
    text: str,
    check: Check | None = None,
    *,
    auto: bool = False,
    path: bool = False,
    shared: bool = False,
) -> Default:
    """With `auto`, the value is chosen for each run, and `default` only stands in until then.

    Only a `shared` option is written into the files that people pass on, such as the model and the
    HTML report. It must be a number or a fixed choice, so that it can't hold the user's own text.
    """
    metadata = {"help": text, "check": check, "auto": auto, "path": path, "shared": shared}
    return dataclasses.field(default=default, metadata=metadata)


class Option(NamedTuple):
    name: str
    kind: type  # bool, int, float, str, or tuple for several strings
    default: Setting
    help: str
    check: Check | None
    auto: bool
    path: bool
    shared: bool

    @property
    def flag(self) -> str:
        return f"-{self.name}" if len(self.name) == 1 else f"--{self.name}"


@dataclass(frozen=True)
class Options:
    """A set of options that checks itself when it is made."""

    # The options that the user stands behind. The others are ours to choose.
    given: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, kw_only=True)

    def __post_init__(self) -> None:
        for each in declared(type(self)):
            value = getattr(self, each.name)
            if value is not None or each.default is not None:
                object.__setattr__(self, each.name, _checked(each, value))

    @classmethod
    def of(cls, values: Mapping[str, object]) -> Self:
        """From flags or keyword arguments. None and an empty list count as not given."""
        names = cls.names()
        for name in values.keys() - names:
            close = difflib.get_close_matches(name, names, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise CharRNNError(f"There is no option named {name}.{hint}")
        given = {name: value for name, value in values.items() if not is_blank(value)}
        return cls(**given, given=frozenset(given))

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in declared(cls)]

    def pick(self, names: Iterable[str]) -> dict[str, Setting]:
        return {name: getattr(self, name) for name in names}

    def replace(self, **values: object) -> Self:
        return dataclasses.replace(self, **values)  # type: ignore[arg-type]

    def unless_given(self, **values: Setting) -> Self:
        return self.replace(**{name: values[name] for name in values.keys() - self.given})


def declared(options: type[Options]) -> list[Option]:
    found = []
    for field in dataclasses.fields(options):
        if field.metadata:
            kinds = (
                typing.get_args(field.type) if isinstance(field.type, UnionType) else [field.type]
            )
            origins = {typing.get_origin(each) or each for each in kinds} - {NoneType}
            (kind,) = origins & {tuple} or origins
            found.append(Option(field.name, kind, field.default, **field.metadata))  # type: ignore[arg-type]
    return found


def shared_values(options: type[Options], values: Mapping[str, Setting]) -> dict[str, Setting]:
    """The allow-list for shared files: only valid values of the options that are `shared`."""
    allowed = {}
    for option in declared(options):
        if option.shared and option.name in values:
            with suppress(CharRNNError):
                if values[option.name] is not None:
                    _checked(option, values[option.name])
                allowed[option.name] = values[option.name]
    return allowed


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, list | tuple) and not value)


_ACCEPTED: dict[type, tuple[type | UnionType, str]] = {
    bool: (bool, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str | os.PathLike, "text"),
}


def _checked(each: Option, value: object) -> object:
    """The value as its declared type. Python callers may pass a Path, a list or a NumPy number."""
    if each.kind is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_checked(each._replace(kind=str), item) for item in items)
    accepted, noun = _ACCEPTED[each.kind]
    if not isinstance(value, accepted):
        raise CharRNNError(f"{each.flag} must be {noun}, not {value!r}.")
    plain = os.fspath(value) if isinstance(value, os.PathLike) else each.kind(value)
    for check in each.check, _FITS_64_BITS if each.kind is int else None:
        if check and not check.accepts(plain):
            raise CharRNNError(f"{each.flag} must be {check.wanted}, not {plain!r}.")
    return os.path.expanduser(plain) if each.path else plain  # noqa: PTH111 (may be a URL)
