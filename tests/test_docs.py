import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
from helpers import ROOT, story, write, zipped
from made_files import epub

import charrnn
from charrnn.cells.builtin import BUILTIN

PAGES = [
    *ROOT.glob("*.md"),
    *ROOT.glob("docs/*.md"),
    ROOT / "data/README.md",
    ROOT / "save/README.md",
]


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def run_examples(name):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page(name), re.DOTALL):
        exec(code, names)
    return names


def test_the_generated_files_are_up_to_date():
    files = runpy.run_path(ROOT / "docs" / "generate_flags.py")["FILES"]
    assert len(files) == 2
    for path, render in files.items():
        assert (ROOT / path).read_text("utf-8") == render()


def test_the_python_examples_run(cli):
    write("book.txt", story(5000))
    write("data/poems/input.txt", story(500))
    names = run_examples("python.md")
    first, second = names["fitted"].history["loss"]
    assert second < first
    cli("export", "--output", "model.onnx")
    assert run_examples("export.md")["likeliest"] == next(iter(names["odds"]))
    assert run_examples("migrating.md")["logits"].shape[:2] == (4, 10)


def test_the_examples_of_changing_the_model_run(cli):
    write("book.txt", story(5000))
    names = run_examples("changing.md")
    assert names["lstm"] == BUILTIN["lstm"]
    assert names["c"] == pytest.approx(0.5)
    assert names["history"][-1]["val_loss"] < 1

    source = (ROOT / "model.py").read_text("utf-8")
    for old, new in re.findall(r"```diff\n-(.*?)\n\+(.*?)\n```", page("changing.md"), re.DOTALL):
        source = source.replace(old, new.replace("\n+", "\n"))
    source += re.search(r"@cell\(gates=2\).*?(?=```)", page("changing.md"), re.DOTALL)[0]
    network = "--network", write("mine.py", source)
    cli("train", "--data", "book.txt", "--model", "minimal", "--max_steps", 20, *network)
    assert "minimal (changed)" in repr(charrnn.load())
    assert len(cli("sample", "-n", 9, *network).out) == 11


def test_the_experiments_run(cli):
    for seed, name in enumerate(["train", "valid", "test"]):
        write(f"{name}.txt", story(3000, seed))
    commands = "".join(re.findall(r"```sh\n(.*?)```", page("experiments.md"), re.DOTALL))
    for command in re.sub(r"python (\w+)\.py|charrnn (\w+)", r"\1\2", commands).splitlines():
        cli(*shlex.split(command))
    assert [run.step for run in charrnn.runs("save", "sweep")] == [60] + [30] * 5
    names = run_examples("experiments.md")
    assert names["history"][-1]["step"] < 500
    assert names["seen"].hidden.shape == (2, 5, 32)


def test_each_kind_of_input_is_read_by_its_command(cli):
    for name in "book.txt letters/a.txt src/a.py old.txt tune.mid names.txt page.html".split():  # noqa: SIM905
        write(name, story(100))
    write("data/poems/input.txt", "text")
    write("fortunes.txt", "a\n%\nb")
    write("recipes.csv", "title,steps\na,b")
    write("births.txt", "Ann,F,7")
    write("chat.json", '{"messages": [{"role": "a", "content": "b"}]}')
    write("chat.txt", "3/1/24, 9:01 AM - Ann: a")
    epub("book.epub", {"a": "<p>a"})
    zipped("letters.zip", {"a.txt": "a"})
    tweets = 'window.YTD.tweets.part0 = [{"tweet": {"id": 1, "full_text": "a"}}]'
    zipped("twitter.zip", {"data/tweets.js": tweets, "viewer.html": "a"})
    commands = re.findall(r"`python train\.py (--data(?! http)[^`]*)`", page("data.md"))
    assert len(commands) == 15
    for command in commands:
        assert json.loads(cli("prepare", *shlex.split(command), "--json").out)["chars"]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", path.read_text("utf-8")):
        linked = Path(path.parent, target)
        assert linked.exists(), target
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in linked.read_text("utf-8").lower()
