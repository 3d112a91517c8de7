"""Write the files that follow from others: python scripts/generate.py

These are docs/flags.md and the API's keyword types, which come from the option classes. A test
checks that they are up to date.
"""

import itertools
from collections.abc import Iterable
from pathlib import Path

from charrnn.cli.flags import describe_default
from charrnn.cli.main import COMMANDS, parser_for
from charrnn.options import DataOptions, SampleOptions, TrainOptions
from charrnn.options.base import Option, declared

ROOT = Path(__file__).parent.parent
KEYWORDS_FILE = "charrnn/api/keywords.py"
GENERATED_BELOW = "# scripts/generate.py writes the rest of this file. Change the option classes.\n"

INTRODUCTION = """# Flags

<!-- scripts/generate.py writes this file. Change the option classes. -->

`python train.py` is `charrnn train`, and `python sample.py` is `charrnn sample`.
`--rnn-size` is the same as `--rnn_size`. To turn a switch off, write it as in `--no_jitter`.
A default of `auto` is [derived for each run](defaults.md).
A mistake ends a command with a message and exit status 2.
"""


def flags_page() -> str:
    def table(options: Iterable[Option]) -> str:
        rows = [
            f"| `{option.flag}` | {describe_default(option)} | {option.help} |"
            for option in options
        ]
        return "\n".join(["| Flag | Default | Meaning |", "|---|---|---|", *rows]) + "\n"

    data = declared(DataOptions)
    sections = [INTRODUCTION, "## Data\n", table(data)]
    for name, command in COMMANDS.items():
        options, summary = parser_for(name).options, command.summary
        if name == "sweep":
            sections += ["## sweep\n", f"{summary} It takes the flags of `train`.\n"]
            continue
        if shared := [f"`{option.flag}`" for option in options if option in data]:
            which = "all the data flags" if len(shared) == len(data) else ", ".join(shared)
            summary += f" It also takes {which}."
        sections += [f"## {name}\n", f"{summary}\n", table(o for o in options if o not in data)]
    return "\n".join(sections)


def keywords() -> str:
    def annotation(option: Option) -> str:
        one = option.item_kind.__name__
        one = "PathName" if "path" in option.tags else one
        one = "str | Cell" if option.name == "model" else one
        return f"{one} | Sequence[{one}]" if option.kind is tuple else one

    def typed_dict(name: str, base: str, options: Iterable[Option]) -> str:
        rows = [f"    {option.name}: {annotation(option)} | None\n" for option in options]
        return f"class {name}({base}, total=False):\n{''.join(rows)}"

    data = declared(DataOptions)
    positional = "prime", "n", "num_samples"
    classes = [
        typed_dict("ReadingFlags", "TypedDict", (o for o in data if "scoring" in o.tags)),
        typed_dict("DataFlags", "ReadingFlags", (o for o in data if "scoring" not in o.tags)),
        typed_dict(
            "TrainFlags",
            "DataFlags",
            itertools.filterfalse(data.__contains__, declared(TrainOptions)),
        ),
        typed_dict(
            "SampleFlags",
            "TypedDict",
            (o for o in declared(SampleOptions) if o.name not in positional),
        ),
    ]
    written_by_hand = (ROOT / KEYWORDS_FILE).read_text("utf-8").partition(GENERATED_BELOW)[0]
    return written_by_hand + GENERATED_BELOW + "\n\n".join(classes)


def generated_files() -> dict[Path, str]:
    return {ROOT / "docs/flags.md": flags_page(), ROOT / KEYWORDS_FILE: keywords()}


if __name__ == "__main__":
    for path, content in generated_files().items():
        path.write_text(content, "utf-8", newline="\n")
