"""Choosing a format, and writing it where the user said."""

from pathlib import Path

from charrnn.errors import CharRNNError
from charrnn.export.page import page_file
from charrnn.files import user_output
from charrnn.options.commands import ExportOptions
from charrnn.store.run_folder import RunFolder
from charrnn.store.saved_model import SavedModel


def export(
    model: SavedModel, source: Path | None, output: str, kind: str | None, title: str | None
) -> None:
    """If the model's `source` is a run's folder, a page shows the run too."""
    options = ExportOptions(format=kind, output=output, title=title)
    if model.changes:
        raise CharRNNError(
            "This model has a changed network, which ONNX and the page can't follow.\n"
            "They can follow any cell, so make the change in a cell if that is possible."
        )
    if options.chosen_format == "html":
        content = page_file(model, RunFolder(source) if source else None, title)
    else:
        try:
            from charrnn.export.onnx_graph import onnx_file
        except ModuleNotFoundError as error:
            raise CharRNNError("This needs the onnx package. Run: pip install onnx") from error
        content = onnx_file(model)
    with user_output(Path(output).expanduser()) as file:
        file.write(content)
