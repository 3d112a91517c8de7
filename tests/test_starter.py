"""The pretrained starter: when a run begins with it, and what comes of that."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    ROOT,
    assert_same_weights,
    flags,
    last_weights,
    random_model,
    record,
    saved,
    stop_after,
    story,
    write,
)

import charrnn
from charrnn.corpus.streams import Stream
from charrnn.inference.numpy_network import NumpyNetwork
from charrnn.options import TrainOptions
from charrnn.planning.new_run import request_new_run
from charrnn.planning.plan import Hardware
from charrnn.planning.starter import distance
from charrnn.sources.example import FABLES
from charrnn.store.lookup import STARTER_FILE

ENGLISH = FABLES.read_text("utf-8")


def plan_for(text, hardware=None, **options):
    flags = TrainOptions.of({"data": write("t.txt", text), **options})
    return request_new_run(flags).plan(hardware or Hardware())


def test_it_ships_small_and_knows_english(cli):
    assert STARTER_FILE.stat().st_size < 6_000_000
    assert charrnn.load("starter").score(ENGLISH[:3000]).loss < 1.5
    assert len(cli("sample", "--save_dir", "starter", "-n", 50).out) > 50


def test_a_folder_of_that_name_comes_first(refused):
    assert "--save_dir starter" in refused("sample")
    saved(random_model(), "starter")
    assert charrnn.load("starter").vocabulary == tuple("abc \n")
    plan = plan_for("abc " * 99, init_from="starter")
    assert (plan.template.origin, plan.options.rnn_size) == ("model", 12)
    assert plan.options.with_absolute_paths().init_from == str(Path("starter").absolute())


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
    plan = plan_for(ENGLISH, **options)
    assert (plan.start, plan.template.origin) == (None, "scratch")
    assert "few for a model from scratch" in plan.shortfall


def test_a_changed_network_leaves_it_out():
    source = (ROOT / "model.py").read_text("utf-8")
    changed = write("mine.py", source.replace("self.head(x)", "self.head(2 * x)"))
    assert changed.read_text("utf-8") != source
    assert plan_for(ENGLISH, network=ROOT / "model.py").template.origin == "starter"
    assert plan_for(ENGLISH, network=changed).template.origin == "scratch"


def test_it_is_left_out_where_it_would_do_worse_unless_asked_for():
    rng = np.random.default_rng(0)
    greek, noise = ("".join(rng.choice(list(a), 900_000)) for a in ("αβγδ ", "abxz "))
    for text in greek[:9000], noise:
        plan = plan_for(text)
        assert (plan.start, plan.options.rnn_size) == (None, 128)
        assert plan.options == plan_for(
            text, seed=plan.options.seed, from_scratch=True
        ).options.replace(from_scratch=False)
        assert plan_for(text, init_from="starter").template.origin == "starter"
    assert plan_for(ENGLISH * 99, Hardware(flops=1e13), minutes=1).start
    assert not plan_for(ENGLISH * 99, Hardware(flops=1e16), minutes=1).start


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
    assert plan_for(text, records=records).template.origin == start


def test_a_strange_text_is_far_and_gets_a_higher_rate():
    code = "".join(path.read_text("utf-8") for path in sorted(ROOT.glob("charrnn/kernel/*.py")))
    near, far = (plan_for(text[:20_000]).options for text in (ENGLISH, code))
    assert near.learning_rate < 0.002 < far.learning_rate


def test_of_two_texts_with_one_loss_the_easier_has_more_to_teach():
    start = plan_for(ENGLISH).start
    varied, repeated = (
        distance(start, Stream(start.tokenizer.encode(text)))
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
    start, own = plan_for(text).start, charrnn.load("starter")._saved
    assert set(start.tokenizer.tokens) == set(text)
    for new, old in ("e", "e"), ("á", "a"):
        rows = (m.weights["embedding"][m.tokenizer.ids[c]] for m, c in ((start, new), (own, old)))
        np.testing.assert_array_equal(*rows)
    network = NumpyNetwork(start.architecture, start.weights)
    odds = np.exp(network.read(start.tokenizer.encode(text[:1000])[None], network.zero_state(1))[0])
    chances = (odds / odds.sum(-1, keepdims=True)).mean(0)
    for char in "øá":
        assert chances[start.tokenizer.ids[char]] == pytest.approx(
            text.count(char) / len(text), 0.3
        )


def test_a_run_says_its_start_resumes_exactly_and_hands_it_on(cli, monkeypatch):
    write("t.txt", story(2000))
    words = "train", *flags(data="t.txt", records="line", seed=1, max_steps=4, batch_size=4)
    said = cli(*words, "--save_dir", "whole").err
    assert "the pretrained starter; --from_scratch leaves it out" in said
    assert "Add text" in said
    stop_after(monkeypatch, 2)
    cli(*words, status=130)
    cli(*words, "--resume")
    assert_same_weights(last_weights(), last_weights("whole"))
    assert record()["start"] == json.loads(cli("runs", "--json").out)[0]["start"] == "starter"
    assert '"start": "starter"' in Path("save/report.html").read_text("utf-8")
    assert set(charrnn.load().vocabulary) == set(story(2000)) - {"\n"} | {"<end>"}

    further = plan_for(ENGLISH, init_from="save", records="none")
    assert further.template.origin == "starter+model"
    chosen = further.options
    read = chosen.max_steps * chosen.batch_size * chosen.seq_length
    assert read < 6 * len(ENGLISH)  # a few passes, not ten
