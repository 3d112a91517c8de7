"""A stored file never chooses code to run, and an edit to the network is never dropped."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import EDITS, LEAKY, ROOT, TINY, edited, flags, last_weights, record, stop_after, write

SHORT = flags(**TINY, max_steps=4)
TRAP = "open('ran', 'w').close()\n"


def stopped_sweep(cli, monkeypatch, text_file, *words):
    stop_after(monkeypatch, 2)
    cli("sweep", "--data", text_file, *SHORT, "--dropout", 0, 0.1, *words, status=130)


@pytest.mark.parametrize("flag", ["network", "model"])
def test_a_sweep_s_record_runs_no_file(cli, refused, monkeypatch, text_file, flag):
    stopped_sweep(cli, monkeypatch, text_file)
    trap = write("trap.py", TRAP + (ROOT / "model.py").read_text("utf-8")).absolute()
    stored = json.loads(Path("sweep/sweep.json").read_text())
    stored["runs"]["dropout=0.1"][flag] = str(trap) + (":coupled" if flag == "model" else "")
    write("sweep/sweep.json", json.dumps(stored))
    assert "sweep.json" in refused("sweep", "--resume")
    assert not Path("ran").exists()


def test_a_sweep_resumes_a_cell_from_its_stored_equations(cli, monkeypatch, text_file):
    stopped_sweep(cli, monkeypatch, text_file, "--model", f"{write('cells.py', LEAKY)}:leaky")
    write("cells.py", TRAP)
    cli("sweep", "--resume")
    assert last_weights("sweep/dropout=0.1")["layer0.kernel"].shape == (16, 16)
    assert not Path("ran").exists()


def test_a_sweep_of_a_changed_network_resumes_only_with_it(cli, refused, monkeypatch, text_file):
    network = "--network", edited(EDITS["relu"])
    stopped_sweep(cli, monkeypatch, text_file, *network)
    assert "--network" in refused("sweep", "--resume")
    cli("sweep", "--resume", *network)
    assert record("sweep/dropout=0.1")["network"] == record("sweep/dropout=0.0")["network"]


def test_fine_tuning_a_changed_network_needs_its_file(cli, refused, text_file):
    network = "--network", edited(EDITS["relu"])
    cli("train", "--data", text_file, *SHORT, *network, "--save_dir", "r")
    tuning = "train", "--init_from", "r", "--max_steps", 1
    assert "--network" in refused(*tuning)
    cli(*tuning, *network)
    assert record()["network"] == record("r")["network"]


def test_a_patch_after_the_class_is_an_edit(cli, refused, monkeypatch, text_file):
    patch = "\nloss = Model.mean_loss\nModel.mean_loss = lambda m, x, y, *a: loss(m, y, x, *a)\n"
    network = "--network", write("mine.py", (ROOT / "model.py").read_text("utf-8") + patch)
    stop_after(monkeypatch, 2)
    cli("train", "--data", text_file, *SHORT, *network, status=130)
    assert "changed network" in refused("train", "--resume")
    cli("train", "--resume", *network)


def test_a_standard_run_is_not_resumed_with_a_named_edit(cli, refused, monkeypatch, text_file):
    stop_after(monkeypatch, 2)
    cli("train", "--data", text_file, *SHORT, status=130)
    assert "--init_from" in refused("train", "--resume", "--network", edited(EDITS["relu"]))


@pytest.mark.parametrize("backend", ["tensorflow", "torch"])
def test_a_regulariser_counts(spawn, text_file, backend):
    penalty = "Head(sizes.vocab_size, kernel_regularizer=keras.regularizers.L2(10.0))"
    network = edited({"Head(sizes.vocab_size)": penalty})
    run = flags(**TINY, max_steps=60, network=network, backend=backend)
    process = spawn("train", "--data", text_file, *run)
    assert process.communicate() and process.returncode == 0
    assert np.abs(last_weights()["head.kernel"]).mean() < 0.02  # It starts near 0.2.


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("layers.py", "return ops.mean(ops.sparse", "return 2 * ops.mean(ops.sparse"),
        ("layers.py", "vectors = super().call(ids)", "vectors = 2 * super().call(ids)"),
        ("layers.py", "layer_class(width,", "layer_class(width, activation='relu',"),
        ("reference.py", "self.head(x)", "self.head(ops.relu(x))"),
    ],
)
def test_an_edit_inside_the_package_is_refused(text_file, name, old, new):
    shutil.copytree(ROOT / "charrnn", "charrnn", ignore=shutil.ignore_patterns("*.safetensors"))
    for script in "train.py", "model.py", "utils.py":
        shutil.copy(ROOT / script, script)
    path = Path("charrnn/network", name)
    source = path.read_text("utf-8")
    assert source.count(old) == 1
    path.write_text(source.replace(old, new), "utf-8")
    command = [sys.executable, "train.py", "--data", text_file, *SHORT]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "charrnn/network/" in result.stderr) == (2, True)
