"""charrnn train"""

from contextlib import closing

import charrnn
from charrnn.cli.display import Display
from charrnn.cli.flags import Flags, Parser
from charrnn.events import Event, Stopped
from charrnn.options import TrainOptions


class _SignalledError(Exception):
    pass


def add_flags(parser: Parser) -> None:
    parser.add_options(TrainOptions)


def run(flags: Flags, prog: str) -> int:
    def leave_if_signalled(event: Event) -> None:
        if isinstance(event, Stopped) and event.reason == "signal":
            raise _SignalledError(event.signal)

    try:
        with closing(Display(prog)) as display:
            charrnn.train(verbose=False, callbacks=[display, leave_if_signalled], **flags)
    except _SignalledError as signalled:
        # As for any process that a signal ends, so that `train && sample` doesn't go on.
        return 128 + int(signalled.args[0])
    return 0
