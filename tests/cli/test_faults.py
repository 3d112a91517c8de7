"""Odd places to write to, damaged records, absurd numbers, and a caller's own state."""

import errno
import json
import os
import random
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TINY, classic_model, flags, record, saved, stop_after, text_of, write

import charrnn
from charrnn.cli import evaluate
from charrnn.cli.main import main
from charrnn.options import SampleOptions, TrainOptions
from charrnn.options.base import declared

posix_only = pytest.mark.skipif(os.name == "nt", reason="Windows has no such files or limits")


def test_an_empty_list_of_files_is_not_the_example():
    for function in (charrnn.train, charrnn.prepare, charrnn.datasets):
        with pytest.raises(charrnn.CharRNNError, match="empty list"):
            function(data=[])


def test_resuming_a_bare_model_points_to_init_from(refused):
    saved(classic_model())
    assert "--init_from save" in refused("train", "--resume")


@posix_only
@pytest.mark.parametrize("command", [["sample"], ["export", "--format", "html"]], ids=str)
def test_output_is_written_through_a_link_a_pipe_or_a_device(cli, command):
    saved(classic_model())
    Path("link").symlink_to(write("target", "old"))
    cli(*command, "--output", "link")
    assert Path("link").is_symlink()
    size = Path("target").stat().st_size
    assert size > 500

    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_bytes()))
    reader.start()
    cli(*command, "--output", "pipe")
    reader.join()
    assert (Path("pipe").is_fifo(), len(received[0])) == (True, size)


@pytest.fixture
def stopped(cli, text_file, monkeypatch):
    stop_after(monkeypatch, 12)
    cli("train", "--data", text_file, *flags(**TINY, max_steps=20, val_every=10), status=130)
    return record()


def test_a_damaged_record_gets_a_message_and_the_model_still_exports(cli, refused, stopped):
    for damage in ({"seconds": None}, {"step": "20"}, {"plan": {}}, {"chosen": 3}, {"state": "x"}):
        write("save/run.json", json.dumps(stopped | damage))
        assert "run.json is damaged" in cli("runs", status=2).err
        assert "run.json is damaged" in cli("export", "--output", "m.html").err
        assert "--data" in refused("train", "--resume")
    write("save/run.json", json.dumps(stopped | {"plan": stopped["plan"] | {"rnn_size": 32}}))
    assert "rnn_size 32" in refused("train", "--resume")


def test_a_damaged_row_of_a_log_is_left_out(cli, stopped):
    write("save/metrics.jsonl", '{"step": 10, "train_loss": null}\n[]\n')
    assert "Skipped 2 row" in cli("export", "--output", "m.html").err
    assert "metrics.jsonl" in cli("train", "--resume").err


@posix_only
@pytest.mark.parametrize("room", [100, 3000, 30_000])
def test_hdf5_on_a_full_disk_is_a_message_and_no_file(cli, spawn, room):
    import resource

    cli("prepare", "--data", write("t.txt", "abcdefg" * 10_000))

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    process = spawn("prepare", "--data", "t.txt", "--hdf5", "o.h5", preexec_fn=limit_files)
    assert process.communicate()[1].startswith(b"Error: Can't write o.h5")
    assert (process.returncode, os.listdir()) == (2, ["t.txt"])  # noqa: PTH208


@pytest.mark.parametrize(("owner", "name"), [(np, "save"), (os, "fsync")])
def test_a_full_disk_under_the_cache_says_where_and_how_to_move_it(
    refused, text_file, monkeypatch, owner, name
):
    def disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(owner, name, disk_full)
    message = refused("prepare", "--data", text_file)
    for part in (os.environ["CHARRNN_CACHE_DIR"], "No space left", "set CHARRNN_CACHE_DIR"):
        assert part in message


def test_a_closed_standard_output_is_a_message(capsys, monkeypatch):
    saved(classic_model())
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        assert main(["sample"]) == 2
    assert "closed" in capsys.readouterr().err


def whole_numbers(options):
    return [each.flag for each in declared(options) if each.kind is int]


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        *(("sample", flag) for flag in whole_numbers(SampleOptions)),
        *(("train", flag) for flag in whole_numbers(TrainOptions)),
        *(("evaluate", flag) for flag in whole_numbers(evaluate.EvaluateOptions)),
    ],
)
@pytest.mark.parametrize("number", ["9" * 20, "9" * 400, "-1"], ids=len)
def test_an_absurd_number_is_refused_by_its_flag_s_name(refused, command, flag, number):
    assert refused(command, flag, number).startswith(f"{flag} must be")


def test_a_beam_too_wide_for_the_vocabulary_is_refused(refused):
    saved(classic_model(chars="".join(map(chr, range(0x4E00, 0x4E00 + 10_000)))))
    assert "at most 2,000" in refused("sample", "--beam_width", 10_000)


def test_many_samples_take_no_more_memory_than_some():
    model = charrnn.LanguageModel(classic_model(chars="".join(map(chr, range(0x4E00, 0x5E00)))))

    def peak(count):
        tracemalloc.start()
        assert sum(1 for _ in model.samples(n=2, num_samples=count)) == count
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(3000)  # the first large job compiles the network
    assert peak(6000) < 1.2 * peak(3000)


def test_a_run_s_own_files_are_never_its_corpus(cli, refused, text_file):
    text = write("d/input.txt", text_file.read_text()).read_text()
    folders = "--data_dir", "d", "--save_dir", "d", "--log_dir", "d/logs"
    for _ in range(2):
        cli("train", *folders, *flags(**TINY, max_steps=10))
    for name in ("d", "d/*", "d/**/*"):
        assert text_of(name, records="none") == text
    assert "a run or its cache wrote that" in refused("prepare", "--data", "d/*.jsonl")


def test_training_leaves_the_caller_s_generators_alone(text_file):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist()

    before = states()
    charrnn.train(data=text_file, max_steps=1, **TINY)
    assert states() == before


def test_training_leaves_the_caller_s_environment_alone(text_file):
    program = """if True:
        import os, charrnn
        before = dict(os.environ)
        charrnn.train(data="story.txt", max_steps=1, rnn_size=8, verbose=False)
        assert {name: os.environ.get(name) for name in before} == before
        assert "TF_ENABLE_ONEDNN_OPTS" not in os.environ
    """
    env = os.environ | {"KERAS_BACKEND": "jax", "PYTHONPATH": str(ROOT)}
    result = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
