"""Finding the model that a path stands for."""

from pathlib import Path

from charrnn.errors import CharRNNError
from charrnn.model_card import pretrained_files
from charrnn.store.model_file import MODEL_NAME, SavedModel, read_model
from charrnn.store.run_folder import RunFolder


def locate(name: str) -> Path:
    """Find the model that a name stands for. A sweep's folder stands for its best run."""
    path = Path(name).expanduser()
    if (path / "sweep.json").is_file() and not (path / MODEL_NAME).exists():
        from charrnn.store.sweep_folder import SweepFolder, ranked

        return next(iter(ranked(SweepFolder(path).records())), path)
    return path if path.exists() else pretrained_files().get(name, path)


def load_model(path: Path) -> SavedModel:
    """`path` is a model file, a checkpoint, or a save folder of ours or of char-rnn-tensorflow."""
    if not path.exists():
        raise CharRNNError(f"There is no {path}. {_advice()}")
    folder = RunFolder.around(path) if not path.is_dir() else RunFolder(path)
    if not path.is_dir() or folder.model.exists():
        model = read_model(folder.model if path.is_dir() else path)[0]
        record = folder.record_of(model, warns=True)
        return model.with_private(record.config) if record else model
    from charrnn.store import tf1  # Imported only now, so that sampling starts sooner.

    if tf1.is_save_folder(path):
        return tf1.read_save_folder(path)
    advice = "Its run has not saved a model yet." if folder.record.exists() else _advice()
    if earlier := folder.earlier_runs():
        advice += f" The run before is in {earlier[-1].path}."
    raise CharRNNError(f"There is no {folder.model}. {advice}")


def pretrained_models() -> dict[str, SavedModel]:
    return {name: read_model(path)[0] for name, path in pretrained_files().items()}


def _advice() -> str:
    names = (
        f"{name} ({', '.join(model.card.languages)})" if model.card else name
        for name, model in pretrained_models().items()
    )
    return f"Train a model first, name its folder, or name a pretrained one: {', '.join(names)}."
