"""From the configuration of a request to its prompt, its length and its constraints."""

import logging
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

from charrnn.arrays import Floats, Ints
from charrnn.errors import CharRNNError
from charrnn.inference import pronunciation
from charrnn.inference.constraints import endings, words
from charrnn.inference.constraints.base import Constraint, Constraints
from charrnn.inference.constraints.keywords import Exclude, Include
from charrnn.inference.constraints.max_quote import MaxQuote
from charrnn.inference.constraints.pattern import Pattern, literal_words
from charrnn.inference.constraints.template import Template
from charrnn.inference.constraints.verse import Verse
from charrnn.inference.prompt import readable
from charrnn.inference.style import Sections
from charrnn.inference.training_text import TrainingText
from charrnn.options import GenerationConfig
from charrnn.store.model_file import SavedModel

log = logging.getLogger(__name__)

_PASSAGE_CHARS, _PASSAGE_WORDS = 400, 100
_MAX_LINE_TOKENS, _TYPICAL_LINE_TOKENS = 2000, 40
_MAX_SYLLABLE_TOKENS, _TYPICAL_SYLLABLE_TOKENS = 30, 4
_LINE_MARKS = {"/": " / ", "|": " | ", "\uff0c": "\uff0c", "\u3001": "\u3001", "\u3000": "\u3000"}


def passage_tokens(model: SavedModel) -> int:
    """Return the least length of a default sample."""
    return _PASSAGE_WORDS if model.tokenizer.has_words else _PASSAGE_CHARS


