"""charrnn train"""

import time
from contextlib import closing
from typing import Any

from charrnn.api.training import train_and_report
from charrnn.cli.display import Display
from charrnn.cli.flags import Parser
from charrnn.config import TrainOptions


def add_flags(parser: Parser) -> None:
    parser.add_options(TrainOptions)


def run(options: dict[str, Any], prog: str) -> int:
    began = time.monotonic()
    with closing(Display(prog)) as display:
        stopped = train_and_report(options, display, display.transfer_bar, began)
    # As for any process that a signal ends, so that `train && sample` doesn't go on.
    return 128 + stopped.signal if stopped and stopped.reason == "signal" else 0
