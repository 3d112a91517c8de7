"""The stored formats. tests/format_1 was written by charrnn 0.1.0, tests/format_2 by 0.2.0, and
so on. The cell of formats 2 and 3 has no source here. None may ever be changed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import ROOT, TINY, flags, metrics, random_model, record, resolve, saved, write

import charrnn
from charrnn.data.cache import prepare
from charrnn.options import DataOptions
from charrnn.store import model_file


@pytest.fixture(params=["format_1", "format_2", "format_3", "format_4"])
def expected(request):
    shutil.copytree(ROOT / "tests" / request.param, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def test_each_format_loads_and_samples(expected, cli):
    model = charrnn.load("run")
    assert model.generate("The o", sample=0, allow_copies=True) == expected["greedy"]
    assert model.score("The cat sees the dog.").loss == pytest.approx(expected["loss"], abs=1e-5)
    first_line = Path("text/input.txt").read_text().partition("\n")[0]
    with pytest.raises(charrnn.CharRNNError, match="in the corpus"):
        model.generate(first_line, sample=0, novel=True)
    assert cli("sample", "--save_dir", next(Path("run/checkpoints").iterdir())).out


def test_each_format_resumes(expected, cli):
    cli("train", "--resume", "--save_dir", "run")
    assert record("run")["state"] == "finished"
    losses = [row["train_loss"] for row in metrics("run")]
    assert losses == pytest.approx(expected["train_losses"], abs=2e-3)


def test_a_cache_of_each_format_serves_without_its_text(expected):
    Path("text/input.txt").unlink()
    corpus = prepare(DataOptions(data_dir="text"))
    assert (corpus.sha256, corpus.records) == (record("run")["data_sha256"], expected["records"])


@pytest.mark.parametrize("expected", ["format_2", "format_3"], indirect=True)
def test_a_stored_changed_network_loads_with_its_file(expected):
    score = charrnn.load("changed.safetensors", "changed.py").score("The cat sees the dog.")
    assert score.loss == pytest.approx(expected["changed_loss"], abs=1e-5)


@pytest.mark.parametrize("expected", ["format_2"], indirect=True)
def test_a_stored_model_of_words_and_a_stored_sweep(expected):
    score = charrnn.load("words.safetensors").score("The cat, act\n")
    assert (score.loss, score.tokens) == (pytest.approx(expected["words_loss"], abs=1e-5), 7)
    assert charrnn.load(".").generate("The o", sample=0, allow_copies=True) == expected["greedy"]


@pytest.mark.parametrize("expected", ["format_4"], indirect=True)
def test_a_stored_run_resumes_from_its_own_text_with_its_decoys(expected, cli):
    shutil.rmtree("text")
    test_each_format_resumes(expected, cli)
    assert record("run")["has_decoys"]


@pytest.mark.parametrize("expected", ["format_3"], indirect=True)
def test_a_stored_split_and_a_stored_sweep_s_cell(expected, cli):
    """The keys of a model's history must mean the same text in every release."""
    grown = write("grown.txt", "A new first line.\n" + Path("prose.txt").read_text())
    inputs = resolve(init_from="sweep/run", data=grown)
    assert "".join(map(inputs.tokenizer.decode, inputs.splits.val.blocks())) == expected["held_out"]
    shutil.rmtree("sweep/run")
    cli("sweep", "--resume")
    assert "leaky" in repr(charrnn.load("sweep"))


def test_a_missing_or_damaged_model_gets_one_line_that_names_it(refused):
    whole = Path(saved(random_model()), "model.safetensors").read_bytes()
    Path("empty").mkdir()
    safetensors.numpy.save_file({"x": np.zeros(1)}, "foreign.safetensors")
    damaged = write("cut", whole[:-9]), write("zeroed", whole[:-9] + bytes(9)), write("blank", "")
    for path in ("nowhere", "empty", "foreign.safetensors", *damaged):
        (line,) = refused("sample", "--save_dir", path).splitlines()
        assert str(path) in line


def test_a_wrong_shape_names_the_tensor_and_both_shapes(refused):
    model = random_model()
    model.weights["head.bias"] = np.zeros(9, np.float32)
    assert "head.bias is (9,), and should be (5,)" in refused("sample", "--save_dir", saved(model))


def test_a_newer_format_is_refused_by_name(refused, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 99)
        saved(random_model())
    assert "format version 99" in refused("sample")


def test_an_unknown_option_in_a_run_is_ignored_unless_the_user_chose_it(cli, refused, text_file):
    cli("train", "--data", text_file, *flags(**TINY, max_steps=2))
    stored = record()
    stored["plan"]["of_a_later_release"] = 3
    write("save/run.json", json.dumps(stored))
    assert json.loads(cli("runs", "--json").out)[0]["state"] == "finished"
    write(
        "save/run.json", json.dumps(stored | {"chosen": [*stored["chosen"], "of_a_later_release"]})
    )
    assert "of_a_later_release" in refused("train", "--resume", "--max_steps", 4)
