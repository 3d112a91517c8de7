"""Option classes as command-line flags."""

import argparse
from collections.abc import Collection
from typing import Any, NoReturn, TypeVar

from charrnn.errors import CharRNNError
from charrnn.options.declaring import Option, Options, declared

# Those that were given. argparse's values have no types; the API checks them.
Flags = dict[str, Any]
Own = TypeVar("Own", bound=Options)

_METAVARS = {int: "N", float: "X", str: "TEXT", tuple: "TEXT"}


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str | None = None, description: str | None = None) -> None:
        # Only the flags that were given show up, so that the rest can be chosen for the run.
        super().__init__(prog, description=description, argument_default=argparse.SUPPRESS)
        self.options: list[Option] = []

    def error(self, message: str) -> NoReturn:
        raise CharRNNError(f"{message}. See {self.prog} --help.")

    def add_options(
        self, options: type[Options], only: Collection[str] = (), several: Collection[str] = ()
    ) -> None:
        """Those in `several` take a list of values."""
        for each in declared(options):
            if not only or each.name in only:
                self.options.append(each)
                self._add(each, each.name in several)

    def _add(self, each: Option, takes_several: bool) -> None:
        default = describe_default(each)
        text = each.help.replace("%", "%%") + (f" (default: {default})" if default else "")
        flag = each.flag
        if each.kind is bool:
            action = "append_const" if takes_several else "store_const"
            self.add_argument(flag, action=action, const=True, help=text)
            # To undo a default, or what --init_from hands on.
            hint = f"Turn {flag} off." if each.default else argparse.SUPPRESS
            self.add_argument(
                f"--no_{each.name}", dest=each.name, action=action, const=False, help=hint
            )
            return
        metavar = "PATH" if each.path else _METAVARS[each.kind]
        if each.kind is tuple or takes_several:
            kind = str if each.kind is tuple else each.kind
            self.add_argument(
                flag, action="extend", nargs="+", type=kind, metavar=metavar, help=text
            )
        else:
            self.add_argument(flag, type=each.kind, metavar=metavar, help=text)


def describe_default(each: Option) -> str:
    if each.auto:
        return "auto"
    if each.kind is bool:
        return "on" if each.default else ""
    return "" if each.default in (None, (), "") else str(each.default)


def parse(parser: Parser, words: list[str]) -> Flags:
    """The flags that were given. `--rnn-size` is the same as `--rnn_size`."""
    flags = {f"--{no}{each.name}" for each in parser.options for no in ("", "no_")}

    def with_underscores(word: str) -> str:
        flag, equals, value = word.partition("=")
        flag = flag[:2] + flag[2:].replace("-", "_")
        return flag + equals + value if flag in flags else word

    return vars(parser.parse_args(list(map(with_underscores, words))))


def take(flags: Flags, options: type[Own]) -> Own:
    """Remove one option class's flags from `flags`, and return them checked."""
    return options.of({name: flags.pop(name) for name in options.names() if name in flags})
