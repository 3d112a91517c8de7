"""Verse is checked against a small table of sounds that doesn't come from the dictionary."""

import itertools
import re

import pytest
from helpers import random_model, saved, write
from hypothesis import given
from hypothesis import strategies as st

from charrnn import CharRNNError, LanguageModel
from charrnn.inference import pronunciation

# Each word has its stresses and the name of its rhyme. An x is a syllable that may be either.
RHYMES = {
    "ay": {"day": "x", "say": "x", "grey": "x", "away": "01", "obey": "01", "they": "x"},
    "ight": {"night": "x", "white": "x", "height": "x", "delight": "01", "kite": "x"},
    "old": {"cold": "x", "rolled": "x", "gold": "x", "behold": "01", "told": "x"},
    "ower": {"flower": "10", "tower": "10", "power": "10", "shower": "10"},
    "": {"the": "0", "and": "0", "window": "10", "remember": "010", "beautiful": "100"},
}
STRESSES = {word: stresses for words in RHYMES.values() for word, stresses in words.items()}
RHYME_OF = {word: rhyme for rhyme, words in RHYMES.items() for word in words}
TEXT = " ".join(STRESSES)
MODEL = LanguageModel(random_model(chars="abcdefghijklmnopqrstuvwxyzäü ,.\n"))


def poem(text=TEXT, prompt="", **request):
    request = {"particles": 2, "seed": 1, "data": write("t.txt", text)} | request
    return LanguageModel(MODEL._saved).generate(prompt, allow_copies=True, **request)


def lines_of(text):
    return [re.findall(r"\w+", line) for line in text.splitlines() if line]


def stresses_of(line):
    return "".join(map(STRESSES.get, line))


@given(
    scheme=st.lists(st.text("ABC", min_size=1, max_size=2), min_size=1, max_size=2),
    syllables=st.lists(st.integers(3, 9), min_size=1, max_size=1),
    metre=st.sampled_from([None, "iambic", "trochaic"]),
    particles=st.sampled_from([1, 3]),
)
def test_every_poem_rhymes_and_scans(scheme, syllables, metre, particles):
    text = poem(
        rhyme=scheme, syllables=syllables, metre=metre, particles=particles, real_words=True
    )
    assert [len(stanza.splitlines()) for stanza in text.split("\n\n")] == list(map(len, scheme))
    lines, letters = lines_of(text), "".join(scheme)
    for stresses in map(stresses_of, lines):
        assert len(stresses) == syllables[0]
        weak = {"iambic": stresses[::2], "trochaic": stresses[1::2], None: ""}[metre]
        assert "1" not in weak
    for (a, first), (b, second) in itertools.combinations(zip(letters, lines, strict=True), 2):
        if a == b:
            assert first[-1] != second[-1] and RHYME_OF[first[-1]] == RHYME_OF[second[-1]] != ""


def test_a_haiku_has_three_counts():
    assert [len(stresses_of(line)) for line in lines_of(poem(syllables=[5, 7, 5]))] == [5, 7, 5]


def test_verse_combines_with_a_prompt_and_chosen_words():
    text = poem(prompt="the cold night\n", rhyme="AABB", include="window", exclude=["white", "the"])
    first, second, *rest = lines_of(text)
    assert (first, RHYME_OF[second[-1]]) == (["the", "cold", "night"], "ight")
    later = set(itertools.chain(second, *rest))
    assert "window" in later and later.isdisjoint({"white", "the"})


def test_a_word_rhymes_neither_with_itself_nor_with_a_word_that_sounds_the_same():
    with pytest.raises(CharRNNError, match="--rhyme"):
        poem("the and see sea foresee", rhyme="AA", real_words=True)


def test_the_dictionary_supplies_words_only_if_the_text_has_too_few():
    assert set(itertools.chain(*lines_of(poem(rhyme="ABAB")))) <= STRESSES.keys()
    first, second = lines_of(poem("the window and the door", rhyme="AA", syllables=3))
    assert {first[-1], second[-1]} - {"window", "door"}


def test_another_language_rhymes_by_spelling_and_says_so(cli):
    data = write("t.txt", "der mond nacht wacht lacht macht über blume und")
    flags = "--rhyme", "AA", "--syllables", 4, "--particles", 2, "--data", data
    result = cli("sample", "--save_dir", saved(MODEL._saved), *flags, "--allow_copies")
    assert "spelling" in result.err
    for line in result.out.splitlines():
        assert (len(re.findall("[aeiouü]", line)), line.rstrip(",.")[-4:]) == (4, "acht")


@pytest.mark.parametrize(
    ("word", "syllables"), [("Liebe", 2), ("corazón", 3), ("поэзия", 4), ("春眠", 2), ("1984", 0)]
)
def test_syllables_are_counted_from_the_spelling(word, syllables):
    assert len(pronunciation.spell_out(word).stresses) == syllables


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"rhyme": "A1"}, "a letter for each line"),
        ({"rhyme": "AB", "syllables": [5, 7, 5]}, "3 counts for only 2 lines"),
        ({"rhyme": "ABAB", "lines": 3}, "Remove --lines"),
        ({"rhyme": "ABAB", "n": 99}, "Remove -n"),
        ({"rhyme": "A" * 101}, "at most 100 lines"),
        ({"syllables": 2, "prompt": "the beautiful window"}, "too many syllables"),
        ({"metre": "iambic", "text": "der mond"}, "English"),
        (
            {"rhyme": "AA", "syllables": 2, "include": "beautiful"},
            "--include 'beautiful' and --rhyme",
        ),
    ],
)
def test_an_impossible_poem_names_the_part_that_failed(request_, message):
    with pytest.raises(CharRNNError, match=message):
        poem(**request_)


def test_a_missing_dictionary_names_the_package(monkeypatch):
    monkeypatch.setattr(pronunciation, "find_spec", lambda name: None)
    with pytest.raises(CharRNNError, match=r"install.* gruut-lang-en"):
        poem(rhyme="AA")
