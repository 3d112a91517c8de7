"""How an option is declared, and how its value is validated."""

import dataclasses
import difflib
import math
import numbers
import os
import typing
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Self, TypeVar

from charrnn.errors import CharRNNError

Setting = bool | int | float | str | tuple[str, ...] | None
Flags = Mapping[str, Setting]  # Only the options that were set, by their names.
Default = TypeVar("Default")
Resolved = TypeVar("Resolved")


class Check(NamedTuple):
    accepts: Callable[..., bool]
    expected: str  # This completes the sentence "The value must be ...".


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


class Rules(NamedTuple):
    """What happens to a training option after its run has started."""

    # With --resume, the option can't change, can change freely, or can make the run longer.
    on_resume: Literal["fixed", "free", "longer"]
    # With --init_from, a new run takes it over always, only for the same text, or never.
    inherited: Literal["always", "same_text", "never"]
    # A shared option is written into the files that people pass on, such as the model and the HTML
    # report. It must be a number or a fixed choice, so that it can't hold the user's own text.
    shared: bool


Tag = Literal[
    "common",  # --help shows it. Without this tag, only --help_all does.
    "auto",  # Its default is None, and its value is then derived.
    "path",  # It names a file or a folder.
    "architecture",  # A pretrained model can be used only if it has this value.
    "follows_length",  # It is derived again when a run is made longer.
    "after_reading",  # It acts on the prepared corpus, so the cache doesn't depend on it.
    "scoring",  # `evaluate` takes it too, to read the text that it scores.
    "whole_sweep",  # All the runs of a sweep have it in common.
]


class Option(NamedTuple):
    name: str
    kind: type  # bool, int, float, str, or tuple for several values
    item_kind: type  # For a tuple, this is the type of its values. Otherwise it equals `kind`.
    default: Setting
    help: str
    check: Check | None
    group: str  # its heading in --help_all and in docs/flags.md
    rules: Rules | None  # Every training option has them.
    tags: tuple[Tag, ...]
    sets: str  # Options that set the same thing in different ways replace each other.

    @property
    def flag(self) -> str:
        return f"-{self.name}" if len(self.name) == 1 else f"--{self.name}"

    @property
    def is_shared(self) -> bool:
        return bool(self.rules and self.rules.shared)


def option(
    default: Default,
    text: str,
    check: Check | None = None,
    *,
    group: str,
    rules: Rules | None = None,
    tags: Iterable[Tag] = (),
    sets: str = "",
) -> Default:
    """Declare a field of an `Options` class. `text` is its help text."""
    metadata = {"help": text, "check": check, "group": group, "rules": rules, "sets": sets}
    return dataclasses.field(default=default, metadata=metadata | {"tags": tuple(tags)})


@dataclass(frozen=True)
class Options:
    """A set of options, which are validated when it is constructed."""

    def __post_init__(self) -> None:
        for option in declared(type(self)):
            value = getattr(self, option.name)
            if value is not None or option.default is not None:
                object.__setattr__(self, option.name, _validated(option, value))

    @classmethod
    def of(cls, values: Mapping[str, object]) -> Self:
        """Construct it from flags or keyword arguments. None and [] select the default."""
        for name in values.keys() - cls.names():
            close = difflib.get_close_matches(name, cls.names(), n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise CharRNNError(f"There is no option named {name}.{hint}")
        return cls(**{name: value for name, value in values.items() if not is_blank(value)})

    @classmethod
    def validated(cls, values: Mapping[str, object]) -> dict[str, Setting]:
        """Validate the values, and return them in their declared types, without the blank ones."""
        return cls.of(values).pick(name for name, value in values.items() if not is_blank(value))

    @classmethod
    def names(cls, tag: Tag | None = None) -> list[str]:
        return [option.name for option in declared(cls) if tag is None or tag in option.tags]

    @classmethod
    def names_where(cls, **rules: object) -> set[str]:
        """The options that have these rules, as in `names_where(on_resume="free")`."""
        return {
            option.name
            for option in declared(cls)
            if all(getattr(option.rules, rule, None) == value for rule, value in rules.items())
        }

    def pick(self, names: Iterable[str]) -> dict[str, Setting]:
        return {name: getattr(self, name) for name in names}

    def replace(self, **values: object) -> Self:
        return dataclasses.replace(self, **values)

    def with_defaults(self, **values: Setting) -> Self:
        """Set those of the options that are still None."""
        return self.replace(**{k: v for k, v in values.items() if getattr(self, k) is None})

    def as_class(self, resolved: type[Resolved], **values: Any) -> Resolved:  # noqa: ANN401
        """Convert to a subclass, whose defaults replace every None."""
        known = {name: value for name, value in vars(self).items() if value is not None}
        return resolved(**known | values)


def declared(options: type[Options]) -> tuple[Option, ...]:
    """A subclass may narrow an option's type. The declaration is the one that has a help text."""
    bases = filter(dataclasses.is_dataclass, reversed(options.__mro__))
    return _options_of(tuple(field for base in bases for field in dataclasses.fields(base)))


@cache
def _options_of(fields: tuple[dataclasses.Field[object], ...]) -> tuple[Option, ...]:
    found = {}
    for field in fields:
        if field.metadata:
            is_union = isinstance(field.type, UnionType)
            types = typing.get_args(field.type) if is_union else [field.type]
            kinds = {typing.get_origin(kind) or kind for kind in types} - {NoneType}
            (kind,) = kinds & {tuple} or kinds
            item_kind = kind
            if kind is tuple:
                item_kind = int if tuple[int, ...] in types else str
            found[field.name] = Option(field.name, kind, item_kind, field.default, **field.metadata)  # type: ignore[arg-type]
    return tuple(found.values())


def shared_values(options: type[Options], values: Mapping[str, Setting]) -> dict[str, Setting]:
    """The allow-list for shared files: it keeps only valid values of the shared options."""
    allowed = {}
    for option in declared(options):
        if option.is_shared and option.name in values:
            with suppress(CharRNNError):
                if values[option.name] is not None:
                    _validated(option, values[option.name])
                allowed[option.name] = values[option.name]
    return allowed


def check_value(options: type[Options], name: str, value: object) -> None:
    if value is not None:
        _validated(next(option for option in declared(options) if option.name == name), value)


def check_record_lengths(min_length: int | None, max_length: int | None) -> None:
    if max_length and (min_length or 0) > max_length:
        raise CharRNNError("--min_length is above --max_length, so no record can fit.")


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, list | tuple) and not value)


_ACCEPTED_TYPES: dict[type, tuple[type | UnionType, str]] = {
    bool: (bool, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str | os.PathLike, "text"),
}


def _validated(option: Option, value: object) -> object:
    """Convert the value to its declared type. It may be a Path, a list or a NumPy number."""
    if option.kind is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_validated(option._replace(kind=option.item_kind), item) for item in items)
    accepted, noun = _ACCEPTED_TYPES[option.kind]
    if not isinstance(value, accepted):
        raise CharRNNError(f"{option.flag} must be {noun}, not {value!r}.")
    plain = os.fspath(value) if isinstance(value, os.PathLike) else option.kind(value)
    for check in option.check, _FITS_64_BITS if option.kind is int else None:
        if check and not check.accepts(plain):
            raise CharRNNError(f"{option.flag} must be {check.expected}, not {plain!r}.")
    return os.path.expanduser(plain) if "path" in option.tags else plain  # noqa: PTH111 (may be a URL)
