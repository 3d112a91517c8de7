"""Turning option classes into command-line flags and their help."""

import argparse
from collections.abc import Collection
from functools import partial
from typing import Any, NoReturn, TypeVar

from charrnn.errors import CharRNNError
from charrnn.options.base import Option, Options, declared

Flags = dict[str, Any]  # These are the flags that were given. The API validates their values.
OptionsType = TypeVar("OptionsType", bound=Options)

_METAVARS = {int: "N", float: "X", str: "TEXT"}


class Parser(argparse.ArgumentParser):
    """--help shows the examples and the common flags, and --help_all shows all flags in groups."""

    def __init__(self, prog: str | None = None, description: str | None = None) -> None:
        super().__init__(
            prog,
            usage="%(prog)s [flags]",
            description=description,
            argument_default=argparse.SUPPRESS,  # A flag that is not given can then be derived.
            formatter_class=partial(argparse.RawDescriptionHelpFormatter, max_help_position=22),
            add_help=False,
        )
        self.options: list[Option] = []
        self._groups: dict[str, argparse._ArgumentGroup] = {}
        self._uncommon: list[argparse.Action] = []
        for flags in ("-h", "--help"), ("--help_all", "--help-all"):
            self.add_argument(*flags, nargs=0, action=_Help, help=argparse.SUPPRESS)

    def error(self, message: str) -> NoReturn:
        raise CharRNNError(f"{message}. See {self.prog} --help.")

    def add_options(
        self, options: type[Options], only: Collection[str] = (), several: Collection[str] = ()
    ) -> None:
        """The options in `several` take a list of values."""
        for option in declared(options):
            if not only or option.name in only:
                self.options.append(option)
                action = self._add(option, option.name in several)
                if "common" not in option.tags:
                    self._uncommon.append(action)

    def hide_uncommon_flags(self) -> None:
        """A command that has only a few flags shows them all."""
        if len(self.options) > 16:
            for action in self._uncommon:
                action.help = argparse.SUPPRESS
            self.epilog = f"{self.prog} --help_all shows all {len(self.options)} flags."

    def _add(self, option: Option, takes_several: bool) -> argparse.Action:
        if option.group not in self._groups:
            self._groups[option.group] = self.add_argument_group(option.group)
        add, text = self._groups[option.group].add_argument, option.help.replace("%", "%%")
        default = describe_default(option)
        if option.kind is bool:
            action = "append_const" if takes_several else "store_const"
            # This turns off a default, or an option that --init_from would inherit.
            add(
                f"--no_{option.name}",
                dest=option.name,
                action=action,
                const=False,
                help=argparse.SUPPRESS,
            )
            text += f" (default: {default}; --no_{option.name} turns it off)" if default else ""
            return add(option.flag, action=action, const=True, help=text)
        text += f" (default: {default})" if default else ""
        metavar = "PATH" if "path" in option.tags else _METAVARS[option.item_kind]
        if option.kind is tuple or takes_several:
            kind = option.item_kind
            return add(
                option.flag, action="extend", nargs="+", type=kind, metavar=metavar, help=text
            )
        return add(option.flag, type=option.kind, metavar=metavar, help=text)


class _Help(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        if isinstance(parser, Parser) and self.dest == "help":
            parser.hide_uncommon_flags()
        parser.print_help()
        parser.exit()


def describe_default(option: Option) -> str:
    if "auto" in option.tags:
        return "auto"
    if option.kind is bool:
        return "on" if option.default else ""
    return "" if option.default in (None, (), "") else str(option.default)


def parse(parser: Parser, words: list[str]) -> Flags:
    """Return the flags that were given. `--rnn-size` is the same as `--rnn_size`."""
    flags = {f"--{prefix}{option.name}" for option in parser.options for prefix in ("", "no_")}

    def with_underscores(word: str) -> str:
        flag, equals, value = word.partition("=")
        flag = flag[:2] + flag[2:].replace("-", "_")
        return flag + equals + value if flag in flags else word

    return vars(parser.parse_args(list(map(with_underscores, words))))


def take(flags: Flags, options: type[OptionsType]) -> OptionsType:
    """Remove one option class's flags from `flags`, and return them validated."""
    return options.of({name: flags.pop(name) for name in options.names() if name in flags})
