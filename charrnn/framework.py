"""Starts Keras on TensorFlow or PyTorch. A process can use only one of the two.

Starting takes several seconds, so only the code that needs Keras calls `start_keras`.
"""

import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from charrnn.errors import CharRNNError, install_command, message_lines

log = logging.getLogger(__name__)

BACKENDS = {"tensorflow": "TensorFlow", "torch": "PyTorch"}
# The versions that work together. A test checks that pyproject.toml has the same ones.
_COMMON = "keras>=3.16,<3.17", "llvmlite>=0.44,<0.51", "tensorboard>=2.19,<2.23"
REQUIREMENTS = {
    "tensorflow": ("tensorflow>=2.19,<2.23", "numpy>=2.0.2,<2.6", *_COMMON),
    "torch": ("torch>=2.7,<2.17", *_COMMON),
}
# With an older Keras, PyTorch makes about 60 blocking copies to the GPU in each step.
_MIN_KERAS_FOR_TORCH = 3, 16

# oneDNN is slower for models of our size, and it prints a message at every log level.
_DEFAULTS = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
_preferred: Sequence[str] = tuple(BACKENDS)


def is_installed(backend: str) -> bool:
    return bool(find_spec(backend) and find_spec("keras"))


def installed_version(package: str) -> tuple[int, ...]:
    """Return the major and minor version without importing the package, or () if it is missing."""
    from importlib import metadata  # It is slow to import, and sampling doesn't need it.

    try:
        return tuple(map(int, re.findall(r"\d+", metadata.version(package))[:2]))
    except metadata.PackageNotFoundError:
        return ()


def active_backend() -> str | None:
    keras = sys.modules.get("keras")
    return keras.backend.backend() if keras else None


def prefer(backends: Sequence[str]) -> None:
    """Set the back ends for the code that starts Keras next, which may be the user's model.py."""
    global _preferred
    _preferred = _usable(backends)


def start_keras(*backends: str) -> None:
    """Import Keras on the first of the back ends that works."""
    if active_backend():
        _usable(backends or tuple(BACKENDS))
        return
    problems: list[str] = []
    for backend in _usable(backends or _preferred):
        if problem := _import_keras(backend):
            command = install_command("--force-reinstall", *REQUIREMENTS[backend])
            problems.append(f"{BACKENDS[backend]} can't start ({problem}). To fix it: {command}")
            continue
        if problems:
            log.warning("%s\n%s is used instead.", problems[0], BACKENDS[backend])
        return
    raise CharRNNError(problems[0])


def _usable(backends: Sequence[str]) -> list[str]:
    """Keep the back ends that this process can use, or explain why there is none."""
    running, first = active_backend(), backends[0]
    if running and running not in backends:
        raise CharRNNError(
            f"Keras has already started on {running}, and this needs it on {BACKENDS[first]}. "
            f"Run it in a separate process, or set KERAS_BACKEND={first}."
        )
    if usable := [running] if running else list(filter(is_installed, backends)):
        return usable
    if len(backends) == 1 and any(map(is_installed, BACKENDS)):
        command = install_command(*REQUIREMENTS[first])
        raise CharRNNError(f"This needs {BACKENDS[first]}. Install it with: {command}")
    raise CharRNNError(
        "This needs TensorFlow or PyTorch, and neither is installed. Use Python 3.11 to 3.14, or "
        f"try: {install_command(*REQUIREMENTS['torch'])}\nIf neither is available, as on an Intel "
        "Mac, train elsewhere (for example in Colab) and sample from model.safetensors here."
    )


def _import_keras(backend: str) -> str | None:
    """Return the cause if it fails. TensorFlow is quiet unless TF_CPP_MIN_LOG_LEVEL is set."""
    if backend == "torch" and installed_version("keras") < _MIN_KERAS_FOR_TORCH:
        return "Keras is older than {}.{}".format(*_MIN_KERAS_FOR_TORCH)
    defaults = {name: os.environ.get(name, value) for name, value in _DEFAULTS.items()}
    is_quiet = defaults["TF_CPP_MIN_LOG_LEVEL"] == "3"
    try:
        with (
            _environment(defaults | {"KERAS_BACKEND": backend}),
            _native_stderr_muted() if is_quiet else nullcontext(),
        ):
            import_module("keras")
    except Exception as error:  # A mismatch of versions can raise anything.
        # Keras's modules remember their back end, and they must not find the broken one again.
        for name in [name for name in sys.modules if name.partition(".")[0] == "keras"]:
            del sys.modules[name]
        sys.modules[backend] = None  # type: ignore[assignment]
        return f"{type(error).__name__}: {' '.join(message_lines(str(error)))[:200]}"
    if is_quiet:
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
    return None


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
