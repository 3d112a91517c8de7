"""A run that is stopped in any way goes on to the same weights."""

import errno
import itertools
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import (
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
    resolve,
    stop_after,
    wait_for_step,
    write,
)

import charrnn
from charrnn.data.examples import FABLES
from charrnn.store import checkpoints
from charrnn.store.checkpoints import TrainState
from charrnn.store.run_folder import RunFolder
from charrnn.training import run
from charrnn.training.evaluation import Evaluator
from charrnn.training.logs import RunWriter
from charrnn.training.run import TrainingRun as Run
from charrnn.training.signals import StopRequest

RUN = TINY | {"max_steps": 90, "dropout": 0.2, "weight_dropout": 0.2, "val_every": 30, "threads": 2}


def assert_same_run(actual, expected):
    assert_same_weights(last_weights(actual), last_weights(expected))
    assert_same_weights(*(charrnn.load(each)._saved.weights for each in (actual, expected)))
    assert metrics(actual) == metrics(expected)
    assert (
        Path(actual, "samples.jsonl").read_bytes() == Path(expected, "samples.jsonl").read_bytes()
    )


@pytest.mark.parametrize(
    "mode",
    [
        {"sampling": "random", "shuffle_buffer": 20, "model": "gru", "optimizer": "adamw"},
        {"records": "line"},
        {"kernel": "keras", "num_layers": 1, "preset": "classic"},
    ],
    ids=["random", "records", "classic"],
)
def test_a_resumed_run_is_the_unbroken_run(cli, text_file, monkeypatch, mode):
    command = "train", "--resume", "--data", text_file, *flags(**RUN, **mode)
    cli(*command, "--save_dir", "whole")
    stop_after(monkeypatch, 37)
    assert "train --resume" in cli(*command, status=130).err
    assert (record()["state"], record()["step"]) == ("stopped", 37)
    cli(*command)
    assert_same_run("save", "whole")

    finished = contents("save")
    assert "has finished" in cli(*command).err
    assert contents("save") == finished


def test_the_time_to_go_is_not_judged_by_the_first_step_alone(cli, text_file, monkeypatch):
    command = "train", "--resume", "--data", text_file, *flags(**TINY, max_steps=30)
    stop_after(monkeypatch, 9)
    cli(*command, status=130)
    monkeypatch.setattr(Run, "_eta", lambda run: (30 - run.step, 30))
    assert "about 10 s to go" in cli(*command).err  # as of step 20, and not of step 10


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals")
def test_real_processes_survive_each_signal(cli, spawn, refused, text_file):
    options = (
        "--data",
        text_file,
        *flags(**RUN | {"max_steps": 600, "val_every": 150}, save_every=25),
    )
    cli("train", *options, "--save_dir", "whole")
    for number, step in [(signal.SIGINT, 40), (signal.SIGTERM, 160), (signal.SIGKILL, 310)]:
        process = spawn("train", "--resume", *options)
        wait_for_step(process, step)
        process.send_signal(signal.SIGSTOP)
        assert "Another run is training" in refused("train", *options)
        assert len(cli("sample", "-n", 5).out) in (5, 6)  # A last line break may be added.
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        _, err = process.communicate()
        assert process.returncode == (-9 if number == signal.SIGKILL else 128 + number)
        assert err.splitlines()[1].startswith(b"Data")  # TensorFlow itself has printed nothing.
        assert err.startswith(b"The text has been read. Starting TensorFlow")
        assert (b"--resume" in err) == (number != signal.SIGKILL)
        assert step - 25 < record()["step"] < 600
    assert "stopped" in cli("runs").out
    cli("train", "--resume")
    assert_same_run("save", "whole")


def test_a_second_ctrl_c_leaves_at_once():
    with StopRequest() as stop:
        signal.raise_signal(signal.SIGINT)
        assert stop.signal == signal.SIGINT
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_a_damaged_checkpoint_falls_back_and_contradictions_are_refused(
    cli, refused, text_file, monkeypatch
):
    command = "train", "--data", text_file, *flags(**RUN, save_every=20)
    cli(*command, "--save_dir", "whole")
    stop_after(monkeypatch, 75)
    cli(*command, status=130)
    assert "--rnn_size 32 (the run has 16)" in refused("train", "--resume", "--rnn_size", 32)
    assert "not the text" in refused("train", "--resume", "--data", write("b.txt", "other" * 99))

    newest = Path("save/checkpoints/step-00000075.safetensors")
    write(newest, newest.read_bytes()[:-100] + bytes(100))
    with Path("save/metrics.jsonl").open("a") as log:
        log.write('{"step": 8')
    assert "is damaged" in cli("train", "--resume", "--data", text_file.rename("moved.txt")).err
    assert_same_run("save", "whole")


