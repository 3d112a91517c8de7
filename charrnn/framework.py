"""Starting Keras on TensorFlow or PyTorch, which takes seconds and is left to the code that needs
it. A process can have only one of the two."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path

from charrnn.errors import CharRNNError

BACKENDS = {"tensorflow": "TensorFlow", "torch": "PyTorch"}
INSTALL = {"tensorflow": "pip install tensorflow", "torch": 'pip install -e ".[torch]"'}

# oneDNN is slower at our sizes, and announces itself whatever the log level is.
_DEFAULTS = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
_preferred: list[str] = []


def is_installed(backend: str) -> bool:
    return bool(find_spec(backend) and find_spec("keras"))


def started() -> str | None:
    keras = sys.modules.get("keras")
    return keras.backend.backend() if keras else None


def prefer(backend: str) -> None:
    """For whatever starts Keras next, which may be the user's model.py."""
    require(backend)
    _preferred[:] = [backend]


def require(backend: str) -> None:
    if (running := started()) not in (None, backend):
        raise CharRNNError(
            f"Keras has already started on {running}, and this needs it on {BACKENDS[backend]}. "
            f"Run it in a process of its own, or set KERAS_BACKEND={backend}."
        )
    if not any(map(is_installed, BACKENDS)):
        raise CharRNNError(
            "This needs TensorFlow or PyTorch, and neither is installed. Try "
            f"{INSTALL['torch']}, or an older Python.\nWhere neither exists, as on an Intel Mac, "
            "train elsewhere, such as in Colab, and sample from its model.safetensors here."
        )
    if not is_installed(backend):
        raise CharRNNError(f"This needs {BACKENDS[backend]}. Install it with: {INSTALL[backend]}")


def default_backend() -> str:
    if (running := started()) in BACKENDS:
        return running
    return next(filter(is_installed, BACKENDS), "tensorflow")


def start_keras(backend: str | None = None) -> None:
    """Without TensorFlow's start-up messages, unless TF_CPP_MIN_LOG_LEVEL asks for them."""
    backend = backend or (_preferred[0] if _preferred and not started() else default_backend())
    require(backend)
    defaults = {name: os.environ.get(name, value) for name, value in _DEFAULTS.items()}
    with _environment(defaults | {"KERAS_BACKEND": backend}):
        is_quiet = os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3" and not started()
        with _native_stderr_muted() if is_quiet else nullcontext():
            import keras  # noqa: F401
    if is_quiet:
        logging.getLogger("tensorflow").setLevel(logging.ERROR)


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """The libraries read these once, as they load. The caller's are then put back."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def _native_stderr_muted() -> Iterator[None]:
    """Some of its libraries write to descriptor 2 before logging is set up."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
