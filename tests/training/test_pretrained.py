"""The pretrained models: when a run begins with one, and what comes of that."""

import dataclasses
import itertools
import json
import shutil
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
from charrnn.backends.tensorflow import Trainer
from charrnn.data.corpus import Stream
from charrnn.data.examples import FABLES
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.model_card import FineTuningRecipe, ModelCard, pretrained_files
from charrnn.store.checkpoints import by_step, load_newest, pretrained_of
from charrnn.store.model_file import read_model, write_model
from charrnn.training.checks import small_data_warning
from charrnn.training.defaults import Hardware
from charrnn.training.evaluation import Evaluator
from charrnn.training.inputs import HeadStart
from charrnn.training.pretrained import domain_gap
from charrnn.training.trial import forecast, trial_splits

ENGLISH = FABLES.read_text("utf-8")


def inputs_for(text, hardware=None, **options):
    return resolve(hardware or Hardware(), data=write("t.txt", text), **options)


def test_it_ships_small_and_knows_english(cli):
    assert sum(path.stat().st_size for path in pretrained_files().values()) < 24_000_000
    assert charrnn.load("starter").score(ENGLISH[:3000]).loss < 1.5
    assert len(cli("sample", "--save_dir", "starter", "-n", 50).out) > 50


def test_a_folder_of_that_name_comes_first(refused):
    assert "starter" in refused("sample")
    assert "starter" in refused("train", "--init_from", "startre", "--data", write("t.txt", "a"))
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
        {"model": "gru"},
        {"rnn_size": 256},
        {"num_layers": 3},
        {"skip_connections": False},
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
    model, _ = charrnn.train(data=write("t.txt", ENGLISH[:6000]), seed=1, verbose=False)
    unseen = "".join(char for char in ENGLISH[-3000:] if char in model.vocabulary)
    assert record()["start"] == "starter"
    assert model.score(unseen).loss < charrnn.load("starter").score(unseen).loss - 0.05


def test_an_overtrained_model_is_blended_with_its_start_also_after_a_resume(cli, monkeypatch):
    options = {"seed": 1, "max_steps": 12, "learning_rate": 0.02, "init_from": "starter"}
    words = "train", *flags(data=write("t.txt", ENGLISH[:4000]), **options)
    val = "--val_data", write("v.txt", ENGLISH[-1000:])
    said = cli(*words, *val, "--save_dir", "whole", "--save_every", 100).err
    assert "a blend of the last weights" in said
    assert "overfitted: the validation loss rose" not in said
    first, last = (read_model(path)[0] for path in by_step(Path("whole/checkpoints")).values())
    best = read_model(Path("whole/model.safetensors"))[0]
    start, end, kept = (model.weights["layer1.kernel"] for model in (first, last, best))
    fraction = np.linalg.norm(kept - end) / np.linalg.norm(start - end)
    assert 0.1 < fraction < 0.95
    np.testing.assert_allclose(kept, end + fraction * (start - end), atol=1e-5)
    assert best.val_loss == record("whole")["best_val_loss"]

    stop_after(monkeypatch, 3)
    cli(*words, *val, status=130)
    cli(*words, *val, "--resume")
    assert_same_weights(read_model(Path("save/model.safetensors"))[0].weights, best.weights)
    assert not pretrained_of(load_newest(Path("save/checkpoints"))[1])  # It would waste space.


def test_a_time_budget_that_allows_a_wider_network_rules_it_out():
    assert inputs_for(ENGLISH * 99, Hardware(flops=1e13), minutes=1).start
    assert not inputs_for(ENGLISH * 99, Hardware(flops=1e16), minutes=1).start


def add_pretrained(name, model, recipe):
    frequencies = (1 / len(model.tokenizer),) * len(model.tokenizer)
    card = ModelCard(name, (f"Old {name}",), frequencies, recipe)
    Path("models").mkdir(exist_ok=True)
    write_model(Path("models", f"{name}.safetensors"), dataclasses.replace(model, card=card))


@pytest.fixture
def tiny_models(monkeypatch):
    """These take the place of the package's. To them, every text has a large domain gap."""
    monkeypatch.setattr("charrnn.model_card.PRETRAINED_FOLDER", Path("models").absolute())
    for name, chars, gain in ("latin", "abc \n", 7), ("greek", "αβγ \n", 9):
        add_pretrained(name, random_model(chars=chars), FineTuningRecipe(gain_over_bzip2=gain))


def test_a_new_file_is_all_that_another_pretrained_model_needs(tiny_models, refused):
    for text, name, gain in ("ab ca\n", "latin", 7), ("αβ γα\n", "greek", 9):
        config = inputs_for(text * 200).config
        assert (config.init_from, config.recipe.gain_over_bzip2) == (name, gain)
    assert "greek (Old greek), latin (Old latin)" in refused("sample", "--save_dir", "grek")
    assert set(charrnn.load("greek").generate(n=20)) <= set("αβγ \n")
    own = inputs_for("ab ab\n" * 200, init_from=shutil.copy("models/greek.safetensors", "mine"))
    assert (own.origin, own.config.recipe.gain_over_bzip2) == ("starter", 9)
    assert set(own.tokenizer.tokens) == set("ab \n")