def test_the_clock_ends_a_run_paces_its_saves_and_is_resumed(cli, text_file, monkeypatch):
    # Every step takes a second, and starting takes none.
    clock, start_clock, end_step = SimpleNamespace(now=0.0), Run._start_clock, Run.end_step

    def end_step_a_second_later(*args):
        clock.now += 1
        end_step(*args)

    monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Run, "_start_clock", lambda run, start_up: start_clock(run, 0))
    monkeypatch.setattr(Run, "end_step", end_step_a_second_later)
    stop_after(monkeypatch, 35)
    cli("train", "--data", text_file, *flags(**TINY, minutes=1, save_minutes=0.25), status=130)
    assert list(checkpoints.by_step(Path("save/checkpoints"))) == [15, 30, 35]
    cli("train", "--resume")
    rates = [row["learning_rate"] for row in metrics()]
    assert (record()["step"], record()["seconds"]) == (60, 60)
    assert rates[-1] == pytest.approx(max(rates) / 42)


@pytest.mark.parametrize(("owner", "name"), [(os, "fsync"), (Path, "replace"), (Path, "open")])
def test_a_write_that_fails_at_any_stage_leaves_the_save_before(
    monkeypatch, text_file, owner, name
):
    """A save writes the model, the checkpoint and the record; each fails in turn."""
    real = getattr(owner, name)

    def save(saver, step):
        model = random_model(step=step, settings=settings)
        tensors = {f"optimizer.{name}.momentum": w for name, w in model.weights.items()}
        tensors["state"] = np.zeros(model.architecture.state_shape(settings["batch_size"]))
        tensors |= dict.fromkeys(["optimizer.iterations", "loss_scale"], np.ones(()))
        saver.checkpoint(model, tensors, TrainState(step))

    for failing in range(3):
        folder, calls = RunFolder(f"save{failing}"), itertools.count()
        folder.path.mkdir()
        inputs = resolve(data=text_file, save_dir=folder.path)
        saver, settings = RunWriter(inputs, writes=True), inputs.config.without_paths()
        save(saver, 1)

        def disk_full(*args, failing=failing, calls=calls, **kwargs):
            if args[1:] != ("rb",) and next(calls) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*args, **kwargs)

        with monkeypatch.context() as patch:
            patch.setattr(owner, name, disk_full)
            with pytest.raises(charrnn.CharRNNError, match="No space left"):
                save(saver, 2)
        assert checkpoints.load_newest(folder.checkpoints)[0].step == (2 if failing == 2 else 1)
        assert charrnn.load(folder.path)._saved.step == (1 if failing == 0 else 2)
        assert folder.read_record().step == 1
        assert not list(folder.path.rglob("*.partial"))


def test_a_move_aside_that_was_cut_short_is_completed():
    write("save/previous/.moving/run.json", "{}")
    write("save/model.safetensors", "weights")
    write("save/notes.txt", "mine")
    with RunFolder("save").locked():
        (moved,) = Path("save/previous").iterdir()
    assert contents(moved) == {"run.json": b"{}", "model.safetensors": b"weights"}
    assert Path("save/notes.txt").exists()


def test_a_run_inside_its_corpus_resumes_after_a_move_and_without_its_record(
    cli, refused, text_file, monkeypatch
):
    stop_after(monkeypatch, 12)
    cli("train", "--data", ".", "--save_dir", "old", *flags(**TINY, max_steps=20), status=130)
    Path("old").rename("save")
    write("save/run.json", "{")
    assert "--data" in refused("train", "--resume")
    said = cli("train", "--resume", "--data", ".").err
    assert "at step 12" in said
    assert "--save_dir" not in said
    assert record()["state"] == "finished"


def test_ctrl_c_before_the_run_begins_says_that_nothing_was_saved(cli, text_file, monkeypatch):
    cli("train", "--data", text_file, *flags(**TINY, max_steps=1))
    before = contents("save")
    before_step(monkeypatch, 1, lambda _: signal.default_int_handler(0, None))  # in the trial
    data = write("t.txt", noisy_words(1200))
    assert "nothing was saved" in cli("train", "--data", data, "--max_steps", 4, status=130).err
    assert contents("save") == before


def test_a_run_that_is_killed_before_its_report_writes_it_on_resume(cli, text_file, monkeypatch):
    def killed(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(run, "write_report", killed)
        cli("train", "--data", text_file, *flags(**TINY, max_steps=2), status=130)
    assert "Finished 2 steps" in cli("train", "--resume").err
    assert "has finished" in cli("train", "--resume").err
    model = Path("save/model.safetensors").read_bytes()
    Path("save/report.html").unlink()
    cli("train", "--resume")
    assert (
        Path("save/report.html").exists() and Path("save/model.safetensors").read_bytes() == model
    )


def test_an_extended_run_blends_with_the_pretrained_weights(cli, monkeypatch):
    blended_with, blend = [], Evaluator.blend
    monkeypatch.setattr(
        Evaluator, "blend", lambda *args: blended_with.append(args[1]) or blend(*args)
    )
    cli("train", "--data", FABLES, "--max_chars", 4000, "--max_steps", 1)
    cli("train", "--resume", "--max_steps", 2)
    assert_same_weights(*blended_with)
