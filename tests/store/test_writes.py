"""No write replaces an input, or a file that charrnn didn't write and the user didn't name."""

import os
import pickle
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TINY, classic_model, contents, flags, saved, story, text_of, write

import charrnn
from utils import TextLoader

SHORT = flags(**TINY, max_steps=2)


def test_an_output_never_replaces_an_input_or_a_file_of_the_run(cli, refused):
    write("texts/a.txt", story(2000)), write("v.txt", story(300, 1)), write("own.txt", "The")
    cli("train", "--data", "texts", "--val_data", "v.txt", *SHORT)
    Path("link.txt").symlink_to("texts/a.txt")
    os.link("v.txt", "hard.txt")
    before = contents(".")
    run_files = "run.json", "metrics.jsonl", "report.html", "model.safetensors"
    for name in "texts/a.txt", "v.txt", "link.txt", "hard.txt", *(f"save/{n}" for n in run_files):
        assert name in refused("sample", "--output", name)
        assert name in refused("export", "--format", "html", "--output", name)
    for flag in "--prime_file", "--word_list", "--data":
        assert "is an input" in refused("sample", flag, "own.txt", "--output", "own.txt")
    assert "part of a run" in refused("prepare", "--data", "v.txt", "--output", "save/run.json")
    with pytest.raises(charrnn.CharRNNError, match="is an input"):
        charrnn.load("save/model.safetensors").export("v.txt", "onnx")
    assert contents(".") == before


def test_a_named_output_is_replaced_and_keeps_its_permissions(cli):
    saved(classic_model())
    write("out.txt", "old").chmod(0o600)
    cli("sample", "--output", "out.txt", "-n", 9)
    assert len(Path("out.txt").read_bytes()) == 11
    assert os.name == "nt" or stat.S_IMODE(Path("out.txt").stat().st_mode) == 0o600


@pytest.mark.parametrize("kind", ["html", "onnx"])
def test_an_export_s_default_name_replaces_only_an_export(cli, refused, kind):
    saved(classic_model())
    for _ in range(2):
        cli("export", "--format", kind)
    write(f"model.{kind}", "mine")
    assert "didn't write it" in refused("export", "--format", kind)
    assert Path(f"model.{kind}").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("sweep", "report.html"),
        ("sweep", "sweep.json"),
        ("train", "report.html"),
        ("train", "run.json"),
        ("train", "samples.jsonl"),
        ("train", "model.safetensors"),
        ("train", "checkpoints/mine.pt"),
    ],
)
def test_a_save_folder_with_the_user_s_own_files_is_refused(refused, text_file, command, name):
    write(f"paper/{name}", '{"text": "mine"}')
    message = refused(command, "--data", text_file, *SHORT, "--save_dir", "paper")
    assert "didn't write it" in message
    assert contents("paper") == {str(Path(name)): b'{"text": "mine"}'}


def test_a_folder_of_each_release_is_ours(cli, text_file):
    for release in "format_1", "format_2":
        shutil.copytree(ROOT / "tests" / release / "run", release)
        cli("train", "--data", text_file, *SHORT, "--save_dir", release)
        assert len(list(Path(release, "previous").glob("*/run.json"))) == 1


@pytest.mark.parametrize("name", ["data.npy", "records.npy", "vocab.pkl"])
def test_the_cache_goes_elsewhere_if_its_name_is_taken(name):
    write("d/input.txt", "one\ntwo\n")
    if name == "vocab.pkl":
        write("d/vocab.pkl", pickle.dumps(["whole", "words"]))
    else:
        np.save(f"d/{name}", np.arange(5))
    before = contents("d")
    assert text_of(data_dir="d", records="line").startswith("one")
    assert TextLoader("d", 1, 2).num_batches == 4
    assert contents("d") == before


def test_text_loader_doesn_t_replace_its_input():
    write("d/input.txt", "abcd")
    with pytest.raises(charrnn.CharRNNError, match="is an input"):
        TextLoader("d", 1, 2).preprocess("d/input.txt", "d/input.txt", "ids.npy")
    assert Path("d/input.txt").read_text() == "abcd"


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_resuming_a_mistyped_folder_starts_nothing(refused, command):
    assert "svae" in refused(command, "--resume", "--save_dir", "svae")
    assert not Path("svae").exists()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_whatever_holds_the_text_is_private_to_its_user():
    write("d/input.txt", story(2000))
    caches = [charrnn.prepare(data_dir="d").cache, charrnn.prepare(data="d/input.txt").cache]
    charrnn.train(texts=story(2000).splitlines(), max_steps=1, **TINY)
    files = [cache / name for cache in caches for name in ("data.npy", "vocab.pkl")]
    files += [Path("save/run.json"), *Path("save").glob(".*.npz")]
    files += filter(Path.is_file, Path("save/texts").rglob("*"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert stat.S_IMODE(caches[1].stat().st_mode) == 0o700
