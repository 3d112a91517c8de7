"""charrnn sweep"""

import sys
from contextlib import closing
from pathlib import Path

import charrnn
from charrnn.cli.display import Display
from charrnn.cli.flags import Flags, Parser
from charrnn.cli.output import command_line, printable, sibling_command
from charrnn.cli.runs import print_table
from charrnn.cli.train import SignalledError, leave_if_signalled
from charrnn.options import TrainOptions
from charrnn.options.train import SWEPT


def add_flags(parser: Parser) -> None:
    parser.add_options(TrainOptions, several=SWEPT)


def run(flags: Flags, prog: str) -> int:
    folder = flags.get("save_dir", "sweep")
    try:
        with closing(Display(prog, is_brief=True)) as display:
            runs = charrnn.sweep(verbose=False, callbacks=[display, leave_if_signalled], **flags)
    except SignalledError as signalled:
        again = command_line([*sibling_command(prog, "sweep"), "--resume", "--save_dir", folder])
        print(printable(f"\nStopped and saved. To go on:\n  {again}"), file=sys.stderr)
        return signalled.status
    print()
    print_table(runs)
    best = command_line([*sibling_command(prog, "sample"), "--save_dir", folder])
    closing_words = (
        f"\nAll the curves:  {Path(folder, 'report.html')}\nWrite with the best:  {best}"
    )
    print(printable(closing_words), file=sys.stderr)
    return 0 if any(run.state == "finished" for run in runs) else 2
