"""Comparing runs: the figure of `charrnn runs --plot`, and which run is marked as best."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import ROOT, record, write

import charrnn
from charrnn.export.chart import NUM_STYLES, Chart, Curve, run_style
from charrnn.export.html import render_page
from charrnn.inference.training_text import TrainingText
from charrnn.ownership import is_ours
from charrnn.store.model_file import read_model
from charrnn.store.run_folder import RunFolder

STORED_RUN = ROOT / "tests/format_3/run"
SVG = "{http://www.w3.org/2000/svg}"


def make_run(folder, losses=(2.4, 1.9, 1.7), flags=None, **fields):
    """Write the record and the metrics of a run that was validated every 100 steps."""
    values = record(STORED_RUN) | {"best_val_loss": min(losses, default=None)} | fields
    values["plan"] |= flags or {}
    values["chosen"] = [*values["chosen"], *(flags or {})]
    write(f"{folder}/run.json", json.dumps(values))
    rows = (
        {"step": 100 * (index + 1), "val_loss": loss, "train_loss": loss - 0.1}
        for index, loss in enumerate(losses)
    )
    write(f"{folder}/metrics.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def elements(tag):
    return list(ElementTree.parse("loss.svg").iter(SVG + tag))


def texts():
    return [element.text for element in elements("text")]


def test_the_figure_has_curves_axes_and_a_legend_below_them(cli):
    make_run("small", flags={"rnn_size": 64})
    make_run("large", (2.2, 1.6, 1.3), flags={"rnn_size": 256})
    result = cli("runs", Path("small").resolve(), "large", "--plot", "loss.svg")
    assert "1.3000 best" in result.out
    assert "Wrote loss.svg" in result.err

    assert elements("rect")[0].get("fill") == "#ffffff"
    assert {"Training steps", "Loss (nats per character)", "Validation loss"} <= set(texts())
    assert {"Training loss", "0", "100", "300", "1.5", "2.0"} <= set(texts())
    assert texts()[-2:] == ["small (rnn_size=64)", "large (rnn_size=256)"]
    lines = elements("polyline")
    assert len({(line.get("stroke"), line.get("stroke-opacity")) for line in lines}) == 4
    ys = [float(point.split(",")[1]) for line in lines for point in line.get("points").split()]
    assert max(ys) < float(elements("text")[-2].get("y")) - 20

    from_command = Path("loss.svg").read_bytes()
    assert len(charrnn.runs("small", "large", plot=Path("loss.svg"))) == 2
    assert Path("loss.svg").read_bytes() == from_command


def test_runs_with_other_validation_text_or_none_are_marked():
    make_run("old", validation="another", started="2000")
    make_run("new")
    make_run("off", (), validation=None)
    write("off/metrics.jsonl", '{"step": 10, "train_loss": 2.0}')
    charrnn.runs("old", "new", "off", plot="loss.svg")
    assert texts()[-4:-1] == ["old *", "new", "off, not validated"]
    assert texts()[-1].startswith("* Validated on different text")


def test_names_stay_text_and_long_names_are_wrapped():
    name = "<script>&\"'\x1b" + "語" * 60
    make_run(name)
    charrnn.runs(name, plot="loss.svg")
    assert not elements("script")
    assert "".join(texts()).endswith(name.replace("\x1b", "\ufffd"))
    assert max(text.count("語") for text in texts()) <= 34


def test_a_diverged_run_does_not_flatten_the_others():
    make_run("good")
    make_run("bad", (1e30, 1e300), diverged=True)
    charrnn.runs("good", "bad", plot="loss.svg")
    assert {"bad (diverged)", "2.0"} <= set(texts())
    assert "e+" not in Path("loss.svg").read_text("utf-8")


@pytest.mark.parametrize(
    "points", [[], [(0, 0.0)], [(1, 2.0), (2, 2.0)], [(7, 1e300)], [(5, 9.0), (3 * 10**6, 0.01)]]
)
def test_any_curve_gets_a_few_distinct_ticks(points):
    svg = ElementTree.fromstring(Chart([Curve(points, "red")]).inline_svg(""))
    for anchor in "end", "middle":
        labels = [text.text for text in svg.iter("text") if text.get("text-anchor") == anchor]
        assert 3 <= len(set(labels)) == len(labels) <= 9


def test_a_plot_that_cannot_be_drawn_gets_a_message(cli, refused):
    make_run("save")
    make_run("empty", ())
    assert "must end in .svg" in refused("runs", "--plot", "loss.png")
    assert "no curve to plot" in refused("runs", "empty", "--plot", "loss.svg")
    assert "no run in typo" in refused("runs", "save", "typo", "--plot", "loss.svg")
    assert "Can't write" in refused("runs", "--plot", "missing/loss.svg")
    for index in range(NUM_STYLES + 1):
        make_run(f"many/{index}")
    assert "fewer folders" in refused("runs", "many", "--plot", "loss.svg")
    assert len(set(map(run_style, range(NUM_STYLES)))) == NUM_STYLES
    assert not list(Path().glob("loss.*"))
    assert "empty is not in the plot" in cli("runs", "save", "empty", "--plot", "loss.svg").err


def test_the_page_of_a_long_run_is_still_recognized_as_ours():
    shutil.copytree(STORED_RUN, "save")
    rows = ({"step": step, "train_loss": 2.0, "val_loss": 2.1} for step in range(5000))
    write("save/metrics.jsonl", "\n".join(map(json.dumps, rows)))
    model, _ = read_model(Path("save/model.safetensors"))
    page = render_page(model, TrainingText(model, []), RunFolder("save"), None)
    assert page.count(b"<polyline") == 2
    assert is_ours(write("page.html", page))
    assert b"<polyline" not in render_page(model, TrainingText(model, []), None, None)


def test_no_run_is_best_if_the_starts_differ_except_in_a_sweep(cli):
    make_run("all/a", (1.6,), start="scratch")
    make_run("all/b", (1.2,), start="starter")
    *table, reason = cli("runs", "all").out.splitlines()
    assert "different starts" in reason
    assert [row.split()[:2] for row in table[1:]] == [
        [str(Path("all/b")), "pretrained"],
        [str(Path("all/a")), "scratch"],
    ]
    assert "best" not in "".join(table)
    assert [run.rank for run in charrnn.runs("all", plot="loss.svg")] == [None, None]
    assert texts()[-2:] == ["a (from scratch)", "b (pretrained)"]

    shutil.copy(ROOT / "tests/format_3/sweep/sweep.json", "all")
    assert [run.rank for run in charrnn.runs("all")] == [2, 1]
    assert "different starts" not in cli("runs", "all").out


def test_the_start_of_a_run_that_is_not_comparable_does_not_matter(cli):
    make_run("a", (1.6,), start="scratch")
    make_run("b", (1.2,), start="starter", validation="another", started="2000")
    table = cli("runs", "a", "b").out
    assert "1.6000 best" in table
    assert "different starts" not in table


def test_a_label_repeats_no_flag_and_has_no_private_setting():
    make_run("sweep/rnn_size=8", flags={"rnn_size": 8, "val_data": ["diary.txt"]})
    make_run("save", flags={"rnn_size": 16})
    charrnn.runs("sweep", "save", plot="loss.svg")
    assert texts()[-2:] == ["sweep/rnn_size=8", "save (rnn_size=16)"]
