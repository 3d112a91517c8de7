"""Exporting a model as an HTML page, as a JavaScript module, as ONNX or as a model file."""

import json
from pathlib import Path

from charrnn.errors import CharRNNError, install_command
from charrnn.export.html import render_page
from charrnn.export.javascript import to_module
from charrnn.files import check_write
from charrnn.inference.training_text import TrainingText
from charrnn.options.sample import ExportOptions
from charrnn.store.model_file import SavedModel, model_bytes
from charrnn.store.run_folder import RunFolder


def export_model(
    model: SavedModel, text: TrainingText, source: Path | None, options: ExportOptions
) -> dict[Path, bytes]:
    """Return each file's content. If `source` is the model's run, an HTML page shows it too."""
    path = Path(options.output or "")
    if options.chosen_format == "safetensors":
        return {path: model_bytes(model)}
    if model.is_changed:
        raise CharRNNError(
            "This model has a changed network, which can't be exported to ONNX, HTML or "
            "JavaScript.\nAny custom cell can be exported, so make the change in a cell if you can."
        )
    if options.chosen_format == "html":
        return {
            path: render_page(model, text, RunFolder(source) if source else None, options.title)
        }
    if options.chosen_format == "js":
        return {path: to_module(model, text)}
    try:
        from charrnn.export.onnx import describe_vocabulary, to_onnx
    except ModuleNotFoundError as error:
        message = f"ONNX export needs the onnx package. Run: {install_command('onnx')}"
        raise CharRNNError(message) from error
    model = model.shared()
    if path.exists() and not path.is_file():  # A pipe or a device has no place beside it.
        return {path: to_onnx(model)}
    vocabulary = path.with_suffix(".vocab.json")
    check_write(vocabulary)  # The user has not named this file, so it may replace only our own.
    description = json.dumps({"made_with": "charrnn", **describe_vocabulary(model)}, indent=1)
    return {path: to_onnx(model), vocabulary: f"{description}\n".encode()}
