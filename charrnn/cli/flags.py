"""Option classes as command-line flags."""

import argparse
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from charrnn.config.options import Check, Option, Options, declared, option
from charrnn.errors import CharRNNError

_METAVARS = {int: "N", float: "X", str: "TEXT", tuple: "TEXT"}


@dataclass(frozen=True)
class ModelChoice(Options):
    save_dir: str = option("save", "A run's folder, a model file or a checkpoint.", path=True)


OUTPUT = Check(
    lambda name: not (Path(name).is_dir() or name.lower().endswith(".safetensors")),
    "the name of a file, and not of a model",
)


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # Only the flags that were given show up, so that the rest can be chosen for the run.
        super().__init__(argument_default=argparse.SUPPRESS, **settings)
        self.options: list[Option] = []

    def error(self, message: str) -> NoReturn:
        raise CharRNNError(f"{message}. See {self.prog} --help.")

    def add_options(self, options: type[Options], only: Collection[str] = ()) -> None:
        for each in declared(options):
            if not only or each.name in only:
                self.options.append(each)
                self._add(each)

    def _add(self, each: Option) -> None:
        default = describe_default(each)
        text = each.help.replace("%", "%%") + (f" (default: {default})" if default else "")
        flag = flag_name(each)
        if each.kind is bool:
            self.add_argument(flag, action="store_true", help=text)
            # To undo a default, or what --init_from hands on.
            hint = f"Turn {flag} off." if each.default else argparse.SUPPRESS
            self.add_argument(f"--no_{each.name}", dest=each.name, action="store_false", help=hint)
            return
        metavar = "PATH" if each.path else _METAVARS[each.kind]
        if each.kind is tuple:
            self.add_argument(flag, action="extend", nargs="+", metavar=metavar, help=text)
        else:
            self.add_argument(flag, type=each.kind, metavar=metavar, help=text)


def flag_name(each: Option) -> str:
    return f"-{each.name}" if len(each.name) == 1 else f"--{each.name}"


def describe_default(each: Option) -> str:
    if each.auto:
        return "auto"
    if each.kind is bool:
        return "on" if each.default else ""
    return "" if each.default in (None, (), "") else str(each.default)


def parse(parser: Parser, words: list[str]) -> dict[str, Any]:
    """The flags that were given. `--rnn-size` is the same as `--rnn_size`."""
    flags = {f"--{no}{each.name}" for each in parser.options for no in ("", "no_")}

    def with_underscores(word: str) -> str:
        flag, equals, value = word.partition("=")
        flag = flag[:2] + flag[2:].replace("-", "_")
        return flag + equals + value if flag in flags else word

    return vars(parser.parse_args(list(map(with_underscores, words))))


def take(flags: dict[str, Any], options: type[Any]) -> Any:
    """Remove one option class's flags from `flags`, and return them checked."""
    return options.of({name: flags.pop(name) for name in options.names() if name in flags})
