"""The pretrained model: when a run begins with it, and what comes of that."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    assert_same_weights,
    edited,
    flags,
    last_weights,
    random_model,
    record,
    resolve,
    saved,
    stop_after,
    story,
    write,
)

import charrnn
from charrnn.data.corpus import Stream
from charrnn.data.files import FABLES
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.store.lookup import PRETRAINED_FILE
from charrnn.training.config import small_data_warning
from charrnn.training.defaults import Hardware
from charrnn.training.pretrained import domain_gap

ENGLISH = FABLES.read_text("utf-8")


def inputs_for(text, hardware=None, **options):
    return resolve(hardware or Hardware(), data=write("t.txt", text), **options)


def test_it_ships_small_and_knows_english(cli):
    assert PRETRAINED_FILE.stat().st_size < 6_000_000
    assert charrnn.load("starter").score(ENGLISH[:3000]).loss < 1.5
    assert len(cli("sample", "--save_dir", "starter", "-n", 50).out) > 50


def test_a_folder_of_that_name_comes_first(refused):
    assert "--save_dir starter" in refused("sample")
    saved(random_model(), "starter")
    assert charrnn.load("starter").vocabulary == tuple("abc \n")
    inputs = inputs_for("abc " * 99, init_from="starter")
    assert (inputs.origin, inputs.config.rnn_size) == ("model", 12)
    assert inputs.config.with_absolute_paths().init_from == str(Path("starter").absolute())


@pytest.mark.parametrize(
    "options",
    [
        {"from_scratch": True},
        {"preset": "classic"},
        {"model": "lstm"},
        {"rnn_size": 384},
        {"num_layers": 2},
        {"skip_connections": True},
        {"encoding": "bytes"},
    ],
    ids=str,
)
def test_flags_that_leave_it_out(options):
    inputs = inputs_for(ENGLISH, **options)
    assert (inputs.start, inputs.origin) == (None, "scratch")
    assert "few for a model from scratch" in small_data_warning(inputs)


@pytest.mark.parametrize(
    ("changes", "origin"),
    [
        ({"self.head(x)": "self.head(2 * x)"}, "starter"),
        ({"forget_gate * c": "c * forget_gate"}, "starter"),
        ({"output_gate * tanh(c)": "output_gate * c"}, "scratch"),
        ({"in range(sizes.num_layers)": "in range(6)"}, "scratch"),
    ],
    ids=["same shapes", "same equations", "other equations", "mostly new weights"],
)
def test_an_edited_network_starts_from_it_if_its_weights_fit(changes, origin):
    assert inputs_for(ENGLISH, network=edited(changes)).origin == origin


def test_by_default_fine_tuning_lowers_the_loss_on_unseen_text():
    model, _ = charrnn.train(data=write("t.txt", story(3000)), seed=1, verbose=False)
    unseen = story(500, seed=9)
    assert record()["start"] == "starter"
    assert model.score(unseen).loss < 0.5 < 1 < charrnn.load("starter").score(unseen).loss


def test_it_is_left_out_where_it_would_do_worse_unless_asked_for():
    rng = np.random.default_rng(0)
    greek, noise = ("".join(rng.choice(list(a), 900_000)) for a in ("αβγδ ", "abxz "))
    for text in greek[:9000], noise:
        inputs = inputs_for(text)
        assert (inputs.start, inputs.config.rnn_size) == (None, 128)
        assert inputs.config == inputs_for(
            text, seed=inputs.config.seed, from_scratch=True
        ).config.replace(from_scratch=False)
        assert inputs_for(text, init_from="starter").origin == "starter"
    assert inputs_for(ENGLISH * 99, Hardware(flops=1e13), minutes=1).start
    assert not inputs_for(ENGLISH * 99, Hardware(flops=1e16), minutes=1).start


@pytest.mark.parametrize(
    ("between", "count", "records", "start"),
    [
        (" ", 9000, "none", "starter"),
        ("\n", 3000, "line", "starter"),
        ("\n", 9000, "line", "scratch"),
        ("\n", 9000, "none", "scratch"),
    ],
)
def test_a_list_of_strange_words_outgrows_it_sooner_than_prose(between, count, records, start):
    letters = np.random.default_rng(0).choice(list("akziu"), (count, 6))
    text = between.join(map("".join, letters))
    assert inputs_for(text, records=records).origin == start


def test_a_strange_text_is_far_and_gets_a_higher_rate():
    code = "".join(f"    x_{n % 7} = f(y[{n * n % 13}], k={n % 3});\n" for n in range(1000))
    near, far = (inputs_for(text[:20_000]).config for text in (ENGLISH, code))
    assert near.learning_rate < 0.002 < far.learning_rate


def test_of_two_texts_with_one_loss_the_easier_has_more_to_teach():
    start = inputs_for(ENGLISH).start
    varied, repeated = (
        domain_gap(start, Stream(start.tokenizer.encode(text)))
        for text in (ENGLISH, ENGLISH[:4001] * 7)
    )
    assert varied < 0.5 < 1 < repeated


def test_flags_that_contradict_it_are_refused(refused):
    words = "train", "--data", write("t.txt", ENGLISH), "--init_from", "starter"
    assert "has 384" in refused(*words, "--rnn_size", 64)
    assert "not both" in refused(*words, "--from_scratch")
    assert "bytes" in refused(*words, "--encoding", "bytes")


def test_it_has_the_text_s_characters_alone_and_new_ones_are_as_likely_as_they_are_common():
    text = ENGLISH.lower().replace("o", "ø").replace("a", "á")
    start, own = inputs_for(text).start, charrnn.load("starter")._saved
    assert set(start.tokenizer.tokens) == set(text)
    for new, old in ("e", "e"), ("á", "a"):
        rows = (m.weights["embedding"][m.tokenizer.ids[c]] for m, c in ((start, new), (own, old)))
        np.testing.assert_array_equal(*rows)
    network = NumpyNetwork(start.architecture, start.weights)
    odds = np.exp(
        network.forward(start.tokenizer.encode(text[:1000])[None], network.zero_state(1))[0]
    )
    chances = (odds / odds.sum(-1, keepdims=True)).mean(0)
    for char in "øá":
        assert chances[start.tokenizer.ids[char]] == pytest.approx(
            text.count(char) / len(text), 0.3
        )


def test_a_run_says_its_start_resumes_exactly_and_hands_it_on(cli, monkeypatch):
    write("t.txt", story(2000))
    words = "train", *flags(data="t.txt", records="line", seed=1, max_steps=4, batch_size=4)
    said = cli(*words, "--save_dir", "whole").err
    assert "the pretrained model; for random weights, add --from_scratch" in said
    assert "Add text" in said
    stop_after(monkeypatch, 2)
    cli(*words, status=130)
    cli(*words, "--resume")
    assert_same_weights(last_weights(), last_weights("whole"))
    assert record()["start"] == json.loads(cli("runs", "--json").out)[0]["start"] == "starter"
    assert '"start": "starter"' in Path("save/report.html").read_text("utf-8")
    assert set(charrnn.load().vocabulary) == set(story(2000)) - {"\n"} | {"<end>"}

    further = inputs_for(ENGLISH, init_from="save", records="none")
    assert further.origin == "starter+model"
    chosen = further.config
    read = chosen.max_steps * chosen.batch_size * chosen.seq_length
    assert read < 6 * len(ENGLISH)  # a few passes, not ten
