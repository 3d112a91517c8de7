import itertools
import json
import re
import shutil
import tracemalloc
from collections import Counter
from pathlib import Path

import pytest
from helpers import TINY, flags, random_model, saved, story, write
from hypothesis import given
from hypothesis import strategies as st

import charrnn
from charrnn import CharRNNError, LanguageModel
from charrnn.inference.constraints.words import find_words
from charrnn.inference.ngrams import NgramIndex

CHARS = "abc' \n"
MODEL = LanguageModel(random_model(chars=CHARS))
TEXT = "a cab, abba'c baccab\n'cc' bac"


def words_of(text):
    return set(re.findall(r"\w+(?:'\w+)*", text))


def ngrams_of(text, length):
    return {text[i : i + length] for i in range(len(text) - length + 1)}


@given(st.lists(st.text("ab é'-\n", max_size=9)))
def test_words_are_found_wherever_the_chunks_end(chunks):
    expected = Counter(re.findall(r"\w+(?:'\w+)*", "".join(chunks)))
    assert find_words(chunks, raw_bytes=False) == expected


@pytest.mark.parametrize("word", ["क्\u200dष", "می\u200cخواهم", "col·lecció", "e\u0301té", "l'an"])
def test_words_follow_unicode_word_boundaries(word):
    assert find_words([f"-{word}, {word}"], raw_bytes=False) == {word: 2}


def test_words_that_the_user_typed_count_as_real():
    request = {"real_words": True, "data": write("t.txt", TEXT), "seed": 1}
    assert MODEL.generate(pattern=r"cccc [a-c]{3}", **request) in ("cccc cab", "cccc bac")
    assert "bbbb" in words_of(MODEL.generate(n=30, include="bbbb", **request))
    assert MODEL.generate(template="___ aaaa", **request).endswith(" aaaa")


@given(st.lists(st.text("ab😀", max_size=9)), st.text("ab😀", max_size=20), st.integers(1, 5))
def test_the_ngram_index_agrees_with_a_substring_search(chunks, sample, length):
    text, starts = "".join(chunks), range(len(sample) - length + 1)
    copied = {i + k for i in starts if sample[i : i + length] in text for k in range(length)}
    assert set(NgramIndex.build(chunks, length, len(text)).copied(sample).nonzero()[0]) == copied


@pytest.mark.parametrize("options", [{"temperature": 9}, {"top_k": 1}, {"beam_width": 9}])
@pytest.mark.parametrize("pattern", [None, r"[^\n]*", r"(?s).*b\n", "(?s).*cc.*"])
def test_constraints_combine(options, pattern):
    data = write("t.txt", TEXT)
    request = {"real_words": True, "max_quote": 6, "pattern": pattern, "data": data}
    for text in MODEL.generate("ab", 40, num_samples=9, seed=0, **request, **options):
        assert words_of(text) <= words_of(TEXT)
        assert not ngrams_of(text, 7) & ngrams_of(TEXT, 7)
        assert re.fullmatch(pattern or "(?s).*", text) and text.startswith("abba'c")
        assert len(text) > 35


def test_a_word_list_gives_its_words_in_any_case_that_the_model_has():
    listed = write("list.txt", "\ufeffAbba\r\ncab,zebra\r\n")
    assert words_of(MODEL.generate(" ", 300, word_list=listed, temperature=9, particles=1)) == {
        "abba",
        "cab",
    }
    cased = LanguageModel(random_model(chars="abAB "))
    text = cased.generate(" ", 300, word_list=write("list.txt", "ab"), temperature=9)
    assert words_of(text) == {"ab", "Ab", "AB"}
    both = {"word_list": listed, "real_words": True, "data": write("t.txt", "cc")}
    assert words_of(MODEL.generate(" ", 200, temperature=9, **both)) == {"ab", "cc"}


