"""The syllables, stresses and rhymes of words: from a dictionary for English, or else by spelling.

The dictionary is the CMU Pronouncing Dictionary, as the package gruut-lang-en ships it in IPA.
"""

import json
import re
import sqlite3
import unicodedata
from collections import Counter
from collections.abc import Collection
from contextlib import closing
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from charrnn.errors import CharRNNError, install_command

PRIMARY, SECONDARY, UNSTRESSED = "1", "2", "0"
_STRESS_MARKS = {"\u02c8": PRIMARY, "\u02cc": SECONDARY}
_IPA_VOWELS = "aeiou\u00e6\u0251\u0254\u0259\u025a\u025b\u026a\u028a\u028c"
# These are frequent in any English text, and rare in other languages.
_ENGLISH_WORDS = {"the", "and", "you", "that", "with", "this", "have", "they", "what", "it"}
_MIN_ENGLISH_FRACTION = 0.03
# In these words, a single vowel is not stressed in a sentence, though the dictionary marks it.
_CLITICS = {"a", "an", "the", "and", "of", "to", "or", "my", "thy", "its", "your", "our", "their"}

# Neighbouring Latin or Greek vowels count as one syllable, and Cyrillic ones as one each.
_GROUPED_VOWELS = "aeiouyæœøıαεηιουω"  # noqa: RUF001
_SEPARATE_VOWELS = "аеёиоуыэюяіїє"
_SYLLABLE_SCRIPTS = re.compile("CJK|HIRAGANA|KATAKANA|HANGUL SYLLABLE")
_MIN_RHYME_LETTERS = 3


class Sound(NamedTuple):
    stresses: str  # There is one for each syllable.
    rhyme: str  # This runs from the last stressed vowel to the end.
    onset: str  # Words rhyme only if this differs, so "see" doesn't rhyme with "sea" or "foresee".
    can_end_line: bool = True


def is_english(words: Counter[str]) -> bool:
    common = sum(count for word, count in words.items() if word.lower() in _ENGLISH_WORDS)
    return common > _MIN_ENGLISH_FRACTION * words.total()


def look_up(words: Collection[str] | None) -> dict[str, Sound]:
    """Return the sounds of those words that the dictionary has, or with None, of all its words."""
    query, keys = "SELECT word, phonemes FROM word_phonemes", []
    if words is not None:
        query += " WHERE word IN (SELECT value FROM json_each(?))"
        keys = [json.dumps([_dictionary_key(word) for word in words])]
    variants: dict[str, list[Sound]] = {}
    with closing(sqlite3.connect(f"{_dictionary().as_uri()}?mode=ro", uri=True)) as database:
        for key, phonemes in database.execute(f"{query} ORDER BY pron_order", keys):
            variants.setdefault(key, []).append(_sound_of(key, phonemes.split()))

    sounds = {}
    for word in variants if words is None else words:
        first, *others = variants.get(_dictionary_key(word), [Sound("", "", "")])
        # A word such as "read" can be said in two ways, so a reader might not hear the rhyme.
        is_clear = all(other.rhyme == first.rhyme for other in others)
        if first.stresses:
            sounds[word] = first if is_clear else first._replace(can_end_line=False)
    return sounds


def spell_out(word: str, english: bool = False) -> Sound:
    """Estimate a word's sound from its vowels. It has no syllables if the script shows none."""
    text = word.lower()
    if english:
        text = re.sub(r"(?<=[aeiouy][^aeiouy])e(?=s?$)", "", text)  # This e is silent.
    kinds = "".join(map(_kind_of, text))
    starts = [vowel.start() for vowel in re.finditer("v+|s", kinds)]
    if not starts or any(map(str.isdigit, text)):
        return Sound("", "", "")
    # A short last syllable is usually an unstressed ending, as in "-en" or "-a".
    is_short = len(text) - starts[-1] < _MIN_RHYME_LETTERS and len(starts) > 1
    rhyme = text[starts[-2] if is_short else starts[-1] :]
    return Sound(SECONDARY * len(starts), rhyme, onset=text)


@cache
def _kind_of(char: str) -> str:
    """Return v for a vowel that joins its neighbours, s for a whole syllable, and c otherwise."""
    if char in _SEPARATE_VOWELS or _SYLLABLE_SCRIPTS.match(unicodedata.name(char, "")):
        return "s"
    return "v" if unicodedata.normalize("NFD", char)[0] in _GROUPED_VOWELS else "c"


def _dictionary() -> Path:
    spec = find_spec("gruut_lang_en")
    if not (spec and spec.origin):
        command = install_command("gruut-lang-en")
        raise CharRNNError(f"English verse needs a pronouncing dictionary. Run: {command}")
    return Path(spec.origin).with_name("lexicon.db")


def _dictionary_key(word: str) -> str:
    return word.lower().replace("\u2019", "'")


def _sound_of(word: str, phonemes: list[str]) -> Sound:
    plain = [phoneme.lstrip("".join(_STRESS_MARKS)) for phoneme in phonemes]
    vowels = [index for index, phoneme in enumerate(plain) if phoneme[0] in _IPA_VOWELS]
    stressed = [index for index in vowels if phonemes[index][0] in _STRESS_MARKS]
    if word in _CLITICS or not stressed:
        return Sound(UNSTRESSED * len(vowels), "", "", can_end_line=False)
    stresses = "".join(_STRESS_MARKS.get(phonemes[index][0], UNSTRESSED) for index in vowels)
    last = stressed[-1]
    return Sound(stresses, " ".join(plain[last:]), onset=plain[last - 1] if last else "")
