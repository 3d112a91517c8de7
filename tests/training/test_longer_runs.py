"""--resume with a greater length."""

import shlex
from pathlib import Path

import pytest
from helpers import (
    TINY,
    assert_same_weights,
    flags,
    last_weights,
    metrics,
    record,
    stop_after,
    write,
)

import charrnn
from charrnn.data.examples import FABLES
from charrnn.store.model_file import read_model


def test_a_finished_run_goes_on_as_its_summary_says(cli, refused, text_file, monkeypatch):
    said = cli("train", "--data", text_file, *flags(**TINY, max_steps=60, dropout=0)).err
    before, advice = record(), said.partition("still falling. To train longer:")[2].splitlines()[0]
    assert shlex.split(advice)[-3:] == ["--resume", "--max_steps", "120"]
    stop_after(monkeypatch, 70)
    cli("train", "--resume", "--max_steps", 120, status=130)
    cli("train", "--resume")

    rates = {row["step"]: row["learning_rate"] for row in metrics()}
    assert list(rates) == list(range(10, 121, 10))
    assert rates[60] < rates[70] < rates[80] > rates[120]
    assert rates[90] == pytest.approx(0.02 * (1 - 89 / 120) / 0.7)  # as if it had been planned
    assert (record()["state"], record()["started"]) == ("finished", before["started"])
    assert record()["best_val_loss"] < before["best_val_loss"]

    assert "has finished" in cli("train", "--resume", "--max_steps", 120).err
    for words in ["--max_steps", 100], ["--num_epochs", 2], ["--minutes", 1e-5]:
        assert "only make a run longer" in refused("train", "--resume", *words)
    per_epoch = charrnn.prepare(data=text_file).splits["train"].chars // 100
    cli("train", "--resume", "--num_epochs", 3)
    assert record()["step"] == 3 * per_epoch
    cli("train", "--resume", "--minutes", (record()["seconds"] + 0.5) / 60)
    assert record()["step"] > 3 * per_epoch


def test_a_loss_that_has_levelled_off_gets_no_such_advice(cli, text_file):
    creeping = TINY | {"max_steps": 60, "val_every": 20, "dropout": 0, "learning_rate": 1e-6}
    said = cli("train", "--data", text_file, *flags(**creeping)).err
    assert "at step 60." in said  # the last model is the best
    assert "still falling" not in said


def test_a_run_stopped_before_its_rate_fell_becomes_the_longer_run(cli, text_file, monkeypatch):
    words = "train", "--data", text_file, *flags(**TINY, dropout=0, weight_dropout=0)
    stop_after(monkeypatch, 40)
    cli(*words, "--max_steps", 300, status=130)
    stop_after(monkeypatch, 50)
    cli(*words, "--max_steps", 9000, "--resume", status=130)
    stop_after(monkeypatch, 50)
    cli(*words, "--max_steps", 9000, "--save_dir", "planned", status=130)
    assert_same_weights(last_weights(), last_weights("planned"))


def test_dropout_is_chosen_again_for_the_new_length(cli, text_file, monkeypatch):
    cli("train", "--data", text_file, *flags(**TINY, max_steps=2))
    assert record()["plan"]["dropout"] == 0
    stop_after(monkeypatch, 3)
    cli("train", "--resume", "--num_epochs", 50, status=130)
    assert record()["plan"]["dropout"] > 0.1


def test_a_longer_run_from_the_pretrained_model_gets_a_long_run_s_defaults(cli, monkeypatch):
    words = "train", "--data", write("t.txt", FABLES.read_text("utf-8")[:18000]), "--seed", 1
    cli(*words, "--max_steps", 1)
    short = record()["plan"]
    for more in ["--resume"], ["--save_dir", "planned"]:
        stop_after(monkeypatch, 2)
        cli(*words, "--num_epochs", 30, *more, status=130)
    longer, planned = record()["plan"], record("planned")["plan"]
    assert longer["dropout"] == planned["dropout"] > short["dropout"]
    assert longer["learning_rate"] == planned["learning_rate"] < short["learning_rate"]


def test_a_finished_run_keeps_one_checkpoint_without_an_optimizer_and_can_be_extended(text_file):
    charrnn.train(data=text_file, rnn_size=8, max_steps=20, save_minutes=1e-9, verbose=False)
    (last,) = Path("save/checkpoints").iterdir()
    assert set(read_model(last)[1].tensors) == {"state", "loss_scale", "generator.0", "generator.1"}
    _, history = charrnn.train(resume=True, max_steps=60, verbose=False)
    losses = [row["train_loss"] for row in history]
    assert history[-1]["step"] == 60 and losses[-1] < losses[1]


def test_a_run_with_a_constant_rate_is_extended_exactly(text_file):
    flags = {"data": text_file, "rnn_size": 8, "seed": 1, "schedule": "constant", "dropout": 0.0}
    flags |= {"learning_rate": 0.01, "muon_interval": 16, "verbose": False}
    charrnn.train(max_steps=40, save_dir="whole", **flags)
    charrnn.train(max_steps=21, **flags)
    charrnn.train(resume=True, max_steps=40, verbose=False)
    assert_same_weights(last_weights("save"), last_weights("whole"))


def test_save_every_keeps_several_checkpoints_also_if_it_is_given_later(text_file):
    charrnn.train(data=text_file, rnn_size=8, max_steps=10, verbose=False)
    charrnn.train(resume=True, max_steps=30, save_every=10, verbose=False)
    assert len(list(Path("save/checkpoints").iterdir())) == 3
