"""The particle search, against exact distributions that are computed by enumeration."""

import itertools
import math
import re
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from helpers import TINY, random_model, story, write

import charrnn
from charrnn import CharRNNError, LanguageModel
from charrnn.data.cleaning import Cleaning

TEXTS = ["a" + "".join(chars) for chars in itertools.product("abc", repeat=4)]


@pytest.fixture(autouse=True)
def without_voice(monkeypatch):
    monkeypatch.setattr("charrnn.inference.guide.Guide.potentials", lambda *_: [])


def sampled_distance(log_weight, particles, **request):
    """Return the total variation distance between 600 samples and the exact distribution."""
    model = LanguageModel(random_model(chars="abc "))
    log_probs = {text: log_prob_after_separator(model, text) for text in TEXTS}
    target = np.exp([log_weight(text, log_probs[text]) for text in TEXTS])
    request = {"pattern": "a[abc]{4}"} | request
    counts = Counter(model.generate("a", num_samples=600, particles=particles, seed=1, **request))
    return abs([counts[text] / 600 for text in TEXTS] - target / target.sum()).sum() / 2


def log_prob_after_separator(model, text):
    """A passage starts after a separator, which for this model is a space."""
    return model.score(" " + text).log_prob


def test_the_particles_approach_the_sharpened_distribution():
    """A low temperature on single characters gives a different one."""
    plain, searched = (
        sampled_distance(lambda text, log_prob: 5 * log_prob, count, temperature=0.2)
        for count in (1, 32)
    )
    assert searched < 0.07 and plain > 0.14


def test_the_particles_approach_the_distribution_given_the_ending():
    def log_weight(text, log_prob):
        return log_prob if text.endswith("cc") else -math.inf

    request = {"pattern": "a[abc]{2}cc", "temperature": 1}
    assert (
        sampled_distance(log_weight, 32, **request)
        < 0.06
        < sampled_distance(log_weight, 1, **request)
    )


def test_the_particles_approach_the_distribution_that_a_check_has_weighted():
    def check(text, is_finished):
        return "bb" not in text and 1.5 * text.count("c")

    def log_weight(text, log_prob):
        return -math.inf if "bb" in text else log_prob + 1.5 * text.count("c")

    assert sampled_distance(log_weight, 81, temperature=1, check=check) < 0.13
    assert sampled_distance(log_weight, 81, temperature=1) > 0.3


def test_a_check_has_the_last_word_on_a_finished_text():
    model, seen = LanguageModel(random_model()), []

    def has_even_count(text, is_finished):
        seen.append(text)
        return not is_finished or text.count("a") % 2 == 0

    for particles in 1, 8:
        texts = model.generate("b", 9, num_samples=10, check=has_even_count, particles=particles)
        assert [text.count("a") % 2 for text in texts] == [0] * 10
    assert all(text.startswith("b") for text in seen)


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (lambda text, is_finished: False, "check rejected"),
        (lambda text, is_finished: not is_finished, "check"),
        (lambda text, is_finished: None, "True, False or a finite score"),
        (lambda text, is_finished: math.nan, "True, False or a finite score"),
        ("text", "function"),
    ],
)
def test_a_check_that_fails_gets_a_message(check, message):
    with pytest.raises(CharRNNError, match=message):
        LanguageModel(random_model()).generate(n=10, check=check)


def test_a_seed_repeats_the_text_and_it_streams():
    model = LanguageModel(random_model())
    pieces = list(model.stream("ab", 1500, seed=3))
    assert (
        "".join(pieces) == model.generate("ab", 1500, seed=3) != model.generate("ab", 1500, seed=4)
    )
    assert (len("".join(pieces)), max(map(len, pieces)) < 500) == (1502, True)


def test_memory_does_not_grow_with_the_length_of_a_stream():
    model = LanguageModel(random_model())

    def peak(length):
        tracemalloc.start()
        assert sum(map(len, model.stream(n=length, particles=4, seed=1))) == length
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    peak(10)
    assert peak(4000) < 1.5 * peak(2000)


@pytest.mark.parametrize(
    ("model", "request_"),
    [
        (random_model(cleaning=Cleaning(verbatim=True)), {}),
        (random_model(settings={"preset": "classic"}), {}),
        (random_model(), {"sample": 1}),
    ],
    ids=["char-rnn-tensorflow", "classic", "sample flag"],
)
def test_what_stays_plain(model, request_):
    model, plain = LanguageModel(model), {"particles": 1, "temperature": 1}
    for seed in range(3):
        default = model.generate("a", 50, seed=seed, **request_)
        assert default == model.generate("a", 50, seed=seed, **plain)


def test_a_default_sample_starts_and_ends_like_the_text():
    data = write("t.txt", story(20_000))
    model, _ = charrnn.train(data=data, verbose=False, **TINY | {"rnn_size": 48}, max_steps=300)
    for text in model.generate(num_samples=5, seed=1, allow_copies=True):
        assert re.fullmatch(r"The \w.{380,800}\w\.", text, re.DOTALL)
