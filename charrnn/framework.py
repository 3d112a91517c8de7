"""Importing TensorFlow, which takes seconds and is left to the code that needs it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def import_tensorflow() -> Any:
    """Import it without its start-up messages, unless TF_CPP_MIN_LOG_LEVEL asks for them."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # oneDNN is slower at our sizes, and announces itself whatever the log level is.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3" and "tensorflow" not in sys.modules:
        with _native_stderr_muted():
            import tensorflow
        tensorflow.get_logger().setLevel("ERROR")
    import tensorflow

    return tensorflow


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
