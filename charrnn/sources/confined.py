"""A process of its own for the readers that load a file whole, since a damaged or hostile file can
make their libraries crash, spin or fill the memory. One process serves all of a corpus's files."""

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
from charrnn.options import DataOptions
from charrnn.sources import formats, limits
from charrnn.sources.records import Record
from charrnn.sources.source import Source, check_expansion

_BATCH_CHARS = 1 << 18
_BATCH_SECONDS = 0.5


class Confined:
    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._exceeded = ""  # the cap at which the child was killed
        self._answers = 0

    def read(self, source: Source, name: str, options: DataOptions) -> Iterator[Any]:
        """As `formats.read`."""
        with source.on_disk() as path:
            try:
                yield from self._ask(source, path, name, options)
            except (EOFError, pickle.UnpicklingError, BrokenPipeError):
                reason = self._exceeded or "it crashed its reader"
                self.close()
                raise _damaged(source, name, reason) from None
            except BaseException:
                self.close()  # it may still be answering
                raise
        source.on_progress(1)

    def close(self) -> None:
        if self._child:
            with suppress(BrokenPipeError), self._child as child:
                child.kill()
        self._child, self._exceeded = None, ""

    def _ask(self, source: Source, path: Path, name: str, options: DataOptions) -> Iterator[Any]:
        self._child = child = self._child or _start()
        assert child.stdin
        assert child.stdout
        size, chars = path.stat().st_size, 0
        with self._watching(child, size / 1e6):
            _send(child.stdin, (source.name, path.absolute(), source.peers[:6], name, options))
            while isinstance(answer := pickle.load(child.stdout), list):
                self._answers += 1
                chars += sum(map(_length, answer))
                check_expansion(source.name, chars, size)
                yield from answer
        if isinstance(answer, CharRNNError):
            raise answer
        source.notes += answer

    @contextmanager
    def _watching(self, child: subprocess.Popen[bytes], megabytes: float) -> Iterator[None]:
        """By the processor's time, so that a busy machine gives no false alarm."""
        memory, stall, total = (least + more * megabytes for least, more in limits.CONFINED_CAPS)

        def watch() -> None:
            with suppress(psutil.NoSuchProcess):
                process, answers = psutil.Process(child.pid), self._answers
                began = answered = _usage(process)[0]
                while not self._exceeded and not done.wait(0.05):
                    seconds, used = _usage(process)
                    if answers != self._answers:
                        answers, answered = self._answers, seconds
                    if used > memory:
                        self._exceeded = f"it needs over {memory:,.0f} MB, the limit for its size"
                    elif seconds - answered > stall or seconds - began > total:
                        self._exceeded = f"it took {seconds - began:.0f} s, the limit for its size"
                for each in [*process.children(), process] if self._exceeded else []:
                    each.kill()

        done, watcher = threading.Event(), threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


def _usage(process: psutil.Process) -> tuple[float, float]:
    """Seconds and megabytes. On Windows a virtual environment's Python starts the real one."""
    family = [process, *process.children()] if os.name == "nt" else [process]
    seconds = sum(sum(each.cpu_times()[:2]) for each in family)
    return seconds, sum(each.memory_info().rss for each in family) / 1e6


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # the libraries' warnings
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )


def _serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    """Each request is answered with lists of what was read, and then the notes or an error."""
    while requests.peek(1):  # type: ignore[attr-defined]
        label, path, peers, name, options = pickle.load(requests)
        source = Source(label, path, path.stat().st_size, peers=peers)
        try:
            _check_if_zip(source, path)
            for batch in _in_batches(formats.read(source, name, options)):
                _send(answers, batch)
            _send(answers, tuple(source.notes))
        except CharRNNError as error:
            _send(answers, error)
        except Exception as error:  # each library has kinds of its own, and lets others through
            reason = " ".join(str(error).replace(str(path), "it").split())[:200]
            _send(answers, _damaged(source, name, reason or type(error).__name__))


def _check_if_zip(source: Source, path: Path) -> None:
    """As Word's files, workbooks and e-books are."""
    if source.head().startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            expanded = sum(each.file_size for each in archive.infolist())
        check_expansion(source.name, expanded, source.stored_bytes)


def _in_batches(items: Iterator[Any]) -> Iterator[list[Any]]:
    batch, chars, sent = [], 0, time.monotonic()
    for item in items:
        batch.append(item)
        chars += _length(item)
        if chars > _BATCH_CHARS or time.monotonic() - sent > _BATCH_SECONDS:
            yield batch
            batch, chars, sent = [], 0, time.monotonic()
    yield batch


def _length(item: str | Record) -> int:
    return 1 + len(item if isinstance(item, str) else item.text)


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _damaged(source: Source, name: str, reason: str) -> CharRNNError:
    return CharRNNError(
        f"Can't read {source.name} as {name}: {reason.rstrip('.')}. It may be damaged or have a "
        "password: save it again. If it is of another kind, give --format."
    )


if __name__ == "__main__":
    pipes, sys.stdout = (sys.stdin.buffer, sys.stdout.buffer), sys.stderr
    _serve(*pipes)
