"""utils.py, model.py, train.py and sample.py are the code that runs."""

import ast
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import (
    ROOT,
    TINY,
    assert_same_weights,
    classic_model,
    edited,
    flags,
    last_weights,
    metrics,
    noisy_words,
    random_model,
    record,
    saved,
    stop_after,
    write,
)

import charrnn
from charrnn.framework import is_installed
from charrnn.project import RELEASED, code_hash, find_file

SCRIPT = "mine/train.py"
RUN = flags(**TINY, max_steps=30)


def add_loader(next_batch):
    source = (ROOT / "utils.py").read_text("utf-8")
    subclass = f"""
class Mine(TextLoader):
    def next_batch(self):
        x, y = super().next_batch()
        return {next_batch}
"""
    write("mine/utils.py", source + subclass)


@pytest.mark.parametrize("backend", ["tensorflow", "torch"])
def test_a_loader_that_returns_its_inputs_as_targets_collapses_the_loss(backend, monkeypatch):
    if not is_installed(backend):
        pytest.skip(f"{backend} is not installed")
    add_loader("x, x")
    edited({}, SCRIPT, "train.py")
    options = flags(**TINY, data=write("t.txt", noisy_words(6000)), max_steps=100, backend=backend)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    result = subprocess.run([sys.executable, SCRIPT, *options], capture_output=True, check=True)
    assert b"Mine in" in result.stderr
    assert metrics()[-1]["train_loss"] < 0.1  # With the real targets, the lowest possible is 1.39.


def test_an_edit_to_preprocess_changes_the_text_and_rebuilds_the_cache(cli, text_file):
    changes = {"chunks = reader.chunks()": "chunks = map(str.upper, reader.chunks())"}
    edited(changes, "mine/utils.py", "utils.py")
    for script, letter in (None, "e"), (SCRIPT, "E"), (None, "e"):
        cli("train", "--data", text_file, *flags(**TINY, max_steps=1), script=script)
        assert {"e", "E"} & {*charrnn.load().vocabulary} == {letter}


def test_an_edited_loader_resumes_exactly(cli, text_file, monkeypatch):
    add_loader("x[::-1], y[::-1]")
    cli("train", "--data", text_file, *RUN, "--save_dir", "whole", script=SCRIPT)
    stop_after(monkeypatch, 12)
    cli("train", "--data", text_file, *RUN, script=SCRIPT, status=130)
    cli("train", "--resume", script=SCRIPT)
    assert_same_weights(last_weights(), last_weights("whole"))


def test_a_loader_with_its_own_randomness_is_refused_on_resume(
    cli, refused, text_file, monkeypatch
):
    add_loader("np.random.default_rng().permuted(x), y")
    stop_after(monkeypatch, 12)
    cli("train", "--data", text_file, *RUN, script=SCRIPT, status=130)
    assert "only on the seed and the step" in refused("train", "--resume", script=SCRIPT)
    assert record()["step"] == 12


def test_an_error_in_the_loader_names_its_line(refused, text_file):
    add_loader("x, nothing")
    assert "utils.py, line" in refused("train", "--data", text_file, *RUN, script=SCRIPT)


def test_train_py_trains_the_model_py_beside_it(cli, text_file):
    edited({"self.head(x)": "self.head(ops.relu(x))"})
    cli("train", "--data", text_file, *RUN, script=SCRIPT)
    cli("train", "--data", text_file, *RUN, "--save_dir", "standard")
    assert metrics("save") != metrics("standard")
    assert cli("sample", script=SCRIPT).out


@pytest.mark.parametrize("script", [SCRIPT, "mine/copy.py"])
def test_an_edit_to_the_training_loop_runs(cli, text_file, script):
    edited({"= run.learning_rate()": "= 0.0"}, script, "train.py")
    cli("train", "--data", text_file, *RUN, "--val_every", 10, script=script)
    assert len({row["val_loss"] for row in metrics()}) == 1
    assert [row["learning_rate"] for row in metrics()] == [0, 0, 0]


def test_leaving_the_loop_early_saves_a_run_that_resumes(cli, text_file):
    edited({"while not run.is_over:": "while run.step < 7:"}, SCRIPT, "train.py")
    cli("train", "--data", text_file, *RUN, script=SCRIPT)
    assert (record()["state"], record()["step"]) == ("stopped", 7)
    assert "at step 7" in cli("train", "--resume").err


def test_an_edit_to_a_file_that_the_loader_imports_rebuilds_the_cache(cli, text_file):
    changes = {
        "chunks = reader.chunks()": "chunks = map(clean, reader.chunks())",
        "import numpy as np": "import numpy as np\nfrom cleaner import clean",
    }
    edited(changes, "mine/utils.py", "utils.py")
    for method, letter in ("upper", "E"), ("casefold", "e"):
        write("mine/cleaner.py", f"clean = str.{method}")
        cli("train", "--data", text_file, *flags(**TINY, max_steps=1), script=SCRIPT)
        del sys.modules["cleaner"]
        assert {"e", "E"} & {*charrnn.load().vocabulary} == {letter}


