"""The files that people pass on hold only what generating and the charts need."""

import base64
import dataclasses
import json
import re
import shutil
from pathlib import Path

import pytest
import safetensors.numpy
from helpers import ROOT, TINY, flags, record, story, write

import charrnn
from charrnn.options import TrainOptions
from charrnn.options.base import declared, option
from charrnn.store.model_file import read_model

MARK = "qzmark"
CELL = f"""from charrnn.cells import cell, tanh

@cell(gates=1)
def {MARK}(x, r, h):
    return 0.5 * h + tanh(x[0] + r[0])
"""
# These take text, but it is checked against a fixed list or a fixed form.
FIXED = {"device", "encoding"}


def takes_free_text(option):
    return option.kind in (str, tuple) and (not option.check or option.check.accepts(MARK))


def page_data(path):
    text = Path(path).read_text("utf-8")
    return json.loads(re.search('<script id="data"[^>]*>(.*?)</script>', text)[1])


def test_only_numbers_and_fixed_choices_are_shared():
    options = declared(TrainOptions)
    assert not [option.name for option in options if option.is_shared and takes_free_text(option)]

    @dataclasses.dataclass(frozen=True)
    class Later(TrainOptions):
        level: int = option(1, "An option that is added later.", group="Run")

    assert "level" not in Later().shared()
    assert "rnn_size" in Later().shared()


def test_no_text_of_an_option_a_path_or_a_url_is_shared(cli, server, monkeypatch):
    Path(MARK).mkdir()
    monkeypatch.chdir(MARK)
    rows = "".join(f"{line} {MARK},cat\n" for line in story(3000).splitlines())
    table = f"{MARK}_text,{MARK}_kind\n{rows}"
    url = server.offer(f"{MARK}.csv", table.encode())
    source = (
        (ROOT / "model.py")
        .read_text("utf-8")
        .replace("self.head(x)", f"self.head(x * len('{MARK}'))")
    )
    write(f"{MARK}_dir/input.txt", story(3000).replace(".\n", MARK))
    common = {**TINY, "max_steps": 2, "log_dir": f"{MARK}_logs"}
    runs = [
        {
            "data": url.replace("//", f"//{MARK}:{MARK}_password@") + f"?token={MARK}_token",
            "val_data": write(f"{MARK}_val/{MARK}.csv", table).parent,
            "test_data": write(f"{MARK}_test.csv", table),
            "field": f"{MARK}_text",
            "label_field": f"{MARK}_kind",
            "remove": MARK,
            "where": f"{MARK}_kind!={MARK}",
            "model": f"{write(f'{MARK}.py', CELL)}:{MARK}",
            "save_dir": f"{MARK}_1",
        },
        {"data": f"{MARK}_val", "members": f"{MARK}.csv", "field": f"{MARK}_text"}
        | {"init_from": f"{MARK}_1", "save_dir": f"{MARK}_2"},
        {"data_dir": f"{MARK}_dir", "record_separator": MARK, "save_dir": f"{MARK}_3"}
        | {"network": write(f"{MARK}_network.py", source)},
        {
            "data": write("t.txt", story(3000)),
            "record_start": f"The|{MARK}",
            "save_dir": f"{MARK}_4",
        },
    ]
    planted = {name for run in runs for name in run} | {"log_dir"}
    assert planted >= {o.name for o in declared(TrainOptions) if takes_free_text(o)} - FIXED

    said = "".join(cli("train", *flags(**common | run)).err for run in runs)
    for number, kinds in (1, "html onnx safetensors"), (2, "html onnx"), (3, "safetensors"):
        for kind in kinds.split():
            files = "--save_dir", f"{MARK}_{number}", "--network", f"{MARK}_network.py"
            cli("export", *files, "--output", f"out{number}.{kind}")
    swept = ("--record_separator", MARK, MARK[:-1], "--save_dir", f"{MARK}_sweep")
    cli("sweep", "--data_dir", f"{MARK}_dir", *flags(**common), *swept)

    patterns = "out*", "**/*.safetensors", "**/report.html", "**/*tfevents*"
    found = [list(Path().glob(pattern)) for pattern in patterns]
    assert list(map(len, found))[::2] == [8, 7] and all(found)
    assert [path for paths in found for path in paths if MARK.encode() in path.read_bytes()] == []
    assert record(f"{MARK}_1")["plan"]["remove"] == [MARK]
    stored = said + "".join(path.read_text() for path in Path().glob("**/*.json"))
    assert f"{MARK}_password" not in stored and f"{MARK}_token" not in stored


