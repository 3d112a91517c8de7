"""Finding the model that a path stands for."""

from pathlib import Path

from charrnn.errors import CharRNNError
from charrnn.options.train import STARTER
from charrnn.store.model_file import MODEL_NAME, read_model
from charrnn.store.saved_model import SavedModel

STARTER_FILE = Path(__file__).with_name("starter.safetensors")
_ADVICE = f"Train a model first, name its folder, or try --save_dir {STARTER}, which comes trained."


def locate(name: str) -> Path:
    """Where the model is that a name stands for. A sweep's folder stands for its best run."""
    path = Path(name).expanduser()
    if (path / "sweep.json").is_file() and not (path / MODEL_NAME).exists():
        from charrnn.store.sweep_folder import SweepFolder, ranked

        return next(iter(ranked(SweepFolder(path).records())), path)
    return STARTER_FILE if name == STARTER and not path.exists() else path


def load_model(path: Path) -> SavedModel:
    """From a model file, a checkpoint, a run's folder or a save folder of the original."""
    if not path.exists():
        raise CharRNNError(f"There is no {path}. {_ADVICE}")
    if not path.is_dir():
        return read_model(path)[0]
    if (path / MODEL_NAME).exists():
        return read_model(path / MODEL_NAME)[0]
    # Imported only now, so that sampling starts sooner.
    from charrnn.store import original
    from charrnn.store.run_folder import RunFolder

    folder = RunFolder(path)
    if original.is_save_folder(path):
        return original.read_save_folder(path)
    advice = _ADVICE
    if folder.record.exists():
        advice = "Its run has not saved a model yet."
    if earlier := folder.earlier_runs():
        advice += f" The run before is in {earlier[-1].path}."
    raise CharRNNError(f"There is no {folder.model}. {advice}")
