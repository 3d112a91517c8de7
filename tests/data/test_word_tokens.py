"""--tokens word."""

import json
import math
import re

import numpy as np
import pytest
from helpers import TINY, corpus_of, flags, record, splits_of, stop_after, story, word_model, write
from hypothesis import given
from hypothesis import strategies as st

import charrnn
from charrnn.data.splits import choose_split
from charrnn.data.words import splits_for, tokenizer_for
from charrnn.options import DataOptions

PIECES = [
    "the",
    "cat",
    "don't",
    "é",
    "नमस्ते",
    "诗",
    " ",
    " ",
    "  ",
    "\n",
    "\t",
    ",",
    "'",
    "<end>",
    "7",
]


def tokenised(text, name="t.txt", **options):
    corpus = corpus_of(write(name, text), tokens="word", **options)
    asked = DataOptions.of({"tokens": "word", **options})
    split = choose_split(corpus, asked)
    tokenizer = tokenizer_for(corpus, split, asked)
    return corpus, tokenizer, splits_for(corpus, split, tokenizer)


def text_in(part, tokenizer):
    return tokenizer.decode([index for ids in part.blocks() for index in ids])


@given(
    pieces=st.lists(st.sampled_from(PIECES), max_size=60),
    max_vocab=st.sampled_from([3, 30, None]),
    records=st.sampled_from([None, "line"]),
)
def test_no_text_is_lost_with_any_vocabulary_size(pieces, max_vocab, records):
    options = {"max_vocab": max_vocab, "records": records, "val_frac": 0.3}
    corpus, tokenizer, splits = tokenised("a" + "".join(pieces), **options)
    for words, chars in zip(splits, splits_of(corpus, val_frac=0.3), strict=True):
        assert text_in(words, tokenizer) == text_in(chars, corpus.tokenizer)
        assert words.chars == chars.chars


def test_the_vocabulary_has_the_frequent_words_of_the_training_split():
    text = "The cat, the cat, don't don't नमस्ते नमस्ते 诗诗 once" + " held" * 5
    _, tokenizer, _ = tokenised(text, val_frac=0.35)
    words = {name for name in tokenizer.names if not name.startswith("<")}
    assert words == {" cat", ",", " don't", " नमस्ते", "诗"}
    assert len(tokenised(" ".join(map(str, range(500))) * 2, max_vocab=99)[1]) <= 99


def test_a_rare_word_is_spelt_with_a_sign_that_is_also_a_token():
    _, tokenizer, splits = tokenised(text := "' ' ' don't", val_frac=0)
    assert text_in(splits.train, tokenizer) == text


def test_labels_keep_their_records():
    rows = "kind,text\n" + "x,a cat\ny,a dog\n" * 5
    corpus, tokenizer, splits = tokenised(rows, "t.csv", label_field="kind")
    assert text_in(splits.train, tokenizer) == text_in(splits_of(corpus).train, corpus.tokenizer)


def test_it_generates_whole_known_words_and_keeps_any_prompt():
    model = charrnn.LanguageModel(word_model())
    for options in {"temperature": 2}, {"beam_width": 3}:
        text = model.generate(n=200, **options)
        assert set(re.findall(r"\w+", text)) <= {"The", "cat", "a"}
    for prime in "The ", "act", "a  ":
        assert all(text.startswith(prime) for text in model.generate(prime, 3, num_samples=20))
    assert model.generate(stop="ca", seed=1).endswith(" cat")
    for text in model.generate(lines=3, num_samples=20):
        assert text.endswith("\n")
        assert sum(bool(line.strip()) for line in text.splitlines()) == 3
    assert "".join(model.stream("The", 9, seed=1)) == model.generate("The", 9, seed=1)
    for options in {"pattern": "a"}, {"real_words": True}, {"sample": 2}:
        with pytest.raises(charrnn.CharRNNError, match="words"):
            model.generate(**options)


def test_a_score_is_for_each_character_and_each_token():
    model, text = charrnn.LanguageModel(word_model()), "The cat, act?\n"
    score, seen = model.score(text), model.inspect(text)
    spelt = [f"<spell {char}>" for char in " act"]
    assert seen.tokens == ["The", " cat", ",", *spelt, "\n"]
    assert (score.chars, score.tokens, score.unknown) == (11, 8, 1)
    total = np.nansum(seen.loss) + math.log(0x110000)
    assert score.bits_per_token == pytest.approx(total / 8 / math.log(2), 1e-5)
    assert score.loss == pytest.approx(total / 11, 1e-5)
    assert model.score([text])[0].loss == pytest.approx(score.loss, 1e-5)


def test_a_run_of_words(cli, refused, text_file, monkeypatch):
    held_out = write("v.txt", story(900, 1))
    words = "train", "--data", text_file, "--val_data", held_out, *flags(**TINY, max_steps=40)
    stop_after(monkeypatch, 5)
    cli(*words, "--tokens", "word", status=130)
    assert "per token" in cli("train", "--resume").err
    metrics = json.loads(cli("evaluate", "--data", held_out, "--json").out)
    assert metrics["loss"] == pytest.approx(record()["best_val_loss"], 0.01)
    assert metrics["bits_per_token"] > 2 * metrics["bits_per_char"]
    assert set(cli("sample").out.replace(".", " ").split()) <= set(re.findall(r"\w+", story(6000)))

    write("new.txt", story(3000).replace("cat", "zebra"))
    cli("train", "--init_from", "save", "--data", "new.txt", "--max_steps", 1, "--save_dir", "new")
    assert {" cat", " zebra"} < set(charrnn.load("new").vocabulary)
    assert "can't continue" in refused("train", "--init_from", "save", "--tokens", "char")
    cli(*words, "--save_dir", "chars", "--max_steps", 1)
    assert all(run.comparable for run in charrnn.runs("save", "chars"))