def test_the_run_gives_its_model_the_private_options_back(cli, refused):
    write("t.txt", story(3000).replace(".\n", "%"))
    run = flags(**TINY, max_steps=2, record_separator="%", remove="cat")
    cli("train", "--data", "t.txt", *run)
    model = charrnn.load()
    assert model.score("The catdog") == model.score("The dog")
    shutil.copy("save/model.safetensors", "alone.safetensors")
    alone = "evaluate", "--save_dir", "alone.safetensors", "--data", "t.txt"
    assert "--record_separator" in refused(*alone)
    cli(*alone, "--record_separator", "%")


def test_shared_files_don_t_grow_with_the_records(cli):
    sizes = []
    for count in 500, 50_000:
        write("codes.txt", "".join(f"{number * 7919 % 100_000:05}\n" for number in range(count)))
        cli("train", "--data", "codes.txt", "--records", "line", *flags(**TINY, max_steps=1))
        sizes.append([Path("save", n).stat().st_size for n in ("model.safetensors", "report.html")])
    assert sizes[1] == pytest.approx(sizes[0], abs=300)


@pytest.mark.parametrize("release", ["format_1", "format_2"])
def test_what_is_made_from_an_old_model_leaves_its_private_parts_behind(cli, release):
    shutil.copytree(ROOT / "tests" / release, ".", dirs_exist_ok=True)
    assert read_model(Path("run/model.safetensors"))[0].record_hashes is not None
    for name in "clean.safetensors", "clean.html":
        cli("export", "--save_dir", "run", "--output", name, "--public")
    cli("train", "--init_from", "run", "--max_steps", 1, "--save_dir", "tuned")
    cli("train", "--resume", "--save_dir", "run")
    for name in "clean.safetensors", "tuned/model.safetensors", "run/model.safetensors":
        assert "record_hashes" not in safetensors.numpy.load_file(name)
        assert charrnn.load(name).has_records
    data = page_data("clean.html")
    hashes = read_model(ROOT / "tests" / release / "run/model.safetensors")[0].record_hashes
    assert base64.b64encode(hashes.tobytes()).decode() not in Path("clean.html").read_text("utf-8")
    assert data["weights"].keys() == charrnn.load("run").weights.keys()
    assert "<polyline" in Path("clean.html").read_text("utf-8")
    assert not data["samples"]  # Those were never checked.


def test_an_old_changed_network_s_source_is_left_behind(cli):
    shutil.copytree(ROOT / "tests" / "format_2", ".", dirs_exist_ok=True)
    cli("export", "--save_dir", "changed.safetensors", "--output", "clean.safetensors")
    old, new = Path("changed.safetensors"), Path("clean.safetensors")
    assert [b"create_layers" in path.read_bytes() for path in (old, new)] == [True, False]
    assert len({charrnn.load(path, "changed.py").score("The cat") for path in (old, new)}) == 1


def test_a_page_shows_no_step_after_its_model_s_and_no_other_run(cli, text_file):
    held_out = write("v.txt", "xof eht sekil lwo ehT\n" * 9)
    run = flags(**TINY, max_steps=60, val_every=5, val_data=held_out)
    cli("train", "--data", text_file, *run)
    best = json.loads(Path("save/run.json").read_text())["best_val_loss"]
    data = page_data("save/report.html")
    assert data["valLoss"] == best and data["samples"][-1]["step"] == data["step"]

    cli("train", "--data", text_file, *flags(**TINY, max_steps=1), "--save_dir", "other")
    shutil.copy("other/model.safetensors", "save")
    cli("export", "--output", "page.html")
    assert page_data("page.html")["samples"] == []
