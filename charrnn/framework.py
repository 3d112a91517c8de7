"""Starts Keras on TensorFlow or PyTorch. A process can use only one of the two.

Starting takes several seconds, so only the code that needs Keras calls `start_keras`.
"""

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

# oneDNN is slower for models of our size, and it prints a message at every log level.
_DEFAULTS = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
_preferred: str | None = None


def is_installed(backend: str) -> bool:
    return bool(find_spec(backend) and find_spec("keras"))


def active_backend() -> str | None:
    keras = sys.modules.get("keras")
    return keras.backend.backend() if keras else None


def prefer(backend: str) -> None:
    """Set the back end for the code that starts Keras next, which may be the user's model.py."""
    global _preferred
    _require(backend)
    _preferred = backend


def _require(backend: str) -> None:
    running = active_backend()
    if running not in (None, backend):
        raise CharRNNError(
            f"Keras has already started on {running}, and this needs it on {BACKENDS[backend]}. "
            f"Run it in a separate process, or set KERAS_BACKEND={backend}."
        )
    if not any(map(is_installed, BACKENDS)):
        raise CharRNNError(
            "This needs TensorFlow or PyTorch, and neither is installed. Try "
            f"{INSTALL['torch']}, or an older Python.\nIf neither is available, as on an Intel "
            "Mac, train elsewhere (for example in Colab) and sample from model.safetensors here."
        )
    if not is_installed(backend):
        raise CharRNNError(f"This needs {BACKENDS[backend]}. Install it with: {INSTALL[backend]}")


def default_backend() -> str:
    if (running := active_backend()) in BACKENDS:
        return running
    return next(filter(is_installed, BACKENDS), "tensorflow")


def start_keras(backend: str | None = None) -> None:
    """Import Keras. TensorFlow prints no start-up messages unless TF_CPP_MIN_LOG_LEVEL is set."""
    if not backend:
        backend = _preferred if _preferred and not active_backend() else default_backend()
    _require(backend)
    defaults = {name: os.environ.get(name, value) for name, value in _DEFAULTS.items()}
    with _environment(defaults | {"KERAS_BACKEND": backend}):
        is_quiet = os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3" and not active_backend()
        with _native_stderr_muted() if is_quiet else nullcontext():
            import keras  # noqa: F401
    if is_quiet:
        logging.getLogger("tensorflow").setLevel(logging.ERROR)


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Set environment variables temporarily. The libraries read them only while they load."""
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
    """Some TensorFlow libraries write to file descriptor 2 before logging is set up."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as devnull:
            os.dup2(devnull.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
