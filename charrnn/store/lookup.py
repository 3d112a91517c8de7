"""Finding the model that a path stands for."""

from pathlib import Path

from charrnn.errors import CharRNNError
from charrnn.options.train import PRETRAINED
from charrnn.store.model_file import MODEL_NAME, SavedModel, read_model
from charrnn.store.run_folder import RunFolder

PRETRAINED_FILE = Path(__file__).with_name("starter.safetensors")
_ADVICE = (
    f"Train a model first, name its folder, or try the pretrained one: --save_dir {PRETRAINED}"
)


def locate(name: str) -> Path:
    """Find the model that a name stands for. A sweep's folder stands for its best run."""
    path = Path(name).expanduser()
    if (path / "sweep.json").is_file() and not (path / MODEL_NAME).exists():
        from charrnn.store.sweep_folder import SweepFolder, ranked

        return next(iter(ranked(SweepFolder(path).records())), path)
    return PRETRAINED_FILE if name == PRETRAINED and not path.exists() else path


def load_model(path: Path) -> SavedModel:
    """`path` is a model file, a checkpoint, or a save folder of ours or of char-rnn-tensorflow."""
    if not path.exists():
        raise CharRNNError(f"There is no {path}. {_ADVICE}")
    folder = RunFolder.around(path) if not path.is_dir() else RunFolder(path)
    if not path.is_dir() or folder.model.exists():
        model = read_model(folder.model if path.is_dir() else path)[0]
        record = folder.record_of(model, warns=True)
        return model.with_private(record.config) if record else model
    from charrnn.store import tf1  # Imported only now, so that sampling starts sooner.

    if tf1.is_save_folder(path):
        return tf1.read_save_folder(path)
    advice = _ADVICE
    if folder.record.exists():
        advice = "Its run has not saved a model yet."
    if earlier := folder.earlier_runs():
        advice += f" The run before is in {earlier[-1].path}."
    raise CharRNNError(f"There is no {folder.model}. {advice}")
