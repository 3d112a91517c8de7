"""A child process, with limits on memory and time, for the readers that load a whole file.

A damaged or hostile file can make their libraries crash, hang or fill the memory. One process
reads all the files of a corpus.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

from charrnn.errors import CharRNNError
from charrnn.readers import formats
from charrnn.readers.archives import Source, check_expansion
from charrnn.readers.records import Record
from charrnn.readers.spec import Spec

# Each limit is a base value, plus an amount for each megabyte of the file. docs/data.md lists them.
MAX_MEGABYTES = 600, 100
MAX_STALLED_SECONDS = 10, 2  # This is CPU time in which the reader returns nothing.
MAX_SECONDS = 15, 60

_BATCH_CHARS = 1 << 18
_BATCH_SECONDS = 0.5


class Sandbox:
    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._kill_reason = ""
        self._batches_received = 0

    def read(self, source: Source, format_name: str, spec: Spec) -> Iterator[Any]:
        """Run `formats.read` in the child process."""
        with source.on_disk() as path:
            try:
                yield from self._request(source, path, format_name, spec)
            except (EOFError, pickle.UnpicklingError, BrokenPipeError):
                reason = self._kill_reason or "it crashed its reader"
                self.close()
                raise _damaged_error(source, format_name, reason) from None
            except BaseException:
                self.close()  # The child may still be sending its response.
                raise
        if source.on_progress:
            source.on_progress(1)

    def close(self) -> None:
        if self._child:
            with suppress(BrokenPipeError), self._child as child:
                child.kill()
        self._child, self._kill_reason = None, ""

    def _request(self, source: Source, path: Path, format_name: str, spec: Spec) -> Iterator[Any]:
        self._child = child = self._child or _start_child()
        assert child.stdin and child.stdout
        size, chars = path.stat().st_size, 0
        unpacked = Source(source.name, path.absolute(), size, all_members=source.all_members[:6])
        unpacked.encoding = source.encoding
        with self._enforce_limits(child.pid, size / 1e6):
            _send(child.stdin, (unpacked, format_name, spec))
            while isinstance(response := pickle.load(child.stdout), list):
                self._batches_received += 1
                chars += sum(map(_length, response))
                check_expansion(source.name, chars, size)
                yield from response
        if isinstance(response, CharRNNError):
            raise response
        source.notes += response

    @contextmanager
    def _enforce_limits(self, pid: int, file_megabytes: float) -> Iterator[None]:
        """The time limits count CPU time, so that a busy machine causes no false alarm."""
        limits = MAX_MEGABYTES, MAX_STALLED_SECONDS, MAX_SECONDS
        max_memory, max_stall, max_time = (base + more * file_megabytes for base, more in limits)

        def watch() -> None:
            with suppress(psutil.NoSuchProcess):
                process, batches = psutil.Process(pid), self._batches_received
                start = last_batch = _usage(process)[0]
                while not done.wait(0.05):
                    now, memory = _usage(process)
                    if batches != self._batches_received:
                        batches, last_batch = self._batches_received, now
                    if memory > max_memory:
                        excess = f"it needs over {max_memory:,.0f} MB"
                    elif now - last_batch > max_stall or now - start > max_time:
                        excess = f"it took {now - start:.0f} s"
                    else:
                        continue
                    self._kill_reason = f"{excess}, which is the limit for its size"
                    for member in [*process.children(), process]:
                        member.kill()
                    return

        done, watcher = threading.Event(), threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


def _usage(process: psutil.Process) -> tuple[float, float]:
    """Return the CPU seconds and the megabytes of memory."""
    # On Windows, the Python of a virtual environment starts the real one as its child.
    family = [process, *process.children()] if os.name == "nt" else [process]
    seconds = sum(sum(member.cpu_times()[:2]) for member in family)
    return seconds, sum(member.memory_info().rss for member in family) / 1e6


def _start_child() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"import {__name__} as sandbox; sandbox.main()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # This hides the warnings of the libraries.
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )


def _serve(requests: IO[bytes], responses: IO[bytes]) -> None:
    """Answer each request with batches (lists), and then with the notes (a tuple) or an error."""
    while requests.peek(1):  # type: ignore[attr-defined]
        source, format_name, spec = pickle.load(requests)
        path = source.stored
        try:
            _check_zip_expansion(source, path)
            for batch in _batches(formats.read(source, format_name, spec)):
                _send(responses, batch)
            _send(responses, tuple(source.notes))
        except CharRNNError as error:
            _send(responses, error)
        except Exception as error:  # The libraries raise exceptions of many types.
            reason = " ".join(str(error).replace(str(path), "it").split())[:200]
            _send(responses, _damaged_error(source, format_name, reason or type(error).__name__))


def _check_zip_expansion(source: Source, path: Path) -> None:
    """Word documents, workbooks and e-books are zip archives."""
    if source.head().startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            expanded = sum(entry.file_size for entry in archive.infolist())
        check_expansion(source.name, expanded, source.stored_bytes)


def _batches(items: Iterator[Any]) -> Iterator[list[Any]]:
    batch, chars, last_sent = [], 0, time.monotonic()
    for item in items:
        batch.append(item)
        chars += _length(item)
        if chars > _BATCH_CHARS or time.monotonic() - last_sent > _BATCH_SECONDS:
            yield batch
            batch, chars, last_sent = [], 0, time.monotonic()
    yield batch


def _length(item: str | Record) -> int:
    return 1 + len(item if isinstance(item, str) else item.text)


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _damaged_error(source: Source, format_name: str, reason: str) -> CharRNNError:
    return CharRNNError(
        f"Can't read {source.name} as {format_name}: {reason.rstrip('.')}. It may be damaged or "
        "have a password, so save it again. If it has another format, give --format."
    )


def main() -> None:
    pipes = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr  # A library that prints must not write into the responses.
    _serve(*pipes)
