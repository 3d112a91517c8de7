"""From the flags to a guide."""

import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from charrnn.arrays import Floats, Ints
from charrnn.errors import CharRNNError
from charrnn.inference.constraints.base import Constraint
from charrnn.inference.constraints.endings import Lines, SpaceFirst, Stop
from charrnn.inference.constraints.guide import Guide
from charrnn.inference.constraints.pattern import Pattern
from charrnn.inference.constraints.words import Words, find_words, require_spaced_script
from charrnn.inference.training_text import TrainingText
from charrnn.options import SampleOptions
from charrnn.store.saved_model import SavedModel

MOST_WORD_LIST_BYTES = 100_000_000


def guide_for(
    model: SavedModel,
    options: SampleOptions,
    prime: str,
    room: int,
    text: TrainingText,
    pair_odds: Callable[[Ints], Floats],
    owes_space: bool = False,
) -> Guide | None:
    tokenizer, constraints = model.tokenizer, list[Constraint[Any]]()
    if owes_space:
        constraints.append(SpaceFirst(tokenizer))
    if options.stop:
        constraints.append(Stop(options.stop, tokenizer))
    if options.lines:
        constraints.append(Lines(options.lines, tokenizer))
    if options.pattern:
        constraints.append(pattern := _pattern(options.pattern, model, prime, room))
        pattern.look_ahead(pair_odds, room)
    if options.real_words or options.word_list:
        flag = "--word_list" if options.word_list else "--real_words"
        require_spaced_script(flag, tokenizer)
        words = _listed_words(Path(options.word_list), model) if options.word_list else set()
        words |= text.words if options.real_words else set()
        constraints.append(Words(flag, words, tokenizer, model.cleaning.raw_bytes, prime))
    constraints += text.constraints(prime, options.max_quote, options.allow_copies)
    return Guide(constraints, tokenizer, room) if constraints else None


def _pattern(source: str, model: SavedModel, prime: str, room: int) -> Pattern:
    if not (model.cleaning.verbatim or model.cleaning.raw_bytes):
        source = unicodedata.normalize("NFC", source)
    pattern = Pattern(source, model.tokenizer, prime)
    if (needs := pattern.start_needs()) > room - model.has_records:  # a record's end takes room
        flag, least = ("--max_length", len(prime) + needs) if model.has_records else ("-n", needs)
        raise CharRNNError(f"--pattern has no match that is short enough. Give {flag} {least:.0f}.")
    return pattern


def _listed_words(path: Path, model: SavedModel) -> set[str]:
    """As they are listed, and as they would be at a sentence's start or in a heading."""
    raw_bytes = model.cleaning.raw_bytes
    try:
        with path.open("rb") as file:
            content = file.read(MOST_WORD_LIST_BYTES + 1)
        if len(content) > MOST_WORD_LIST_BYTES:
            raise ValueError(f"the limit is {MOST_WORD_LIST_BYTES:,} bytes")
        text = content.decode("latin-1" if raw_bytes else "utf-8-sig")
    except (OSError, ValueError) as error:
        raise CharRNNError(f"Can't read --word_list {path} as UTF-8 text: {error}.") from error
    words = find_words([model.cleaning.apply(text)], raw_bytes)
    if not any(map(str.isupper, model.tokenizer.tokens)):
        return set(map(str.lower, words))
    return {form for word in words for form in (word, word[0].upper() + word[1:], word.upper())}
