"""charrnn export"""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from charrnn.cli.flags import OUTPUT, ModelChoice, Parser, take
from charrnn.config.options import one_of, option
from charrnn.errors import CharRNNError
from charrnn.export.page import write_page
from charrnn.store.lookup import load_model
from charrnn.store.run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Flags(ModelChoice):
    format: str | None = option(
        None, "`onnx` or `html`; left out, --output's extension says.", one_of("onnx", "html")
    )
    output: str | None = option(
        None, "The file to write; left out, model.onnx or model.html.", OUTPUT, path=True
    )
    title: str | None = option(None, "The page's title.")


def add_flags(parser: Parser) -> None:
    parser.add_options(Flags)


def run(options: dict[str, Any], prog: str) -> None:
    flags: Flags = take(options, Flags)
    kind = flags.format or Path(flags.output or "").suffix.lower().removeprefix(".")
    if kind not in ("onnx", "html"):
        raise CharRNNError("Choose what to write with --format onnx or --format html.")
    source, output = Path(flags.save_dir), Path(flags.output or f"model.{kind}")
    model = load_model(source)
    if kind == "html":
        write_page(output, model, RunFolder(source), flags.title)
    else:
        try:
            from charrnn.export.onnx_graph import write_onnx
        except ModuleNotFoundError as error:
            raise CharRNNError("This needs the onnx package. Run: pip install onnx") from error
        write_onnx(output, model)
    log.info("Wrote %s (%.1f MB).", output, output.stat().st_size / 1e6)