@pytest.mark.parametrize("losses", [[1.0, 2.0], [2.0, 1.0]])
def test_on_an_unfamiliar_text_the_start_with_the_lower_loss_is_taken(
    tiny_models, monkeypatch, cli, losses
):
    def try_out(_, inputs, marks):
        return HeadStart(marks[-1], [losses[not inputs.start]] * 2, {}, {})

    monkeypatch.setattr("charrnn.training.job.Job._try_out", try_out)
    said = cli("train", "--data", write("t.txt", story(2000)), "--max_steps", 2).err
    assert "is {:.3f} from latin, and {:.3f} from random".format(*losses) in said
    assert record()["start"] == ("starter" if losses[0] < losses[1] else "scratch")


def test_a_run_continues_the_trial_s_winner_exactly(tiny_models, cli, monkeypatch):
    texts = {"data": write("t.txt", story(3000)), "val_data": write("v.txt", story(600, seed=1))}
    words, steps = ("train", *flags(**texts, seed=1, max_steps=30)), []
    real = Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *args: steps.append(args[4]) or real(*args))
    assert "random weights are tried too" in cli(*words).err
    assert steps == [*range(9), *range(30)]
    assert "tried too" not in cli(*words, "--from_scratch", "--save_dir", "plain").err
    assert_same_weights(last_weights(), last_weights("plain"))


def test_a_start_that_trails_but_learns_faster_is_expected_to_win():
    assert forecast(2.49, 2.38) < forecast(2.35, 2.32) < forecast(2.35, 2.36) == 2.35
    assert forecast(3.0, 0.5) > 0 and forecast(1.0, float("nan")) == float("inf")


@pytest.mark.parametrize(
    ("losses", "length", "stop"),
    [
        ([1.2, 1.0, 1.01, 1.02, 1.03], {}, 5),
        ([1.2, 1.0, 1.01], {}, None),  # It has hardly risen.
        ([1.2, 1.0, 1.5], {"max_steps": 100}, None),
        ([9.0, 9.5], {}, None),  # The best model has learnt nothing yet.
    ],
)
def test_only_a_run_of_the_default_length_stops_when_it_has_passed_its_best(
    monkeypatch, losses, length, stop
):
    values, events = itertools.chain(losses, itertools.repeat(losses[-1])), []
    monkeypatch.setattr(Evaluator, "validation_loss", lambda _: next(values))
    charrnn.train(texts=story(3000), rnn_size=8, val_every=10, callbacks=[events.append], **length)
    assert (events[-1].step // 10 if events[-1].reason == "patience" else None) == stop


@pytest.mark.parametrize("records", ["none", "line"])
def test_a_trial_scores_enough_text_and_does_not_train_on_it(records):
    text = "".join(f"name {n}\n" for n in range(1500))
    inputs = inputs_for(text, from_scratch=True, records=records, test_frac=0.1)
    train, val, _ = (inputs.tokenizer.decode(part[:]) for part in trial_splits(inputs.splits))
    assert len(val) > 0.14 * len(inputs.splits.train)
    assert len(train) + len(val) <= len(inputs.splits.train) + 1
    assert val[20:40] not in train


def test_a_familiar_text_needs_no_trial(cli):
    said = cli("train", "--data", write("t.txt", ENGLISH[:3000]), "--max_steps", 1).err
    assert "tried too" not in said
    assert "the pretrained model starter; --from_scratch gives random weights" in said


def test_unknown_letters_start_with_different_weights():
    start = inputs_for("αβγ δα βεγ\n" * 99, init_from="starter").start
    assert len(np.unique(start.weights["embedding"], axis=0)) == len(start.tokenizer)


def test_a_strange_text_is_far_and_gets_a_higher_rate():
    code = "".join(f"    x_{n % 7} = f(y[{n * n % 13}], k={n % 3});\n" for n in range(1000))
    near, far = (inputs_for(text[:20_000]).config for text in (ENGLISH, code))
    assert near.learning_rate == 0.003 < far.learning_rate


def test_of_two_texts_with_one_loss_the_easier_has_more_to_teach():
    start = inputs_for(ENGLISH).start
    varied, repeated = (
        domain_gap(start, Stream(start.tokenizer.encode(text)), FineTuningRecipe())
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
    options = {"seed": 1, "max_steps": 4, "batch_size": 4, "init_from": "starter"}
    words = "train", *flags(data="t.txt", records="line", **options)
    said = cli(*words, "--save_dir", "whole").err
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