def test_an_unlisted_word_in_the_prompt_is_kept():
    text = MODEL.generate("bbb", 30, word_list=write("list.txt", "a"), temperature=9)
    assert words_of(text) == {"bbb", "a"}


def test_a_word_list_and_a_pattern_combine_in_records():
    model = LanguageModel(random_model(chars="abc", records=["cab"]))
    request = {
        "word_list": write("list.txt", "cab cbb ccb cca abb"),
        "pattern": "c.b",
        "novel": True,
    }
    assert sorted(model.generate(num_samples=2, temperature=3, **request)) == ["cbb", "ccb"]
    with pytest.raises(CharRNNError, match=r"2 of 3.*repeats"):
        model.generate(num_samples=3, temperature=3, **request)
    with pytest.raises(CharRNNError, match="--pattern and --word_list"):
        model.generate(**request | {"pattern": "[b].*"})


def test_a_script_without_spaces_gives_an_error_or_a_warning(refused, cli):
    listed = "--word_list", write("list.txt", "ab")
    saved(random_model(chars="春风a"))
    assert "no spaces" in refused("sample", *listed)
    saved(random_model(chars="ab 春"))
    assert "'春'" in cli("sample", *listed).err


def test_lines_limits_the_number_of_lines(cli, refused):
    saved(random_model())
    for seed in range(5):
        lines = cli("sample", "--lines", 200, "--seed", seed).out.splitlines()
        assert (sum(bool(line.strip()) for line in lines), bool(lines[-1].strip())) == (200, True)
    assert len(cli("sample", "--lines", 200, "-n", 9, "--prime", "a").out) <= 11
    saved(random_model(chars="ab"))
    assert "line break" in refused("sample", "--lines", 2)


def test_the_run_finds_its_text_or_says_that_it_is_gone(cli, refused, monkeypatch, tmp_path):
    text = write("t.txt", story(3000)).read_text()
    cli("train", "--data", "t.txt", *flags(**TINY, max_steps=150))
    plain = "sample", "--json", "--particles", 1, "--temperature", 0.3, "--seed", 1
    free = json.loads(cli(*plain, "--allow_copies").out)
    limited = json.loads(cli(*plain, "--max_quote", 25).out)
    assert limited["quoted"] == 0 and ngrams_of(free["text"], 26) & ngrams_of(text, 26)
    assert not ngrams_of(limited["text"], 26) & ngrams_of(text, 26)

    Path("t.txt").rename("moved.txt")
    monkeypatch.setenv("CHARRNN_CACHE_DIR", str(tmp_path / "empty"))
    cli("sample", "--real_words")
    shutil.rmtree("save/texts")
    assert "t.txt' is gone" in refused("sample", "--real_words")
    assert json.loads(cli("sample", "--json").out)["quoted"] is None
    shutil.copy("save/model.safetensors", "alone.safetensors")
    alone = "sample", "--save_dir", "alone.safetensors", "--real_words", "--temperature", 9
    assert "--data" in refused(*alone)
    assert words_of(cli(*alone, "--data", "moved.txt").out) <= words_of(text)


def test_memory_does_not_grow_with_the_number_of_samples():
    model = charrnn.load(saved(random_model(chars="abc", records=[])))

    def peak(count):
        tracemalloc.start()
        assert (
            sum(1 for _ in model.samples(num_samples=count, pattern="a.{3}", particles=1)) == count
        )
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    peak(1)
    assert peak(5000) < 1.1 * peak(2500)


def test_a_rare_rhyme_is_found_among_many_words():
    words = ["".join(chars) for chars in itertools.product("abc", repeat=6)]
    data = write("t.txt", " ".join(word for word in words if "cc" not in word) + " bbabcc")
    request = {"pattern": "(.*cc\n){3}", "real_words": True, "max_quote": 12, "data": data}
    for text in MODEL.generate(n=60, num_samples=5, **request):
        assert re.fullmatch(r"(.*\bbbabcc\n){3}", text)
