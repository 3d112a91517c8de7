"""charrnn train"""

from contextlib import closing

import charrnn
from charrnn.cli.display import Display
from charrnn.cli.flags import Flags, Parser
from charrnn.events import Event, Stopped
from charrnn.options import TrainOptions


class SignalledError(Exception):
    def __init__(self, signal: int) -> None:
        # As for any process that a signal ends, so that `train && sample` doesn't go on.
        self.status = 128 + signal


def leave_if_signalled(event: Event) -> None:
    if isinstance(event, Stopped) and event.reason == "signal":
        raise SignalledError(event.signal)


def add_flags(parser: Parser) -> None:
    parser.add_options(TrainOptions)


def run(flags: Flags, prog: str) -> int:
    try:
        with closing(Display(prog)) as display:
            charrnn.train(verbose=False, callbacks=[display, leave_if_signalled], **flags)
    except SignalledError as signalled:
        return signalled.status
    return 0
