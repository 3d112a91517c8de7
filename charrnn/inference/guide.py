"""What the searches of one request take from the style of the training text."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from charrnn.data.tokenizer import Tokenizer
from charrnn.errors import CharRNNError
from charrnn.inference.chat import match_speaker
from charrnn.inference.form import Form
from charrnn.inference.phrases import Phrases
from charrnn.inference.potentials import Potential
from charrnn.inference.style import Style
from charrnn.inference.voice import VOICE, Voice
from charrnn.options import GenerationConfig

_MAX_FORM_REJECTIONS = 20
_TEMPLATE_WINDOW_CHARS = 120  # Few words fit a gap, so they must soon be free to come again.


class Guide:
    """`style_of` takes the weights of some labels. A request `is_fresh` if nothing precedes its
    samples, and `has_text` if the model's own training text is known."""

    style: Style  # of the current sample

    def __init__(
        self,
        style_of: Callable[[Mapping[str, float] | None], Style],
        tokenizer: Tokenizer,
        options: GenerationConfig,
        *,
        is_fresh: bool,
        has_text: bool,
    ) -> None:
        self._style_of, self._tokenizer, self._options = style_of, tokenizer, options
        self._is_fresh, self._cast = is_fresh, list[str]()
        self._forms: dict[Style, Form | None] = {}
        self._written = ""  # the end of the accepted samples
        if options.cast:
            if not (script := style_of(None).script):
                raise CharRNNError("--cast needs a model of a play, or of a chat that had --chat.")
            self._cast = [match_speaker(name, script.speakers, has_text) for name in options.cast]

    def begin(self, labels: Mapping[str, float] | None) -> None:
        self.style = self._style_of(labels)

    def form(self, prompt: str, rejections: int, rng: np.random.Generator) -> Form | None:
        options, style = self._options, self.style
        if style.script and (self._cast or (options.keeps_form and self._is_fresh)):
            return Form.of(style.script.scene(self._cast, rng, prompt), self._tokenizer, "")
        # A form may rule out the length that is asked for, or every record that is new.
        if not options.keeps_form or rejections >= _MAX_FORM_REJECTIONS:
            return None
        if style not in self._forms:
            has_heading = self._is_fresh and not (options.lines or options.max_length)
            self._forms[style] = Form.of(style.form_regex(has_heading), self._tokenizer, prompt)
        return self._forms[style]

    def lead(self, rng: np.random.Generator) -> str | None:
        """After a passage of the text itself, the model starts in its voice, and in many ways."""
        if self._options.keeps_form and self._is_fresh and not self._tokenizer.has_records:
            return self.style.context(rng, skips_heading=bool(self._options.lines))
        return None

    def potentials(
        self, history: str, temperature: float, rng: np.random.Generator
    ) -> list[Potential[Any]]:
        """These keep a sharpened search in the text's voice. `history` precedes that search."""
        lexicon, index = self.style.lexicon(self._tokenizer), self.style.phrases(self._tokenizer)
        voice = Voice(lexicon, self._written + history, temperature, rng)
        return [voice, Phrases(index, history, temperature)] if index else [voice]

    def remember(self, sample: str) -> None:
        end = self._tokenizer.end_token or " "
        window = _TEMPLATE_WINDOW_CHARS if self._options.template else VOICE.window_chars
        self._written = (self._written + sample + end)[-window:]
