"""Write flags.md from the option classes: python docs/generate_flags.py"""

import importlib
from pathlib import Path

from charrnn.cli.flags import Parser, describe_default, flag_name
from charrnn.cli.main import COMMANDS
from charrnn.config import DataOptions
from charrnn.config.options import Option, declared

INTRODUCTION = """# Flags

<!-- Written by docs/generate_flags.py. Change the option classes, not this file. -->

`train.py` is `charrnn train` and `sample.py` is `charrnn sample`; `python -m charrnn` works too.
`--rnn-size` is the same as `--rnn_size`. A switch is turned off as in `--no_jitter`.
A default of `auto` is [chosen for each run](training.md#the-defaults).
A mistake ends a command with a message and exit status 2.
"""


def table(options: list[Option]) -> str:
    rows = [f"| `{flag_name(each)}` | {describe_default(each)} | {each.help} |" for each in options]
    return "\n".join(["| Flag | Default | Meaning |", "|---|---|---|", *rows]) + "\n"


def render() -> str:
    data = declared(DataOptions)
    sections = [INTRODUCTION, "## Data\n", table(data)]
    for name, summary in COMMANDS.items():
        parser = Parser()
        importlib.import_module(f"charrnn.cli.{name}").add_flags(parser)
        shared = [f"`{flag_name(each)}`" for each in parser.options if each in data]
        if shared:
            which = "all the data flags" if len(shared) == len(data) else ", ".join(shared)
            summary += f" It also takes {which}."
        own = [each for each in parser.options if each not in data]
        sections += [f"## {name}\n", f"{summary}\n", table(own)]
    return "\n".join(sections)


if __name__ == "__main__":
    Path(__file__).with_name("flags.md").write_text(render(), "utf-8")
