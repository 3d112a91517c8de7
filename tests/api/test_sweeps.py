"""charrnn sweep, and the table of runs."""

import gc
import json
from pathlib import Path

from helpers import TINY, contents, edited, flags, record, stop_after

import charrnn
from charrnn.kernel.layer import FusedLayer

SMALL = {name: value for name, value in TINY.items() if name != "seed"} | {"max_steps": 20}


def test_a_sweep_resumes_after_a_stop_and_survives_a_diverged_run(cli, text_file, monkeypatch):
    words = "sweep", "--data", text_file, *flags(**SMALL), "--learning_rate", 1e-4, 1e30, 0.02
    stop_after(monkeypatch, 15)
    assert "sweep --resume --save_dir sweep" in cli(*words, status=130).err
    result = cli("sweep", "--resume")
    assert "failed, and the sweep continues" in result.err
    best, second, last = result.out.splitlines()[-3:]
    assert ("learning_rate=0.02" in best, " best " in best) == (True, True)
    assert ("learning_rate=0.0001" in second, "diverged" in last) == (True, True)

    runs = json.loads(cli("runs", "sweep", "--json").out)
    assert len({record(run["path"])["plan"]["seed"] for run in runs}) == 1
    assert Path("sweep/report.html").read_text("utf-8").count("<polyline") == 3
    assert {path.name.partition("-20")[0] for path in Path("logs").iterdir()} == {
        Path(run["path"]).name for run in runs
    }
    samples = (cli("sample", "--save_dir", f, "--seed", 1).out for f in ("sweep", best.split()[0]))
    assert len(set(samples)) == 1

    before = contents("sweep")
    assert cli(*words, "--resume").out.splitlines()[-3:] == [best, second, last]
    assert contents("sweep") == before


def test_a_mistake_in_any_run_is_found_before_the_first(refused, text_file):
    words = "sweep", "--data", text_file, *flags(**SMALL)
    assert "lsmt" in refused(*words, "--model", "gru", "lsmt")
    assert "validation" in refused(*words, "--val_frac", 0)
    assert "1,000 runs" in refused(*words, "--seed", *range(1001))
    assert not Path("sweep").exists()


def test_the_layers_of_a_run_are_freed_before_the_next_run(text_file):
    held = []

    def count(event):
        if isinstance(event, charrnn.events.Stopped):
            held.append(sum(type(item) is FusedLayer for item in gc.get_objects()))

    gc.collect()
    options = SMALL | {"max_steps": 1, "skip_connections": [True, False], "seed": 1}
    runs = charrnn.sweep(data=text_file, callbacks=[count], **options)
    assert [run.rank for run in runs] == [1, 2]
    assert held[0] == held[1] > 0


def test_all_runs_of_a_sweep_start_alike(text_file):
    runs = charrnn.sweep(data=text_file, num_layers=[1, 2], max_steps=1)
    assert [run.start for run in runs] == ["scratch"] * 2
    assert "rnn_size" not in runs[0].settings


def test_networks_that_differ_in_their_cell_are_named(cli, text_file):
    networks = edited({}, "a.py"), edited({"output_gate * tanh(c)": "output_gate * c"}, "b.py")
    options = flags(**TINY, max_steps=1)
    table = cli("sweep", "--data", text_file, *options, "--network", *networks).out
    assert [run.settings["network"] for run in charrnn.runs("sweep")] == ["a.py", "b.py"]
    assert table.count("equations=") == 1
