"""Prompts, templates and chosen words."""

import re

import pytest
from helpers import random_model, saved, word_model
from hypothesis import given
from hypothesis import strategies as st

import charrnn
from charrnn import CharRNNError, LanguageModel

MODEL = LanguageModel(random_model(chars="abcA .,'\n"))
WORDS = st.text("abc", min_size=1, max_size=3)
SEARCHES = st.sampled_from([{"particles": 1}, {"particles": 4}, {"beam_width": 3}])


def words_of(text):
    return re.findall(r"\w+", text)


@pytest.mark.parametrize(
    ("typed", "read"),
    [("Bá", "ba"), ("a\u2019b", "a'b"), ("a😀b", "ab"), ("a…", "a..."), ("aQ\u3000", "a ")],
)
def test_an_unknown_character_is_read_as_the_nearest_and_shown_as_typed(typed, read):
    for search in {}, {"particles": 1}:
        text = MODEL.generate(typed, 20, seed=1, **search)
        assert text == typed + MODEL.generate(read, 20, seed=1, **search).removeprefix(read)


@given(st.text(max_size=8), st.sampled_from([MODEL, LanguageModel(word_model())]))
def test_any_prompt_works(prompt, model):
    assert len(model.generate(prompt, 3, particles=2)) >= 3


@given(st.sets(WORDS, max_size=3), st.sets(WORDS, max_size=3), SEARCHES, st.integers(0, 99))
def test_included_and_excluded_words_combine_with_a_pattern(included, excluded, search, seed):
    excluded -= included
    request = {"include": sorted(included), "exclude": sorted(excluded), "pattern": r"[^,]*\."}
    text = MODEL.generate(n=40, seed=seed, **request, **search)
    assert included <= set(words_of(text))
    assert excluded.isdisjoint(words_of(text.lower()))
    assert re.fullmatch(r"[^,]*\.", text)


@given(st.lists(WORDS, min_size=1, max_size=3), st.sets(WORDS, max_size=2), SEARCHES)
def test_a_template_is_kept_and_each_gap_gets_a_word(literals, excluded, search):
    excluded -= set(literals)
    template = "".join(f"___ {word}, " for word in literals) + "______."
    text = MODEL.generate(template=template, exclude=sorted(excluded), seed=1, **search)
    word = r"\w+(?:'\w+)?"
    pattern = "".join(f"{word} {literal}, " for literal in literals) + rf"{word}(,? {word})+\."
    assert re.fullmatch(pattern, text)
    assert excluded.isdisjoint(words_of(text.lower()))


def test_a_template_shows_unknown_characters_as_typed():
    text = MODEL.generate(template="Ü ___ \u2019😀 ___!", particles=4, seed=1)
    assert re.fullmatch("Ü [\\w']+ \u2019😀 [\\w']+!", text)


def test_a_filler_agrees_with_the_text_after_it():
    model = charrnn.load("starter")
    plurals = {}
    for verb in "was", "were":
        texts = model.generate(template=f"The ___ {verb} shining.", num_samples=16, seed=1)
        fillers = [text.split()[1] for text in texts]
        plurals[verb] = sum(word.endswith(("s", "men", "people", "children")) for word in fillers)
        assert len(set(fillers)) >= 10
    assert plurals["was"] <= 4 and plurals["were"] >= 11


def test_phrases_and_whole_words_in_a_word_level_model():
    model = LanguageModel(word_model())
    for seed in range(5):
        text = model.generate(n=12, include="a cat", exclude="the", seed=seed)
        assert re.search(r"\ba cat\b", text) and "The" not in words_of(text)


def test_records_include_their_word():
    model = LanguageModel(random_model(chars="abc ", records=[]))
    for text in model.generate(include="cab", num_samples=5, seed=1):
        assert "cab" in words_of(text)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"template": "no gap"}, "--template has no gap"),
        ({"include": "zoo"}, "--include 'zoo' is impossible"),
        ({"include": ["a", "cab"], "exclude": "CAB"}, "--include 'cab' and --exclude"),
        ({"include": ["a", "cab"], "pattern": "[ab ]*"}, "--pattern and --include 'cab'"),
        ({"include": "cab", "n": 2}, "--include 'cab'"),
        ({"template": "___ cab", "exclude": "cab"}, "--template and --exclude"),
        ({"include": " "}, "--include"),
    ],
)
def test_an_impossible_request_names_the_part_that_failed(request_, message):
    with pytest.raises(CharRNNError, match=message):
        MODEL.generate(**request_)


def test_samples_of_one_line_have_no_separator(cli):
    saved(random_model())
    out = cli("sample", "--lines", 1, "--num_samples", 10, "--particles", 2).out
    assert (len(out.splitlines()), "-" in out) == (10, False)
    assert cli("sample", "--lines", 2, "--num_samples", 3, "--particles", 2).out.count("-\n") == 2


def test_a_long_line_ends_with_a_sentence():
    model = LanguageModel(random_model(chars="ab .\n"))
    model._saved.weights["head.bias"][-1] = -50  # The model never ends a line.
    text = model.generate(lines=1, particles=1, seed=1)
    assert (2000 <= len(text) < 4000, text[-1]) == (True, ".")


def test_sampling_uses_one_blas_thread(cli, monkeypatch):
    from threadpoolctl import threadpool_info

    def stream(*_, **__):
        yield str({pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"})

    monkeypatch.setattr(LanguageModel, "stream", stream)
    assert cli("sample", "--save_dir", saved(random_model())).out == "{1}\n"
