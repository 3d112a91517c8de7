"""Constraints that end a text: at a string, after some lines, or at the end of a sentence."""

import re
from typing import NamedTuple

from charrnn.data.tokenizer import Tokenizer
from charrnn.errors import CharRNNError, describe
from charrnn.inference.constraints.base import NEVER, Constraint

# This matches at the first character after a sentence. It is valid in JavaScript too.
SENTENCE_END = re.compile(
    # A full stop after a short name, as in "Mr.", or after capitals, doesn't end a sentence.
    r"(?:(?:[!?…।؟]|(?<![A-Z])(?<![A-Z][a-z])(?<![A-Z][a-z]{2})\.)[\x22'”’»«)\]_*]*\s"  # noqa: RUF001
    r"|[。！？][」』”）]*[^」』”）。！？]"  # noqa: RUF001
    r"|\S\r?\n\r?\n)(?![\s\S])"
)
# A paragraph that has only a few words so far is a heading, or the name of a speaker.
HEADING = re.compile(r"\n\n[^\s]+(?: [^\s]+){0,2}\s*(?![\s\S])")
TAIL_CHARS = 30
# A text without sentences ends with a line or a word, once it is this many times its least length.
LINE_AFTER, WORD_AFTER, CUT_AFTER = 1.3, 1.6, 2


class Stop(Constraint[str]):
    """Nothing may follow the stop text. The state is its longest prefix that the sample ends in."""

    flag, start = "--stop", ""

    def __init__(self, text: str, tokenizer: Tokenizer) -> None:
        if missing := tokenizer.missing(text):
            raise CharRNNError(
                f"--stop can never match, because the model doesn't know {describe(missing)}. "
                "The text is taken literally. In bash, write a line break as $'\\n'."
            )
        self._text, self._tokens = text, tokenizer.tokens

    def advance(self, state: str, token: int) -> str:
        tail = state + self._tokens[token]
        if self._text in tail:  # A word token may continue past the stop text.
            return self._text
        while not self._text.startswith(tail):
            tail = tail[1:]
        return tail

    def min_tokens_to_accept(self, state: str) -> float:
        return NEVER if state == self._text else 0.0


class Lines(Constraint[tuple[int, bool]]):
    """Nothing may follow the last line that has text. The state is the number of lines that are
    left, and whether the current line has text."""

    flag = "--lines"

    def __init__(self, count: int, tokenizer: Tokenizer, prompt: str) -> None:
        if tokenizer.has_records:
            raise CharRNNError("--lines works on continuous text. For records, use --num_samples.")
        if "\n" not in tokenizer.ids:
            raise CharRNNError("--lines needs a line break, which this model doesn't know. Use -n.")
        self._tokens = tokenizer.tokens
        self.start = count, bool(prompt.rpartition("\n")[2].strip())

    def advance(self, state: tuple[int, bool], token: int) -> tuple[int, bool]:
        lines_left, has_text = state
        if self._tokens[token] == "\n":
            return lines_left - 1 if has_text else lines_left, False
        return lines_left, has_text or not self._tokens[token].isspace()

    def min_tokens_to_accept(self, state: tuple[int, bool]) -> float:
        return 0.0 if state[0] else NEVER


class _PassageState(NamedTuple):
    length: int
    tail: str
    can_end: bool


class Passage(Constraint[_PassageState]):
    """The text doesn't start with a blank line, and it ends with the first sentence that is
    complete after `min_tokens`. Only if it `has_fallbacks` may it end with a line or a word.

    A text that has `sections` ends with one, and otherwise with a sentence that ends a line.
    """

    flag, has_few_states = "", False

    def __init__(
        self,
        min_tokens: int,
        tokenizer: Tokenizer,
        prompt: str,
        *,
        sections: tuple[str, int] | None = None,  # the separator, and the least length
        has_fallbacks: bool = True,
    ) -> None:
        self.min_tokens, self._texts = max(min_tokens, 1), tokenizer.output_texts
        self.max_tokens, self._sections = CUT_AFTER * self.min_tokens, sections
        self._has_fallbacks = has_fallbacks
        self.start = _PassageState(0, prompt[-TAIL_CHARS:], can_end=False)

    def advance(self, state: _PassageState, token: int) -> _PassageState | None:
        text, progress = self._texts[token], state.length / self.min_tokens
        if text == "\n" and not state.tail and len(self._texts) > 1:
            return None
        # Only the next token shows that a sentence is complete, so that token is the terminator.
        can_end = (
            progress >= 1
            and (text == "\n" or not self._sections)
            and SENTENCE_END.search(state.tail + text[0]) is not None
        )
        if self._has_fallbacks:
            can_end |= progress >= LINE_AFTER and text == "\n"
            can_end |= progress >= WORD_AFTER and text[0].isspace()
        tail = (state.tail + text)[-TAIL_CHARS:]
        can_end = can_end and not (progress < WORD_AFTER and HEADING.search(state.tail))
        if self._sections and tail.endswith(self._sections[0]):
            if state.length < self._sections[1]:
                return None
            can_end = True
        return _PassageState(state.length + 1, tail, can_end)

    def is_terminator(self, state: _PassageState) -> bool:
        return state.can_end
