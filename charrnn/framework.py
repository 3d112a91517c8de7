"""Starting TensorFlow and Keras, which takes seconds and is left to the code that needs them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from charrnn.errors import CharRNNError

# oneDNN is slower at our sizes, and announces itself whatever the log level is.
_DEFAULTS = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}


def start_tensorflow() -> None:
    """Import it without its start-up messages, unless TF_CPP_MIN_LOG_LEVEL asks for them."""
    defaults = {name: os.environ.get(name, value) for name, value in _DEFAULTS.items()}
    with _environment(defaults | {"KERAS_BACKEND": "tensorflow"}):
        is_quiet = os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3" and "tensorflow" not in sys.modules
        with _native_stderr_muted() if is_quiet else nullcontext():
            import keras
            import tensorflow
    if is_quiet:
        tensorflow.get_logger().setLevel("ERROR")
    if keras.backend.backend() != "tensorflow":
        raise CharRNNError(
            f"Keras has already started on {keras.backend.backend()}, and this needs it on "
            "TensorFlow. Run it in a process of its own, or set KERAS_BACKEND=tensorflow."
        )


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
