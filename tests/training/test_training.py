import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    CELLS,
    TINY,
    assert_same_weights,
    before_step,
    contents,
    flags,
    last_weights,
    metrics,
    noisy_words,
    random_model,
    record,
    story,
    trainer_for,
    write,
)

import charrnn
from charrnn.data.corpus import Stream
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.inference.score import Scorer
from charrnn.store.run_folder import RunFolder
from charrnn.training.evaluation import mean_loss
from charrnn.training.logs import RecordWriter


def train(text_file, **options):
    return charrnn.train(**{"data": text_file, "verbose": False} | TINY | options)


@pytest.mark.parametrize("cell", CELLS)
def test_each_cell_learns(cell, text_file):
    model, history = train(text_file, model=cell, max_steps=150, val_every=75, learning_rate=0.03)
    # Knowing only the letters' frequencies gives 2.7, and knowing everything 0.17.
    assert model.score(story(500, seed=9)).loss < 0.5
    assert history[-1]["val_loss"] < 0.5


def test_what_a_run_prints_and_leaves(cli, text_file):
    result = cli(
        "train", "--data", text_file, *flags(**TINY, max_steps=25, val_every=20, test_frac=0.1)
    )
    line = r"(\d+)/25 \(epoch 0\), train_loss = \d\.\d{3}, time/batch = \d+\.\d{3}"
    assert re.findall(f"^{line}$", result.out, re.MULTILINE) == ["10", "20", "25"]
    for said in (
        "parameters",
        "seed 1",
        "CPU",
        "fused",
        "to go",
        "bits per character",
        "Test loss",
    ):
        assert said in result.err
    assert [row["step"] for row in metrics() if row["val_loss"]] == [20, 25]
    assert [row["step"] for row in RunFolder("save").samples.read()] == [20, 25]
    assert record()["state"] == "finished"
    assert Path("save/report.html").exists()
    assert str(text_file.parent).encode() not in Path("save/model.safetensors").read_bytes()

    (events,) = Path("logs").glob("*/events*")
    rows = map(
        tf.compat.v1.Event.FromString, tf.data.TFRecordDataset(str(events)).as_numpy_iterator()
    )
    tags = {value.tag for row in rows for value in row.summary.value}
    assert tags >= {
        "train_loss",
        "val_loss",
        "learning_rate",
        "gradient_norm",
        "sample",
        "settings",
    }


def test_a_seed_gives_one_result_however_often_it_validates(text_file):
    options = {"max_steps": 50, "dropout": 0.2, "weight_dropout": 0.2, "threads": 2}
    train(text_file, save_dir="a", val_every=5, **options)
    train(text_file, save_dir="b", val_every=50, **options)
    train(text_file, save_dir="c", val_every=50, seed=2, **options)
    assert (
        metrics("a", "train_loss")[1::2] == metrics("b", "train_loss") != metrics("c", "train_loss")
    )
    assert_same_weights(last_weights("a"), last_weights("b"))


def test_both_kernels_train_alike(text_file):
    options = {"max_steps": 15, "dropout": 0.2, "optimizer": "adamw", "precision": "float32"}
    for kernel in ("fused", "keras"):
        train(text_file, save_dir=kernel, kernel=kernel, **options)
    assert_same_weights(last_weights("fused"), last_weights("keras"), atol=1e-3)


def test_an_old_command_line_runs_in_its_data_folder(cli):
    text = write("d/input.txt", story(2500)).read_bytes()
    old = "--rnn_size 8 --num_layers 1 --num_epochs 3 --save_every 2 --decay_rate 0.5 --grad_clip 1"
    keep = "--output_keep_prob 0.9 --input_keep_prob 0.9"
    result = cli(
        "train", "--preset=classic", "--data_dir=d/", "--save_dir=d", *f"{old} {keep}".split()
    )
    assert "validation is off" in result.err
    assert metrics("d", "step", "epoch", "learning_rate") == [
        {"step": 3, "epoch": 2, "learning_rate": 0.002 / 4}
    ]
    assert Path("d/input.txt").read_bytes() == text
    assert len(cli("sample", "--save_dir", "d", "-n", 9, "--sample", 2).out) == 11


def test_a_hundred_characters_train_with_a_validation_part_below_one_batch():
    _, history = charrnn.train(
        data=write("t.txt", story(100)), save_dir="new/folder", max_steps=5, val_frac=0.05
    )
    assert math.isfinite(history[-1]["val_loss"])


def test_a_large_vocabulary_starts_near_chance_and_falls():
    ranks = np.random.default_rng(0).zipf(1.3, 5000) % 3000
    text = "".join(chr(0x4E00 + rank) for rank in ranks)
    _, history = train(write("t.txt", text), max_steps=25, val_every=1)
    assert history[0]["train_loss"] == pytest.approx(math.log(len(set(text))), abs=0.1)
    assert history[-1]["train_loss"] < history[0]["train_loss"] - 1


def test_records_train_and_come_back_whole():
    words = ["north", "south", "east\nend", "west"]
    model, _ = train(write("t.json", json.dumps(words * 200)), max_steps=250, val_every=250)
    assert set(model.generate(num_samples=60, min_p=0.2, seed=0, allow_copies=True)) == set(words)


