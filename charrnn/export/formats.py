"""A model in each of the formats that it can be passed on in."""

from pathlib import Path

from charrnn.errors import CharRNNError
from charrnn.export.page import page_file
from charrnn.options.commands import ExportOptions
from charrnn.store.model_file import model_bytes
from charrnn.store.run_folder import RunFolder
from charrnn.store.saved_model import SavedModel


def exported(model: SavedModel, source: Path | None, options: ExportOptions) -> bytes:
    """If the model's `source` is its run's folder, a page shows the run too."""
    if options.chosen_format == "safetensors":
        return model_bytes(model)
    if model.changes:
        raise CharRNNError(
            "This model has a changed network, which ONNX and the page can't follow.\n"
            "They can follow any cell, so make the change in a cell if that is possible."
        )
    if options.chosen_format == "html":
        return page_file(model, RunFolder(source) if source else None, options.title)
    try:
        from charrnn.export.onnx_graph import onnx_file
    except ModuleNotFoundError as error:
        raise CharRNNError("This needs the onnx package. Run: pip install onnx") from error
    return onnx_file(model.shared())
