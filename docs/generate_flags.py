"""Write flags.md and the API's keywords.py from the options: python docs/generate_flags.py"""

import importlib
from pathlib import Path

from charrnn.cli.flags import Parser, describe_default
from charrnn.cli.main import COMMANDS
from charrnn.options import DataOptions, SampleOptions, TrainOptions
from charrnn.options.commands import READING
from charrnn.options.declaring import Option, declared

INTRODUCTION = """# Flags

<!-- Written by docs/generate_flags.py. Change the option classes, not this file. -->

`train.py` is `charrnn train` and `sample.py` is `charrnn sample`; `python -m charrnn` works too.
`--rnn-size` is the same as `--rnn_size`. A switch is turned off as in `--no_jitter`.
A default of `auto` is [chosen for each run](training.md#the-defaults).
A mistake ends a command with a message and exit status 2.
"""

KEYWORDS = '''"""The flags as typed keyword arguments, for an editor to complete and check.

Written by docs/generate_flags.py. Change the option classes, not this file.
"""

import os
from collections.abc import Sequence
from typing import TypedDict

from charrnn.cells import Cell

PathName = str | os.PathLike[str]
'''


def table(options: list[Option]) -> str:
    rows = [f"| `{each.flag}` | {describe_default(each)} | {each.help} |" for each in options]
    return "\n".join(["| Flag | Default | Meaning |", "|---|---|---|", *rows]) + "\n"


def render() -> str:
    data = declared(DataOptions)
    sections = [INTRODUCTION, "## Data\n", table(data)]
    for name, summary in COMMANDS.items():
        parser = Parser()
        importlib.import_module(f"charrnn.cli.{name}").add_flags(parser)
        if name == "sweep":
            sections += ["## sweep\n", f"{summary} It takes the flags of `train`.\n"]
            continue
        shared = [f"`{each.flag}`" for each in parser.options if each in data]
        if shared:
            which = "all the data flags" if len(shared) == len(data) else ", ".join(shared)
            summary += f" It also takes {which}."
        own = [each for each in parser.options if each not in data]
        sections += [f"## {name}\n", f"{summary}\n", table(own)]
    return "\n".join(sections)


def typed_dict(name: str, base: str, options: list[Option]) -> str:
    def annotation(each: Option) -> str:
        one = "PathName" if each.path else "str" if each.kind is tuple else each.kind.__name__
        one = "str | Cell" if each.name == "model" else one
        return f"{one} | Sequence[{one}]" if each.kind is tuple else one

    rows = [f"    {each.name}: {annotation(each)} | None\n" for each in options]
    return f"class {name}({base}, total=False):\n{''.join(rows)}"


def render_keywords() -> str:
    data = declared(DataOptions)
    reading = [each for each in data if each.name in READING]
    train = [each for each in declared(TrainOptions) if each not in data]
    sample = [o for o in declared(SampleOptions) if o.name not in ("prime", "n", "num_samples")]
    classes = [
        typed_dict("ReadingFlags", "TypedDict", reading),
        typed_dict("DataFlags", "ReadingFlags", [each for each in data if each not in reading]),
        typed_dict("TrainFlags", "DataFlags", train),
        typed_dict("SampleFlags", "TypedDict", sample),
    ]
    return "\n\n".join([KEYWORDS, *classes])


FILES = {"docs/flags.md": render, "charrnn/api/keywords.py": render_keywords}

if __name__ == "__main__":
    for name, content in FILES.items():
        Path(__file__).parent.parent.joinpath(name).write_text(content(), "utf-8")
