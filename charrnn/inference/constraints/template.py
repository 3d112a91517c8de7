"""--template: a text with gaps. It becomes a pattern, so the text after a gap is scored too."""

import re

from charrnn.data.words import APOSTROPHES, is_unspaced
from charrnn.errors import CharRNNError
from charrnn.inference.constraints.words import has_unspaced_script, is_word_char
from charrnn.inference.prompt import readable
from charrnn.store.model_file import SavedModel

GAP = re.compile("(_{3,})")
_MIN_PHRASE_UNDERSCORES = 6
_MAX_PHRASE_WORDS, _MAX_UNSPACED_WORD_CHARS = 8, 3
_MAX_WORD_CHARS, _TYPICAL_WORD_CHARS = 30, 4


class Template:
    """`typed` has the text before, between and after the gaps. The first part joins the prompt."""

    def __init__(self, text: str, model: SavedModel) -> None:
        parts = GAP.split(text)
        self.typed, gaps = parts[::2], parts[1::2]
        if not gaps:
            raise CharRNNError(
                "--template has no gap. Write ___ for a word, or ______ for several words."
            )
        self.literals = [readable(model, part) for part in self.typed[1:]]
        sizes = [_MAX_PHRASE_WORDS if len(gap) >= _MIN_PHRASE_UNDERSCORES else 1 for gap in gaps]
        literal_chars = sum(map(len, self.literals))
        self.max_tokens = literal_chars + _MAX_WORD_CHARS * sum(sizes)
        self.expected_tokens = literal_chars + _TYPICAL_WORD_CHARS * sum(sizes)
        self.regex = "".join(
            f"({_gap_pattern(model, size)}){re.escape(literal)}"
            for size, literal in zip(sizes, self.literals, strict=True)
        )

    def as_typed(self, generated: str) -> str:
        """Put back the characters that the model read differently, or skipped."""
        match = self.literals != self.typed[1:] and re.fullmatch(self.regex, generated)
        return "".join(map(str.__add__, match.groups(), self.typed[1:])) if match else generated


def _gap_pattern(model: SavedModel, max_words: int) -> str:
    chars, raw_bytes = model.tokenizer.chars, model.cleaning.raw_bytes
    if has_unspaced_script(model.tokenizer):
        letters = "".join(filter(is_unspaced, chars))
        return f"[{letters}]{{1,{max_words * _MAX_UNSPACED_WORD_CHARS}}}"
    letters = "".join(char for char in chars if is_word_char(char, raw_bytes) and char != "_")
    letters = re.escape(letters or "a")
    # An apostrophe has a short part on one side, as in "we'll" or "qu'elle". It joins no two words.
    long, short = f"[{letters}]+", f"[{letters}]{{1,2}}"
    word = f"(?:{long}(?:[{APOSTROPHES}]{short})?|{short}[{APOSTROPHES}]{long})"
    return word if max_words == 1 else f"{word}(?:,?[ ]{word}){{1,{max_words - 1}}}"
