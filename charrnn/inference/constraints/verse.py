"""--rhyme, --syllables and --metre: lines of words with known sounds, in a given form.

The automaton spells one word at a time. It allows only the words that fit their place in the line
and after which the line can still be finished. W is the number of words.
"""

import bisect
import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from charrnn.arrays import Floats, Ints
from charrnn.data.tokenizer import Tokenizer
from charrnn.data.words import APOSTROPHES, is_letter, is_unspaced
from charrnn.errors import CharRNNError
from charrnn.inference.constraints.base import NEVER, Constraint
from charrnn.inference.constraints.words import has_unspaced_script, word_pattern
from charrnn.inference.pronunciation import PRIMARY, UNSTRESSED, Sound
from charrnn.options.verse import METRES, Line

Mask = NDArray[np.bool_]

_FULL_STOPS, _PAUSES = ".!?\u3002\uff01\uff1f", ",;:\u3001\uff0c"
_CLOSING = "$"  # As `spacing`, this stands for any token that can end the poem.
_PREFERRED_RHYMES = 4  # With fewer words to choose from, the answering line would be forced.


class _Place(NamedTuple):
    """The place of a word in the poem."""

    line: int
    syllables: int  # These come before the word in its line.
    endings: tuple[Sound | None, ...]  # Each earlier line has its last word here, if it rhymes.


class _State(NamedTuple):
    place: _Place
    word: str = ""  # This is the part of the word that has been generated.
    spacing: str = ""  # This white space must come before the word.


