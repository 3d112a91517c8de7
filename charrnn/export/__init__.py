"""Exporting a model as ONNX, as an HTML page or as a model file."""

from pathlib import Path

from charrnn.errors import CharRNNError
from charrnn.export.html import render_page
from charrnn.options.sample import ExportOptions
from charrnn.store.model_file import SavedModel, model_bytes
from charrnn.store.run_folder import RunFolder


def export_model(model: SavedModel, source: Path | None, options: ExportOptions) -> bytes:
    """Return the file's content. If `source` is the model's run, an HTML page shows the run too."""
    if options.chosen_format == "safetensors":
        return model_bytes(model)
    if model.changes:
        raise CharRNNError(
            "This model has a changed network, which can't be exported to ONNX or HTML.\n"
            "Any custom cell can be exported, so make the change in a cell if you can."
        )
    if options.chosen_format == "html":
        return render_page(model, RunFolder(source) if source else None, options.title)
    try:
        from charrnn.export.onnx import to_onnx
    except ModuleNotFoundError as error:
        raise CharRNNError("ONNX export needs the onnx package. Run: pip install onnx") from error
    return to_onnx(model.shared())
