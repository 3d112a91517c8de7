"""Metrics never overstate a model's quality, and conclusions need enough text."""

import math
import random

import pytest
from helpers import ROOT, flags, random_model, record, saved, write

import charrnn
from charrnn.cells import cell


def test_unknown_characters_count_in_the_loss():
    model = charrnn.LanguageModel(random_model())
    plain, odd = model.score("abc cab"), model.score("abc ZZZcab")
    assert (odd.chars, odd.unknown) == (9, 3)
    assert odd.loss == pytest.approx((6 * plain.loss + 3 * math.log(0x110000)) / 9)
    assert charrnn.Score.together([plain, odd]).loss == pytest.approx(
        (6 * plain.loss + 9 * odd.loss) / 15
    )


@pytest.mark.parametrize(
    "words",
    [
        "sample",
        "sample --num_samples 3",
        "sample --pattern [ab]{300}",
        "sample --beam_width 2",
        "sample --prime_file t.txt -n 1",
        "evaluate --data t.txt",
        f"evaluate --next {'a' * 200}",
    ],
)
def test_a_network_that_overflows_is_an_error(refused, words):
    @cell(gates=1)
    def growing(x, r, h):
        return 4 * h + x[0]

    saved(random_model(growing))
    write("t.txt", "abc " * 100)
    assert "overflowed" in refused(*words.split())


def test_a_model_that_has_learnt_nothing_is_not_the_one_kept(cli):
    rng = random.Random(0)  # A random text can only be memorised.
    text = "".join(chr(0x4E00 + rng.randrange(300)) for _ in range(1500))
    run = flags(rnn_size=32, batch_size=10, seq_length=10, seed=1, max_steps=200, val_frac=0.2)
    stderr = cli("train", "--data", write("t.txt", text), *run).err
    assert charrnn.load().score(text[:1000]).loss < 0.8 * math.log(300)
    assert "counting characters" in stderr and "train less" not in stderr


@pytest.mark.parametrize("held_out", [{}, {"val_frac": 0.06}])
def test_no_conclusion_is_drawn_from_a_few_characters(cli, held_out):
    data = write("t.txt", "A cat sat on the mat, and then it ran off: quick, jazz")
    stderr = cli("train", "--data", data, *flags(seed=1, max_steps=30, **held_out)).err
    source = (ROOT / "charrnn/cli/summary.py").read_text("utf-8")
    for conclusion in "overfitted", "did not improve", "counting characters", "still falling":
        assert conclusion in source and conclusion not in stderr
    assert (record()["best_val_loss"] is None) == (not held_out)