class Verse(Constraint[_State]):
    """`sound_of` gives the sound of a word in the prompt, which starts the poem."""

    def __init__(
        self,
        flag: str,
        lines: list[Line],
        metre: str | None,
        sounds: Mapping[str, Sound],
        *,
        tokenizer: Tokenizer,
        prompt: str,
        sound_of: Callable[[str], Sound],
    ) -> None:
        self.flag, self._lines, self._tokenizer = flag, lines, tokenizer
        self._foot = METRES[metre] if metre else ""
        self._space = "" if has_unspaced_script(tokenizer) else " "
        known = set(tokenizer.chars)
        self._words = sorted(filter(known.issuperset, (w for w in sounds if sounds[w].stresses)))
        self._sounds = {word: sounds[word] for word in self._words}
        self._index = {word: index for index, word in enumerate(self._words)}

        # Each of these arrays has one entry for each word.
        in_order = list(self._sounds.values())
        self._stress_patterns, self._pattern_of = _number([sound.stresses for sound in in_order])
        self._rhymes, self._rhyme_of = _number([sound.rhyme for sound in in_order])
        self._onsets, self._onset_of = _number([sound.onset for sound in in_order])
        self._length = np.array([len(sound.stresses) for sound in in_order], int)
        self._can_end_line = np.array([sound.can_end_line for sound in in_order], bool)

        self._syllables_after = np.cumsum([0, *(line.syllables for line in lines[::-1])])[::-1]
        self._scans_at, self._ends_line = cache(self._scans), cache(self._scans_at_end)
        self._lengths_at, self._can_open = cache(self._find_lengths), cache(self._find_openers)
        self._punctuation_ids = self._ids_of(_FULL_STOPS + _PAUSES)
        self._closing_ids = self._ids_of(_FULL_STOPS + tokenizer.end_token) or self._ids_of("\n")
        self._fitting = lru_cache(256)(self._find_fitting)
        self._line_enders = lru_cache(256)(self._find_line_enders)
        self._continuations = lru_cache(20_000)(self._find_continuations)
        self.start = self._read_prompt(prompt, sound_of)

    def advance(self, state: _State, token: int) -> _State:
        char = self._tokenizer.tokens[token]
        if state.spacing or self._is_done(state):
            return state._replace(spacing=state.spacing[1:])
        if not self._may_extend(state.word, char) and self._is_complete(state):
            state = self._after_word(state.place, self._sounds[state.word])
            if not is_letter(char):
                # Any punctuation can take the place of a mark that divides the lines.
                is_closed = state.spacing in (_CLOSING, *_PAUSES)
                return state._replace(spacing="" if is_closed else state.spacing.removeprefix(char))
        return _State(state.place, state.word + char)

    def min_tokens_to_accept(self, state: _State) -> Floats:
        """The number of syllables that are left is an estimate, but it is zero only at the end."""
        min_tokens = np.full(len(self._tokenizer), NEVER)
        left = self._syllables_left(state.place)
        if self._is_done(state):
            min_tokens[self._ids_of(self._tokenizer.end_token)] = 0
        elif state.spacing == _CLOSING:
            min_tokens[self._closing_ids] = 0
        elif state.spacing:
            min_tokens[self._ids_of(state.spacing[0])] = left
        else:
            words, next_ids = self._continuations(state.word)
            min_tokens[next_ids[self._fitting(state.place)[words]]] = left
            if self._is_complete(state):
                after = self._after_word(state.place, self._sounds[state.word])
                min_tokens = np.minimum(min_tokens, self.min_tokens_to_accept(after))
                if left_after := self._syllables_left(after.place):
                    min_tokens[self._punctuation_ids] = left_after
        return min_tokens

    def min_tokens_at_start(self) -> float:
        if self._is_done(self.start):
            return 0
        return self.min_tokens_to_accept(self.start).min() + 1 if self.is_possible() else NEVER

    def is_possible(self) -> bool:
        """Whether there are words to end every line, with a different rhyme for each letter."""
        endings = self.start.place.endings
        for number in range(self.start.place.line, len(self._lines)):
            enders = np.flatnonzero(self._line_enders(number, endings))
            if not len(enders):
                return False
            sound = self._sounds[self._words[enders[0]]]
            endings += (sound if self._lines[number].rhyme else None,)
        return True

    def stage(self, state: _State) -> float:
        return -self._syllables_left(state.place)

    def _syllables_left(self, place: _Place) -> int:
        return self._syllables_after.item(place.line) - place.syllables

    def _is_done(self, state: _State) -> bool:
        return state.place.line == len(self._lines) and not state.spacing

    def _is_complete(self, state: _State) -> bool:
        return state.word in self._index and self._fitting(state.place)[self._index[state.word]]

    def _may_extend(self, word: str, char: str) -> bool:
        return not (word and is_unspaced(char)) and (is_letter(char) or char in APOSTROPHES)

    def _after_word(self, place: _Place, sound: Sound) -> _State:
        line, syllables = self._lines[place.line], place.syllables + len(sound.stresses)
        if syllables < line.syllables:
            return _State(place._replace(syllables=syllables), spacing=self._space)
        next_line = _Place(place.line + 1, 0, (*place.endings, sound if line.rhyme else None))
        return _State(next_line, spacing=line.ending or _CLOSING)

    def _ids_of(self, chars: str) -> list[int]:
        return [self._tokenizer.ids[char] for char in chars if char in self._tokenizer.ids]

    def _find_continuations(self, prefix: str) -> tuple[slice, Ints]:
        """Return the range of the longer words that start with `prefix`, and their next tokens."""
        first = bisect.bisect_right(self._words, prefix)
        last = bisect.bisect_right(self._words, prefix + "\U0010ffff")
        next_ids = [self._tokenizer.ids[word[len(prefix)]] for word in self._words[first:last]]
        return slice(first, last), np.array(next_ids, int)

    def _scans(self, position: int) -> Mask:
        """Return which words [W] keep to the metre if they start at this syllable of a line."""

        def scans(stresses: str) -> bool:
            foot = self._foot
            beats = "".join(foot[(position + index) % len(foot)] for index in range(len(stresses)))
            if len(stresses) == 1:  # Speech can stress or pass over most short words.
                return stresses != UNSTRESSED or beats == UNSTRESSED
            return all(b == PRIMARY for b, s in zip(beats, stresses, strict=True) if s == PRIMARY)

        by_pattern = [not self._foot or scans(stresses) for stresses in self._stress_patterns]
        return np.array(by_pattern, bool)[self._pattern_of]

    def _scans_at_end(self, line: Line) -> Mask:
        fits = np.zeros(len(self._words), bool)
        for length in range(1, line.syllables + 1):
            fits |= (self._length == length) & self._scans_at(line.syllables - length)
        return fits & self._can_end_line

    def _find_openers(self, letter: str) -> Mask:
        """Return which words [W] have enough rhymes for all the lines with this letter."""
        lines = [line for line in self._lines if line.rhyme == letter]
        fits = np.logical_and.reduce([self._ends_line(line) for line in lines])
        pairs = np.unique(np.stack([self._rhyme_of[fits], self._onset_of[fits]]), axis=1)
        choices = np.bincount(pairs[0], minlength=len(self._rhymes))  # for each rhyme
        num_letters = len({line.rhyme for line in self._lines})
        has_plenty = np.count_nonzero(choices >= _PREFERRED_RHYMES) >= 2 * num_letters
        needed = max(len(lines), _PREFERRED_RHYMES) if has_plenty else len(lines)
        return choices[self._rhyme_of] >= needed

    def _find_line_enders(self, number: int, endings: tuple[Sound | None, ...]) -> Mask:
        line = self._lines[number]
        fits = self._ends_line(line)
        earlier = [(old.rhyme, sound) for old, sound in zip(self._lines, endings) if sound]  # noqa: B905
        partners = [sound for letter, sound in earlier if letter == line.rhyme]
        if partners:
            fits = fits & (self._rhyme_of == self._rhymes.get(partners[0].rhyme, -1))
            for sound in partners:
                fits &= self._onset_of != self._onsets.get(sound.onset, -1)
        elif line.rhyme:
            fits = fits & self._can_open(line.rhyme)
            for _, sound in earlier:  # Each letter gets a rhyme of its own.
                fits &= self._rhyme_of != self._rhymes.get(sound.rhyme, -1)
        return fits

    def _find_fitting(self, place: _Place) -> Mask:
        """Return which words [W] may stand at this place."""
        total = self._lines[place.line].syllables
        enders = self._line_enders(place.line, place.endings)
        # This works backwards, to find the positions from which the line can be finished.
        ender_lengths = set(np.flatnonzero(np.bincount(self._length[enders])).tolist())
        can_finish = np.zeros(total + self._length.max(initial=0) + 1, bool)
        for position in range(total - 1, place.syllables, -1):
            via_word = can_finish[position + self._lengths_at(position)].any()
            can_finish[position] = via_word or total - position in ender_lengths
        end = place.syllables + self._length
        return self._scans_at(place.syllables) & np.where(end == total, enders, can_finish[end])

    def _find_lengths(self, position: int) -> Ints:
        return np.unique(self._length[self._scans_at(position)])

    def _read_prompt(self, prompt: str, sound_of: Callable[[str], Sound]) -> _State:
        """The prompt's own words need not keep to the form, but later lines rhyme with them."""
        pattern = word_pattern(prompt, raw_bytes=False) if self._space else r"\w"
        state = _State(_Place(0, 0, ()))
        for text in prompt.splitlines(keepends=True):
            sounds = list(map(sound_of, re.findall(pattern, text)))
            if not sounds:
                continue
            if state.place.line == len(self._lines):
                raise CharRNNError(f"The prompt has more lines than {self.flag} asks for.")
            before_last = sum(len(sound.stresses) for sound in sounds[:-1])
            if text.endswith("\n"):
                before_last = self._lines[state.place.line].syllables
            elif before_last + len(sounds[-1].stresses) > self._lines[state.place.line].syllables:
                raise CharRNNError(
                    "The prompt has too many syllables for its line. Shorten it, end it with a "
                    "line break, or raise --syllables."
                )
            state = self._after_word(state.place._replace(syllables=before_last), sounds[-1])
        typed_spacing = prompt[len(prompt.rstrip()) :]
        if state.spacing == " ":
            return state._replace(spacing="" if typed_spacing else " ")
        return state._replace(spacing=state.spacing[typed_spacing.count("\n") :])


def _number(values: list[str]) -> tuple[dict[str, int], Ints]:
    """Give each distinct value a number, and return those numbers for all the values."""
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return numbers, np.array([numbers[value] for value in values], int)
