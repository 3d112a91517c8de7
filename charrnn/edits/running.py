"""Running a user's Python file, and naming the line of it that went wrong."""

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from charrnn.errors import CharRNNError


def run_file(path: Path) -> dict[str, object]:
    """The names that it defines. It may import the files beside it."""
    folder = str(path.absolute().parent)
    sys.path.insert(0, folder)
    try:
        with errors_located_in(path):
            return runpy.run_path(str(path), run_name=f"charrnn_user_{path.stem}")
    finally:
        sys.path.remove(folder)


@contextmanager
def errors_located_in(path: Path | None) -> Iterator[None]:
    """Turn an error that passed through this file into a message. Any other stays as it is."""
    try:
        yield
    except (CharRNNError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [(frame.filename, frame.lineno, frame.line) for frame in frames]
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno, error.text))
        own = [(line, text or "") for name, line, text in places if path and name == str(path)]
        if not own:
            raise
        line, text = own[-1]
        raise CharRNNError(f"{path}, line {line}: `{text.strip()}`\n{_summary(error)}") from error


def _summary(error: Exception) -> str:
    """Keras puts the cause among lines about the call that it was in, and in bold."""
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    lines = text.replace("\x1b[1m", "").replace("\x1b[0m", "").splitlines()
    causes = (line for line in lines if line.strip() and "Exception encountered" not in line)
    return f"{type(error).__name__}: {next(causes, '').strip()}"