class Request:
    """The prompt and the limits on the length. `constraints` builds the rest."""

    def __init__(
        self,
        model: SavedModel,
        options: GenerationConfig,
        text: TrainingText,
        sections: Sections | None = None,
    ) -> None:
        self._model, self._options, self._text, self._sections = model, options, text, sections
        tokenizer, typed = model.tokenizer, options.prime
        self.template = Template(options.template, model) if options.template else None
        if self.template:
            typed += self.template.typed[0]
        # A word token includes the space before it, so the model must generate a trailing space.
        self._needs_space = tokenizer.has_words and typed.endswith(" ") and options.length > 0
        if self._needs_space:
            typed = typed[:-1]

        has_form = options.pattern or options.lines or options.include or options.poem
        if not (typed or options.starts_paragraph or has_form or self.template):
            is_shown = not (tokenizer.has_records or tokenizer.has_words)
            typed = tokenizer.most_frequent if is_shown else ""

        self.shown_prompt, self.prompt = model.cleaning.apply(typed), readable(model, typed)
        if options.max_length and len(self.prompt) > options.max_length:
            raise CharRNNError("The prompt is longer than --max_length. Raise --max_length.")
        self._passage = self._build_passage()
        self.max_tokens, self.expected_tokens = self._token_budget()

    def constraints(
        self, bigram_probs: Callable[[Ints], Floats], example_text: Callable[[], str]
    ) -> Constraints:
        """The two functions ask the network. They are called only if a constraint needs them."""
        model, options, tokenizer = self._model, self._options, self._model.tokenizer
        parts: list[Constraint[Any]] = [self._passage] if self._passage else []
        if self._needs_space:
            parts.append(words.LeadingSpace(tokenizer))
        if options.stop:
            parts.append(endings.Stop(options.stop, tokenizer))
        if options.lines and not options.poem:
            parts.append(endings.Lines(options.lines, tokenizer, self.prompt))
        for pattern in self._build_patterns():
            pattern.plan_lookahead(bigram_probs, self.max_tokens)
            parts.append(pattern)

        included = [" ".join(model.cleaning.apply(phrase).split()) for phrase in options.include]
        budget = {"max_tokens": self.max_tokens, "expected_tokens": self.expected_tokens}
        parts += [Include(phrase, model, self.prompt, **budget) for phrase in included]
        if options.exclude:
            parts.append(Exclude(map(model.cleaning.apply, options.exclude), model, self.prompt))

        # What the user has typed is exempt from the rules on words and on copying.
        literals = self.template.literals if self.template else []
        pattern_text = literal_words(options.pattern or "")
        self.typed = typed = "\n".join([*included, *literals, pattern_text, options.stop or ""])
        typed_words = set(words.find_words([typed], model.cleaning.raw_bytes))
        flag = "--word_list" if options.word_list else "--real_words"
        listed = self._listed_words(flag)
        if options.poem:
            parts.append(self._build_verse(listed, typed_words, example_text))
        elif listed is not None:
            parts.append(words.Words(flag, listed | typed_words, model, self.prompt))
        if options.max_quote:
            ngrams = self._text.exact_index(options.max_quote + 1)
            parts.append(MaxQuote(ngrams, tokenizer, self.prompt, typed))
        is_plain = options.particles == 1 and not options.beam_width
        return Constraints(parts, tokenizer, self.max_tokens, looks_quickly=not is_plain)

    def _build_passage(self) -> endings.Passage | None:
        """A sample ends with a sentence, unless something else decides where it ends."""
        options, tokenizer = self._options, self._model.tokenizer
        has_own_end = options.pattern or options.template or options.poem or tokenizer.has_records
        if has_own_end or options.n is not None:
            return None
        length, sections = passage_tokens(self._model), self._sections
        if options.min_length or options.max_length:
            least = options.min_length or min((options.max_length or 0) // 2, _PASSAGE_CHARS)
            least = (least - len(self.prompt)) * length // _PASSAGE_CHARS
            return endings.Passage(
                least, tokenizer, self.prompt, has_fallbacks=not options.max_length
            )
        if options.lines:  # The lines stay within a section, so that no heading is among them.
            length = options.lines * _MAX_LINE_TOKENS
            within = (sections.separator, 2 * length) if sections else None
            return endings.Passage(length, tokenizer, self.prompt, sections=within)
        if sections:
            whole = sections.separator, sections.shortest
            return endings.Passage(sections.longest, tokenizer, self.prompt, sections=whole)
        return (
            endings.Passage(length, tokenizer, self.prompt) if options.ends_with_sentence else None
        )

    def _token_budget(self) -> tuple[int, int]:
        """Return the maximum number of tokens in a sample, and the expected number."""
        model, options = self._model, self._options
        most = expected = options.length
        if poem := options.poem:
            syllables = sum(line.syllables for line in poem)
            most, expected = _MAX_SYLLABLE_TOKENS * syllables, _TYPICAL_SYLLABLE_TOKENS * syllables
        elif self.template and options.n is None:
            most, expected = self.template.max_tokens, self.template.expected_tokens
        elif options.lines and options.n is None:
            most, expected = _MAX_LINE_TOKENS * options.lines, _TYPICAL_LINE_TOKENS * options.lines
        elif self._passage:
            expected = self._passage.min_tokens
        elif model.has_records:
            expected = model.longest_record // 2
        if not (model.has_records or options.max_length):
            return self._passage.max_tokens if self._passage else most, expected
        max_length = options.max_length or max(2 * model.longest_record, len(self.prompt) + most)
        most = max(max_length - len(self.prompt), 0) + 1  # The end is a token too.
        return most, min(most, expected)

    def _build_patterns(self) -> list[Pattern]:
        model, regex, patterns = self._model, self._options.pattern, []
        if regex:
            if not (model.cleaning.verbatim or model.cleaning.raw_bytes):
                regex = unicodedata.normalize("NFC", regex)
            patterns.append(Pattern("--pattern", regex, model.tokenizer, self.prompt))
        if self.template:
            patterns.append(Pattern("--template", self.template.regex, model.tokenizer, prompt=""))
        for pattern in patterns:
            min_tokens = pattern.min_tokens_at_start()
            if min_tokens > (self.max_tokens - 1 if model.has_records else self.max_tokens):
                fix = f"-n {min_tokens:.0f}"
                if model.has_records:
                    fix = f"--max_length {len(self.prompt) + min_tokens:.0f}"
                raise CharRNNError(f"{pattern.flag} has no match that is short enough. Use {fix}.")
        return patterns

    def _listed_words(self, flag: str) -> set[str] | None:
        options = self._options
        if not (options.real_words or options.word_list):
            return None
        words.check_script_has_spaces(flag, self._model.tokenizer)
        listed = set(self._text.words) if options.real_words else set()
        if options.word_list:
            listed |= words.read_word_list(Path(options.word_list), self._model)
        return listed

    def _build_verse(
        self, listed: set[str] | None, typed_words: set[str], example_text: Callable[[], str]
    ) -> Verse:
        """The words come from the user's text. For English, the dictionary supplies others only if
        those can't fill the form."""
        model, options, tokenizer = self._model, self._options, self._model.tokenizer
        flag = " and ".join(options.verse_flags)
        if model.cleaning.raw_bytes:
            raise CharRNNError(f"Verse needs a model of characters, not bytes. Remove {flag}.")
        poem = options.poem
        if len(poem) > 1 and "\n" not in tokenizer.ids:
            # Where a poem is on one line, the commonest of these marks divides its verses.
            mark = next((token for token in tokenizer.tokens if token in _LINE_MARKS), None)
            if not mark:
                raise CharRNNError(f"{flag} needs a line break, which this model doesn't know.")
            mark = _LINE_MARKS[mark] if " " in tokenizer.ids else mark
            poem = [line._replace(ending=line.ending and mark) for line in poem]
        counts = self._text.words if self._text else words.find_words([example_text()], False)
        is_english = pronunciation.is_english(counts)
        own_words = set(counts if self._text else ()) if listed is None else listed
        if words.has_unspaced_script(tokenizer):
            own_words = set(tokenizer.chars)

        def sound_of(word: str) -> pronunciation.Sound:
            found = pronunciation.look_up([word]) if is_english else {}
            return found.get(word) or pronunciation.spell_out(word, is_english)

        def verse_of(sounds: dict[str, pronunciation.Sound]) -> Verse:
            sounds = sounds | {word: sound_of(word) for word in typed_words}
            sounds = {w[0].upper() + w[1:]: sound for w, sound in sounds.items()} | sounds
            return Verse(
                flag, poem, options.metre, sounds,
                tokenizer=tokenizer, prompt=self.prompt, sound_of=sound_of,
            )  # fmt: skip

        if not is_english:
            return verse_of(self._spelt_sounds(own_words))
        verse = verse_of(pronunciation.look_up(own_words))
        return verse if listed or verse.is_possible() else verse_of(pronunciation.look_up(None))

    def _spelt_sounds(self, own_words: set[str]) -> dict[str, pronunciation.Sound]:
        options = self._options
        if not own_words:
            raise CharRNNError(
                "Outside English, verse takes its words from the training text. Give its location "
                "with --data."
            )
        if options.metre:
            raise CharRNNError("--metre needs the stresses of English words. Remove --metre.")
        sounds = {word: pronunciation.spell_out(word) for word in own_words}
        if 2 * sum(bool(sound.stresses) for sound in sounds.values()) < len(sounds):
            raise CharRNNError("Syllables can't be counted in this text's script.")
        if options.rhyme and words.has_unspaced_script(self._model.tokenizer):
            raise CharRNNError("This script doesn't show how words rhyme. Remove --rhyme.")
        log.warning("This text is not English, so rhymes and syllables are judged by spelling.")
        return sounds
