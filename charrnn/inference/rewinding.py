"""Keeping copies of the training text out of a sample, by going back and writing something else.

Forbidding the character that completes a copy would make the model misspell the copy. So the
search's text is held back for a while, and where that holds a copy, the search starts again from
the sentence before it.
"""

import logging
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, Self, TypeVar

import numpy as np

from charrnn.errors import CharRNNError
from charrnn.inference.ngrams import runs_of
from charrnn.inference.potentials import Potential
from charrnn.inference.training_text import TrainingText, cut_out

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 30  # at one place in a sample
_MAX_SECRET_ATTEMPTS = 4
_WARMING_PER_COPY, _WARMEST = 0.05, 0.9
_HELD_CHARS, _CHECK_EVERY_CHARS, _CONTEXT_CHARS = 160, 40, 300
_RETREAT_CHARS = 5  # Each failure at one place goes back this much further.
_BOUNDARIES = re.compile(r"(?s).*(?:\n|[.!?:\u3002\uff01\uff1f])"), re.compile(r"(?s).*(?= )")
_MAX_SENTENCE_CHARS = 100
_REMEMBERED_COPIES, _DETOUR_NATS = 8, 1.0


class Detour(Potential[str]):
    """Sharpening favours what the model knows by heart, so a search would find a copy again and
    again. This makes its words cost more each time that it is found. The state is the last
    characters."""

    def __init__(self, copies: Iterable[str], length: int) -> None:
        self._length, self.start = length, ""
        self._counts = Counter(copy[i : i + length] for copy in copies for i in range(len(copy)))

    def advance(self, state: str, token: int, text: str) -> tuple[str, float]:
        state = (state + text)[-self._length :]
        return state, -_DETOUR_NATS * len(text) * self._counts[state]


class CopyCheck:
    """Finds the copies in one request's samples. What the user has `typed` is always allowed."""

    def __init__(
        self, text: TrainingText, prompt: str, typed: str, *, has_passages: bool, may_hide: bool
    ) -> None:
        self._text, self._has_passages, self._may_hide = text, has_passages, may_hide
        self._prompt, self._typed = prompt[-_CONTEXT_CHARS:], typed
        self._rejected: set[str] = set()  # pieces of the copies since the last `forget`
        self._recent = deque[str](maxlen=_REMEMBERED_COPIES)
        self._hides_secrets, self._found = False, 0

    def find(self, text: str, before: str = "") -> int | None:
        """Return where the first copy starts in `text`, which follows the prompt and `before`."""
        whole, size = self._prompt + before + text, self._text.piece_length
        offset = len(whole) - len(text)
        copied = self._text.passages(whole, len(self._prompt), self._typed) & self._has_passages
        if not self._hides_secrets:
            copied |= self._secrets(whole)
        if (
            self._rejected
        ):  # An attempt that retraces a rejected copy passes only by misspelling it.
            known = np.zeros(len(whole) + 3 * size, int)
            for start in range(offset, len(whole)):
                known[start : start + size] |= whole[start : start + size] in self._rejected
            ahead = np.convolve(known, np.ones(3 * size), "valid")[: len(whole)]
            copied |= (known[: len(whole)] > 0) & (ahead >= 1.75 * size)
        if not copied[offset:].any():
            return None
        self._found += 1
        quoted = self._text.without_form(whole, copied)
        starts = range(offset, len(whole) - size + 1)
        pieces = (whole[i : i + size] for i in starts if quoted[i : i + size].all())
        self._rejected.update(piece for piece in pieces if piece not in self._typed)
        self._recent.extend(whole[start:end] for start, end in runs_of(quoted) if end > offset)
        return int(np.argmax(copied[offset:]))

    def warmed(self, temperature: float) -> float:
        """A sharp search finds what the model knows by heart again and again. So from the third
        copy since the last `forget`, each one raises the temperature."""
        raised = temperature + _WARMING_PER_COPY * max(self._found - 2, 0)
        return max(temperature, min(raised, _WARMEST))

    def detours(self) -> list[Detour]:
        return [Detour(self._recent, self._text.piece_length // 2)] if self._recent else []

    def forget(self) -> None:
        self._rejected.clear()
        self._found = 0

    def hide_secrets(self, text: str) -> None:
        """If the text has a secret, stop rejecting secrets, and let `shown` cut them out."""
        if self._may_hide and not self._hides_secrets and self._secrets(text).any():
            log.warning("The model keeps writing contacts or secrets, so [...] stands for them.")
            self._hides_secrets = True
            self.forget()

    def shown(self, text: str, length: int, before: str) -> str:
        """Return the first `length` characters of the text."""
        if not self._hides_secrets:
            return text[:length]
        return cut_out(text[:length], self._secrets(before + text)[len(before) :][:length])

    def _secrets(self, text: str) -> np.ndarray:
        return self._text.secrets.copied(text, f"{self._prompt} {self._typed}")


class Position(Protocol):
    """A place in a sample, from which a search can start."""

    def after(self, text: str) -> Self: ...


Place = TypeVar("Place", bound=Position)


def without_copies(
    draft: Iterable[str],
    start: Place,
    write_from: Callable[[Place], Iterable[str]],
    check: CopyCheck,
) -> Iterator[str]:
    """Yield the pieces of a sample. `write_from` replaces the rest of a draft that has a copy."""
    released, pending, failures = "", "", 0
    copy_at = 0  # the last copy's position in `pending`
    while True:
        for piece, is_last in _in_batches(draft):
            pending += piece
            if (found := check.find(pending, released)) is not None:
                break
            cut = len(pending) if is_last else _boundary(pending, len(pending) - _HELD_CHARS)
            if cut:
                yield check.shown(pending, cut, released)
                start = start if is_last else start.after(pending[:cut])
                released, pending = (released + pending[:cut])[-_CONTEXT_CHARS:], pending[cut:]
                copy_at -= cut
            if len(pending) > copy_at + _HELD_CHARS // 2:  # The sample has got past the last copy.
                failures = 0
                check.forget()
        else:
            return
        if (failures := failures + 1) == MAX_ATTEMPTS:
            raise CharRNNError(
                "The model writes nothing here but copies of its training text. Raise "
                "--temperature, change the prompt, or give --allow_copies."
            )
        if failures >= _MAX_SECRET_ATTEMPTS:  # It may be in a signature, which is everywhere.
            check.hide_secrets(pending)
        copy_at = max(found, copy_at) if failures > 1 else found
        pending = pending[: _boundary(pending, found - _RETREAT_CHARS * (failures - 1))]
        draft = write_from(start.after(pending))


def _in_batches(pieces: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Checking after every token would take longer than generating it."""
    batch = ""
    for piece in pieces:
        batch += piece
        if len(batch) >= _CHECK_EVERY_CHARS:
            yield batch, False
            batch = ""
    yield batch, True


def _boundary(text: str, position: int) -> int:
    """Return the end of the last line or sentence before the position, or else of the last word."""
    if position <= 0:
        return 0
    for pattern in _BOUNDARIES:
        if match := pattern.match(text, max(position - _MAX_SENTENCE_CHARS, 0), position):
            return match.end()
        if position <= _MAX_SENTENCE_CHARS:
            return 0
    return position
