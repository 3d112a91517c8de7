"""A cell of one's own, and a changed model.py."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import (
    EDITS,
    HEAD,
    LEAKY,
    TINY,
    assert_same_weights,
    edited,
    flags,
    last_weights,
    metrics,
    record,
    stop_after,
    write,
)

import charrnn
from charrnn.cells import cell, sigmoid, tanh
from charrnn.cells.builtin import BUILTIN
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.project import find_file, run_file
from charrnn.store.model_file import read_model

RUN = flags(**TINY, max_steps=30, val_every=15, val_frac=0.1)


def test_the_lstm_in_model_py_is_the_built_in_one():
    assert find_file("model.py").get("lstm") == BUILTIN["lstm"]


@pytest.mark.parametrize(
    "changes",
    [
        {"next_state = []": "next_state = states = []", "batch_size: int": "batch_size"},
        {"forget_gate * c +": "c * forget_gate +"},
        {"return mean_cross": "return 2 * mean_cross"},
    ],
    ids=["names", "order of factors", "loss"],
)
def test_an_edit_that_keeps_the_logits_costs_nothing(cli, text_file, changes):
    cli("train", "--data", text_file, "--max_steps", 1, "--network", edited(changes))
    assert record()["start"] == "starter"
    assert isinstance(charrnn.load()._network, NumpyNetwork)
    assert '"weights": null' not in Path("save/report.html").read_text("utf-8")
    cli("export", "--output", "m.onnx")


def test_an_edited_loss_is_trained_and_is_needed_to_resume(cli, refused, text_file, monkeypatch):
    network = "--network", edited({"return mean_cross": "return 100 * mean_cross"})
    stop_after(monkeypatch, 12)
    cli("train", "--data", text_file, *RUN, *network, status=130)
    assert metrics()[0]["train_loss"] > 100
    assert "--network" in refused("train", "--resume")
    cli("train", "--resume", *network)


def test_an_edit_only_to_the_gradients_is_needed_to_resume(cli, refused, text_file, monkeypatch):
    network = edited({"self.embedding(ids)": "ops.stop_gradient(self.embedding(ids))"})
    stop_after(monkeypatch, 2)
    assert "edited" in cli("train", "--data", text_file, *RUN, "--network", network, status=130).err
    assert "--network" in refused("train", "--resume")


def test_an_added_layer_starts_from_the_pretrained_weights_and_is_not_ranked(cli, text_file):
    words = "train", "--data", text_file, *flags(max_steps=1, seed=1, save_every=1)
    cli(*words, "--save_dir", "before")
    cli(*words, "--save_dir", "after", "--network", edited(EDITS["norm and dropout"]))
    before, after = (
        read_model(Path(name, "checkpoints/step-00000000.safetensors"))[0].weights
        for name in ("before", "after")
    )
    assert after.keys() - before.keys() == {"norm.gamma", "norm.beta"}
    assert_same_weights({name: after[name] for name in before}, before)
    # Those weights were trained for the standard network, so the comparison is not fair.
    assert [run.rank for run in charrnn.runs("before", "after")] == [None, None]
    assert "--from_scratch" in cli("runs", "before", "after").out


@pytest.mark.parametrize("changes", [{}, EDITS["norm and dropout"]], ids=["standard", "changed"])
def test_a_model_from_the_user_s_own_loop_generates_and_is_saved(cli, changes):
    network = edited(changes)
    sizes = SimpleNamespace(model="lstm", rnn_size=8, num_layers=2, vocab_size=3)
    own = find_file("model.py", network).get("Model")(sizes)
    model = charrnn.LanguageModel.from_keras(own, "ab ")
    expected = np.exp(own(np.array([[0, 1]]))[0][0, -1])
    assert model.next_probabilities("ab")["a"] == pytest.approx(expected[0] / expected.sum(), 1e-4)

    model.export("m.safetensors")
    loaded = charrnn.load("m.safetensors", network if changes else None)
    assert loaded.generate("a", 20, seed=1) == model.generate("a", 20, seed=1)
    with pytest.raises(charrnn.CharRNNError, match="vocabulary"):
        charrnn.LanguageModel.from_keras(own, "ab")


def test_a_sweep_compares_cells_and_networks(cli, text_file):
    cells = [find_file("model.py").get("coupled"), run_file(write("cells.py", LEAKY))["leaky"]]
    runs = charrnn.sweep(data=text_file, model=cells, max_steps=2, save_dir="cells", **TINY)
    assert {Path(run.path).name for run in runs} == {"model=coupled", "model=leaky"}

    networks = edited({}, "a.py"), edited(EDITS["relu"], "b.py")
    cli("sweep", "--data", text_file, *RUN, "--network", *networks)
    standard, changed = (metrics(f"sweep/network={name}") for name in networks)
    assert len(standard) == len(changed) and standard != changed


def test_a_cell_in_model_py_is_found_and_runs_fused(cli, text_file):
    said = cli("train", "--data", text_file, *RUN, "--model", "coupled").err
    assert "16 coupled" in said
    assert "fused kernel" in said
    assert last_weights()["layer0.kernel"].shape == (16, 48)


def test_a_cell_s_model_resumes_samples_and_exports_without_its_source(cli, text_file, monkeypatch):
    command = "train", "--data", text_file, *RUN, "--model", f"{write('cells.py', LEAKY)}:leaky"
    cli(*command, "--save_dir", "whole")
    stop_after(monkeypatch, 12)
    cli(*command, status=130)
    Path("cells.py").unlink()
    cli("train", "--resume")
    assert_same_weights(last_weights(), last_weights("whole"))
    assert len(json.loads(cli("sample", "-n", 9, "--json").out)["text"]) == 9
    for name in ("m.onnx", "m.html"):
        cli("export", "--output", name)
    assert "16 leaky" in cli("train", "--init_from", "save", "--max_steps", 1).err


def test_a_run_is_not_resumed_with_other_equations(cli, refused, text_file, monkeypatch):
    command = "train", "--data", text_file, *RUN, "--model", f"{write('cells.py', LEAKY)}:leaky"
    stop_after(monkeypatch, 2)
    cli(*command, status=130)
    write("cells.py", LEAKY.replace("0.7", "0.6"))
    assert "other equations" in refused(*command, "--resume")


def test_a_function_is_a_model_from_python(text_file):
    def gated(x, r, h):
        return h * sigmoid(x[0] + r[0]) + tanh(x[1])

    with pytest.raises(charrnn.CharRNNError, match=r"gated is not a cell. Put @cell"):
        charrnn.train(data=text_file, model=gated)
    model, history = charrnn.train(data=text_file, model=cell(2)(gated), max_steps=60, **TINY)
    assert "gated" in repr(model)
    assert history[-1]["val_loss"] < 1


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        (LEAKY, "other", "defines no 'other'"),
        (LEAKY, "tanh", "is not a cell"),
        (LEAKY.replace("0.7 * h", "abs(h)"), "leaky", "cells.py, line 5"),
        (LEAKY + "oops(", "leaky", "cells.py, line 6"),
        ("import nothing_here", "leaky", "cells.py, line 1"),
    ],
    ids=["missing", "plain", "untraceable", "syntax", "import"],
)
def test_a_file_without_that_cell_is_refused(refused, text_file, source, name, message):
    model = f"{write('cells.py', source)}:{name}"
    assert message in refused("train", "--data", text_file, "--model", model)
    assert not Path("save").exists()


@pytest.mark.parametrize("edit", EDITS)
def test_a_changed_network_trains_resumes_scores_and_samples(cli, text_file, monkeypatch, edit):
    network = "--network", edited(EDITS[edit])
    command = "train", "--data", text_file, *RUN, *network
    assert ", edited" in cli(*command, "--save_dir", "whole").err
    stop_after(monkeypatch, 20)
    cli(*command, status=130)
    cli("train", "--resume", *network)
    assert_same_weights(last_weights(), last_weights("whole"))

    held_out = write("val.txt", text_file.read_text()[5400:])
    loss = json.loads(cli("evaluate", "--data", held_out, "--json", *network).out)["loss"]
    assert loss == pytest.approx(record()["best_val_loss"], abs=1e-4)
    model = charrnn.load(network=network[1])
    sample = model.generate("The", 30, particles=1)
    scored = model.score(sample).log_prob - model.score("The").log_prob
    assert sample.log_prob == pytest.approx(scored, abs=1e-3)


def test_the_fused_kernel_takes_no_shortcut_past_an_edit(cli, text_file):
    network = edited(EDITS["scaled embedding and logits"])
    options = flags(**TINY, max_steps=10, optimizer="adamw", precision="float32")
    command = "train", "--data", text_file, *options
    cli(*command, "--network", network, "--save_dir", "fused")
    cli(*command, "--network", network, "--save_dir", "keras", "--kernel", "keras")
    cli(*command)
    assert_same_weights(last_weights("fused"), last_weights("keras"), atol=1e-3)
    assert not np.allclose(
        last_weights()["head.kernel"], last_weights("fused")["head.kernel"], 0.01
    )


def test_what_can_t_follow_an_edit_says_so(cli, refused, text_file):
    write("mine/settings.py", "SCALE = 2")
    changes = {
        HEAD: "self.head(x * SCALE)",
        "class Model": "from settings import SCALE\nclass Model",
    }
    network = edited(changes)
    cli("train", "--data", text_file, *RUN, "--network", network)
    for kind in ("onnx", "html"):
        assert "changed network" in refused("export", "--format", kind)
    assert '"weights": null' in Path("save/report.html").read_text("utf-8")
    assert f"--network {Path('save/checkpoints/model.py')}" in refused("sample")
    shutil.copy("save/model.safetensors", "copy.safetensors")
    assert "--network FILE" in refused("sample", "--save_dir", "copy.safetensors")
    assert "now defines another" in refused("sample", "--network", edited(EDITS["relu"], "b.py"))

    import settings

    settings.SCALE = 3
    assert "now defines another" in refused("sample", "--network", network)


def test_the_folder_s_copy_of_the_network_never_runs_unasked(cli, refused, text_file):
    cli("train", "--data", text_file, *RUN, "--network", edited(EDITS["relu"]))
    with Path("save/checkpoints/model.py").open("a") as copy:
        copy.write("\nopen('ran', 'w').close()\n")
    write("save/run.json", json.dumps(record() | {"state": "stopped"}))
    for command in (["sample"], ["train", "--resume"]):
        assert "if you trust it" in refused(*command)
    assert not Path("ran").exists()
    cli("sample", "--network", "save/checkpoints/model.py")
    assert Path("ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("self.head(x + ops.mean(x, axis=1, keepdims=True))", "read later characters"),
        ("self.head(nothing)", "model.py, line"),
        ("self.head(x", "model.py, line"),
    ],
)
def test_a_network_that_can_t_work_is_refused_before_it_trains(refused, text_file, change, message):
    assert message in refused("train", "--data", text_file, "--network", edited({HEAD: change}))
    assert not Path("save/run.json").exists()


def test_a_standard_model_ignores_later_edits_and_can_start_a_changed_one(cli, text_file):
    cli("train", "--data", text_file, *RUN)
    network = "--network", edited(EDITS["norm and dropout"])
    assert cli("sample", "--seed", 1, *network).out == cli("sample", "--seed", 1).out
    said = cli("train", "--init_from", "save", "--max_steps", 10, *network).err
    assert "start afresh: 'norm.gamma' 'norm.beta'" in said
