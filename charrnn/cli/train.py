"""The commands that train: `charrnn train` and `charrnn sweep`."""

import sys
from contextlib import closing
from pathlib import Path

import charrnn
from charrnn.cli.display import TrainingProgress, print_runs
from charrnn.cli.flags import Flags, Parser
from charrnn.cli.output import printable
from charrnn.cli.summary import format_command
from charrnn.events import Event, Stopped
from charrnn.options import TrainOptions
from charrnn.options.train import SWEPT


class _SignalError(Exception):
    def __init__(self, signal: int) -> None:
        # This is the usual exit status after a signal, so `train && sample` stops too.
        self.status = 128 + signal


def _raise_on_signal(event: Event) -> None:
    if isinstance(event, Stopped) and event.reason == "signal":
        raise _SignalError(event.signal)


def add_train_flags(parser: Parser) -> None:
    parser.add_options(TrainOptions)


def run_train(flags: Flags, prog: str) -> int:
    try:
        with closing(TrainingProgress(prog)) as progress:
            charrnn.train(verbose=False, callbacks=[progress, _raise_on_signal], **flags)
    except _SignalError as error:
        return error.status
    return 0


def add_sweep_flags(parser: Parser) -> None:
    parser.add_options(TrainOptions, several=SWEPT)


def run_sweep(flags: Flags, prog: str) -> int:
    folder = flags.get("save_dir", "sweep")
    try:
        with closing(TrainingProgress(prog, is_sweep=True)) as progress:
            runs = charrnn.sweep(verbose=False, callbacks=[progress, _raise_on_signal], **flags)
    except _SignalError as error:
        resume = format_command(prog, "sweep", ["--resume", "--save_dir", folder])
        print(printable(f"\nStopped and saved. To resume:\n  {resume}"), file=sys.stderr)
        return error.status
    print()
    print_runs(runs)
    sample = format_command(prog, "sample", ["--save_dir", folder])
    print(printable(f"\nSee all the loss curves:  {Path(folder, 'report.html')}"), file=sys.stderr)
    print(printable(f"Generate with the best model:  {sample}"), file=sys.stderr)
    return 0 if any(result.state == "finished" for result in runs) else 2