def test_fine_tuning_never_switches_to_another_edited_network_unasked(cli, refused, text_file):
    network = edited({"self.head(x)": "self.head(ops.relu(x))"}, "relu.py")
    cli("train", "--data", text_file, *RUN, "--network", network)
    edited({"return mean_cross": "return 2 * mean_cross"})
    assert "--network" in refused("train", "--init_from", "save", script=SCRIPT)


def test_resuming_says_that_it_keeps_the_run_s_own_cell(cli, text_file, monkeypatch):
    stop_after(monkeypatch, 12)
    cli("train", "--data", text_file, *RUN, status=130)
    edited({"output_gate * tanh(c)": "output_gate * c"})
    assert "keeps its own equations" in cli("train", "--resume", script=SCRIPT).err


def test_an_edit_to_sample_py_runs(cli):
    saved(classic_model(chars="a"))
    edited(
        {"model.stream(prompt, **options)": "map(str.upper, model.stream(prompt, **options))"},
        "mine/sample.py",
        "sample.py",
    )
    assert cli("sample", "-n", 3, script="mine/sample.py").out == "AAAA\n"


def test_files_in_the_current_folder_never_run(cli, text_file):
    for name in "utils.py", "model.py", "train.py", "sample.py":
        write(name, "open('ran', 'w').close()")
    cli("train", "--data", text_file, *RUN)
    cli("sample")
    assert not Path("ran").exists()


def test_the_short_cut_knows_the_released_files():
    """If a maintainer changes one, reference.py must follow, and then the hash in project.py."""
    for name, released in RELEASED.items():
        assert code_hash(ast.unparse(ast.parse((ROOT / name).read_bytes()))) == released
        assert not find_file(name).is_edited


def test_the_released_model_py_trains_as_the_reference_does():
    from charrnn.architecture import Architecture
    from charrnn.cells.builtin import lstm
    from charrnn.network.user_code import training_probe

    sizes = Architecture(lstm, 6, 3, 5, skip_connections=True)
    assert training_probe(find_file("model.py"), sizes) == training_probe(None, sizes)


def test_a_debugger_sees_the_unedited_files_run(cli, text_file):
    ran = set()

    def trace(frame, event, _):
        if Path(frame.f_code.co_filename).parent == ROOT:
            ran.add((Path(frame.f_code.co_filename).name, frame.f_code.co_name))

    sys.settrace(trace)
    try:
        cli("train", "--data", text_file, *flags(**TINY, max_steps=1))
        cli("sample", "-n", 3)
    finally:
        sys.settrace(None)
    loader = {("utils.py", "preprocess"), ("utils.py", "next_batch")}
    assert ran >= {("train.py", "train"), ("model.py", "call"), ("sample.py", "sample"), *loader}


def test_generating_the_docs_does_not_make_an_edit_the_standard():
    written = runpy.run_path(ROOT / "scripts/generate.py")["generated_files"]()
    assert {path.name for path in written} == {"flags.md", "keywords.py"}
    assert find_file("model.py", edited({"output_gate * tanh(c)": "output_gate * c"})).is_edited


@pytest.mark.parametrize("temperature", [0.3, 1, 1.7])
def test_the_plain_loop_in_sample_py_is_plain_sampling(cli, temperature):
    saved(random_model(chars="abcdefgh \n"))
    edited(
        {"model.stream(prompt, ": "sample_plainly(model, prompt, "}, "mine/sample.py", "sample.py"
    )
    words = "sample", "--prime", "a b", "-n", 300, *flags(seed=5, temperature=temperature)
    text = cli(*words, script="mine/sample.py").out
    assert text == cli(*words, "--sample", 1, "--allow_copies").out
    assert text == cli(*words, "--particles", 1).out
    assert len(set(text)) > 4


def test_the_comparison_of_initial_weights_runs_the_loop_in_train_py(cli):
    loop = "        while not run.is_over:\n"
    edited({loop: f"        print('loop', bool(inputs.start))\n{loop}"}, SCRIPT, "train.py")
    data = write("t.txt", noisy_words(1200))
    lines = cli("train", "--data", data, "--max_steps", 4, script=SCRIPT).out.splitlines()
    assert lines[:2] == ["loop True", "loop False"]
    assert lines[2].startswith("loop")
    assert not Path("save/previous").exists()


def test_sampling_imports_no_reader_and_nothing_for_training(cli, text_file):
    cli("train", "--data", text_file, *flags(**TINY, max_steps=1))
    command = [sys.executable, "-X", "importtime", ROOT / "sample.py"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "charrnn.data.stored" in imports
    for name in "charrnn.readers", "charrnn.training", "charrnn.data.cache", "keras":
        assert name not in imports