def test_a_second_run_moves_the_first_aside_but_only_for_good_input(text_file, refused, cli):
    train(text_file, max_steps=2)
    first = contents("save")
    refused("train", "--data", "missing.txt")
    assert contents("save") == first
    model, _ = train(write("other.txt", "xyz" * 100), max_steps=2, rnn_size=8)
    (previous,) = Path("save/previous").iterdir()
    assert contents(previous) == first
    assert model.vocabulary == charrnn.load().vocabulary == ("x", "y", "z")


def test_a_folder_that_can_t_be_written_is_refused(text_file, refused, monkeypatch):
    def deny(*_):  # permissions don't bind root
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "touch", deny)
    assert "--save_dir" in refused("train", "--data", text_file)


def test_patience_stops_an_overfitting_run_and_keeps_the_best(cli):
    noise = noisy_words(800)
    options = TINY | {
        "rnn_size": 32,
        "max_steps": 2000,
        "val_every": 20,
        "dropout": 0,
        "patience": 3,
    }
    result = cli("train", "--data", write("t.txt", noise), *flags(**options, val_frac=0.25))
    losses = [row["val_loss"] for row in metrics() if row["val_loss"]]
    assert losses.index(min(losses)) == len(losses) - 4
    assert charrnn.load().score(noise[600:]).loss == pytest.approx(min(losses), abs=1e-4)
    assert "overfitted" in result.err
    assert "more text would" in result.err


def spoil_step(monkeypatch, step, spoil):
    def spoil_head(trainer):
        trainer.model.head.kernel.assign(spoil(trainer.model.head.kernel))

    before_step(monkeypatch, step, spoil_head)


@pytest.mark.parametrize("val_frac", [0, 0.1])
def test_a_loss_that_is_not_finite_stops_the_run_and_spoils_nothing(
    refused, text_file, monkeypatch, val_frac
):
    spoil_step(monkeypatch, 11, lambda head: head * np.nan)
    options = flags(**TINY, max_steps=30, save_every=4, val_every=8, val_frac=val_frac)
    assert "--learning_rate" in refused("train", "--data", text_file, *options)
    assert (record()["step"], record()["state"]) == (8, "stopped")
    assert_same_weights(charrnn.load()._saved.weights, last_weights())


def test_a_huge_learning_rate_is_named(refused, text_file):
    options = flags(**TINY, max_steps=30, learning_rate=1e30)
    assert "not finite" in refused("train", "--data", text_file, *options)


def test_one_finite_spike_does_not_stop_training(text_file, monkeypatch):
    spoil_step(monkeypatch, 9, lambda head: head * -100)
    _, history = train(text_file, max_steps=30)
    assert history[0]["train_loss"] > 20
    assert history[-1]["step"] == 30


def test_clipping_sees_the_dense_gradient_of_repeated_characters():
    trainer = trainer_for(random_model(), kernel="keras", batch_size=2, seq_length=9)
    ids, model = np.zeros((2, 9), np.int32), trainer.model
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(ids, model(ids)[0]))
    dense = map(tf.convert_to_tensor, tape.gradient(loss, model.weights))
    expected = math.sqrt(sum(np.square(gradient).sum() for gradient in dense))
    for step in range(3):
        result = trainer.step(ids, ids, np.zeros(2, np.float32), step, 0.0)
    assert float(result.gradient_norm) == pytest.approx(expected, rel=1e-4)
    assert trainer.traced_step.experimental_get_tracing_count() == 1


@pytest.mark.parametrize("kernel", ["fused", "keras"])
def test_the_state_is_carried_from_step_to_step_in_the_rows_that_continue(kernel):
    saved, ids = random_model(), np.random.default_rng(0).integers(5, size=(2, 9), dtype=np.int32)
    trainer = trainer_for(saved, kernel=kernel, batch_size=2, seq_length=4)
    trainer.step(ids[:, :4], ids[:, 1:5], np.zeros(2, np.float32), 0, 0.0)
    result = trainer.step(ids[:, 4:8], ids[:, 5:], np.array([1, 0], np.float32), 1, 0.0)

    def log_prob(row):
        return charrnn.LanguageModel(saved).score(saved.tokenizer.decode(row)).log_prob

    continued, afresh = log_prob(ids[0]) - log_prob(ids[0, :5]), log_prob(ids[1, 4:])
    assert continued != pytest.approx(log_prob(ids[0, 4:]), abs=0.05)
    assert float(result.loss) == pytest.approx(-(continued + afresh) / 8, abs=1e-5)


@pytest.mark.parametrize("kernel", ["fused", "keras"])
def test_validation_in_rows_scores_every_character_once(kernel):
    saved = random_model("gru", size=4)  # which soon forgets, so that rows lose nothing
    trainer = trainer_for(saved, kernel=kernel)
    scorer = Scorer(NumpyNetwork(saved.architecture, saved.weights), saved)
    for length in (2, 101, 1002, 20_123):
        ids = np.random.default_rng(0).integers(5, size=length)
        exact = scorer.stream([saved.tokenizer.decode(ids)]).loss
        assert mean_loss(trainer.scorer, Stream(ids)) == pytest.approx(exact, abs=2e-6)


def test_training_outlives_its_tensorboard_log(cli, text_file, monkeypatch):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(RecordWriter, "flush", disk_full)
    said = cli("train", "--data", text_file, *flags(**TINY, max_steps=20)).err
    assert said.count("No space left") == 1
