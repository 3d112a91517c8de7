"""charrnn export"""

import logging
from pathlib import Path

import charrnn
from charrnn.cli.flags import Flags, Parser
from charrnn.files import check_write
from charrnn.options.commands import ExportOptions

log = logging.getLogger(__name__)


def add_flags(parser: Parser) -> None:
    parser.add_options(ExportOptions)


def run(flags: Flags, prog: str) -> None:
    options = ExportOptions.of(flags)
    kind = options.chosen_format
    output = Path(options.output or f"model.{kind}")
    check_write(output, named=bool(options.output))
    charrnn.load(options.save_dir).export(output, kind, options.title)
    size = f" ({output.stat().st_size / 1e6:.1f} MB)" if output.is_file() else ""
    log.info("Wrote %s%s.", output, size)
