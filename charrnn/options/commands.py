"""The options of the commands that start from a trained model."""

from dataclasses import dataclass
from pathlib import Path

from charrnn.errors import CharRNNError
from charrnn.options.declaring import Options, one_of, option

EXPORT_FORMATS = "onnx", "html", "safetensors"
# The data options that say how to read a text to be scored. The model's cleaning says the rest.
READING = (
    *("data", "members", "format", "encoding", "records", "record_separator", "field"),
    *("label_field", "label_by", "skip", "max_chars"),
)


@dataclass(frozen=True)
class ModelChoice(Options):
    save_dir: str = option("save", "A run's folder, a model file or a checkpoint.", path=True)


@dataclass(frozen=True)
class ModelAndNetwork(ModelChoice):
    network: str | None = option(
        None, "A changed network's file; left out, the model.py beside train.py.", path=True
    )


@dataclass(frozen=True)
class ExportOptions(ModelChoice):
    format: str | None = option(
        None,
        "`onnx`, `html`, or `safetensors` for a model file; left out, --output's extension says.",
        one_of(*EXPORT_FORMATS),
    )
    output: str | None = option(None, "The file to write; left out, model.FORMAT.", path=True)
    title: str | None = option(None, "The page's title.")

    @property
    def chosen_format(self) -> str:
        kind = self.format or Path(self.output or "").suffix.lower().removeprefix(".")
        if kind not in EXPORT_FORMATS:
            raise CharRNNError("Choose what to write with --format onnx, html or safetensors.")
        return kind
