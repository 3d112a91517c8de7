import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
from helpers import ROOT, story, write, zipped
from made_files import epub

import charrnn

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
    files = runpy.run_path(ROOT / "scripts" / "generate.py")["generated_files"]()
    assert ROOT / "docs/flags.md" in files
    for path, content in files.items():
        assert path.read_text("utf-8") == content, f"{path} is out of date: run scripts/generate.py"


def test_the_python_examples_run(cli):
    write("book.txt", story(5000))
    write("data/poems/input.txt", story(500))
    names = run_examples("python.md")
    first, second = names["fitted"].history["loss"]
    assert second < first
    assert names["curve"][-1]["train_loss"] < 1
    assert names["pets"].labels == ("cat", "dog")
    assert sorted(run.settings["rnn_size"] for run in names["runs"]) == [8, 16]
    assert (len(names["short"]), max(map(len, names["short"].split())) <= 4) == (64, True)
    assert names["seen"].hidden.shape == (2, 7, 32)
    cli("export", "--output", "model.onnx", "--public")
    assert run_examples("export.md")["most_likely"] == next(iter(names["probs"]))

    names = run_examples("migrating.md")
    assert names["logits"].shape[:2] == (4, 10)
    assert charrnn.load("model.safetensors").vocabulary == names["loader"].chars


def test_the_examples_of_changing_the_model_run(cli):
    write("book.txt", story(5000))
    assert run_examples("changing.md")["h"] == pytest.approx(0.5)

    source = (ROOT / "model.py").read_text("utf-8")
    for diff in re.findall(r"```diff\n(.*?)```", page("changing.md"), re.DOTALL):
        lines = diff.splitlines(keepends=True)
        old = "".join(line[1:] for line in lines if line[0] != "+")
        assert old in source
        source = source.replace(old, "".join(line[1:] for line in lines if line[0] != "-"))
    source += re.search(r"@cell\(gates=2\).*?(?=```)", page("changing.md"), re.DOTALL)[0]
    network = "--network", write("mine.py", source)
    cli("train", "--data", "book.txt", "--model", "minimal", "--max_steps", 20, *network)
    assert "minimal (changed)" in repr(charrnn.load())
    assert len(json.loads(cli("sample", "-n", 9, "--json", *network).out)["text"]) == 9


def test_the_experiments_run(cli):
    for seed, name in enumerate(["train", "valid", "test"]):
        write(f"{name}.txt", story(3000, seed))
    commands = "".join(re.findall(r"```sh\n(.*?)```", page("experiments.md"), re.DOTALL))
    for command in re.sub(r"python (\w+)\.py|charrnn (\w+)", r"\1\2", commands).splitlines():
        cli(*shlex.split(command))
    assert [run.step for run in charrnn.runs("save", "sweep")] == [30] * 6
    assert Path("loss.svg").exists()


def test_each_kind_of_input_is_read_by_its_command(cli):
    for name in "book.txt letters/a.txt src/a.py old.txt tune.mid names.txt page.html".split():  # noqa: SIM905
        write(name, story(100))
    write("data/poems/input.txt", "text")
    write("fortunes.txt", "a\n%\nb")
    write("recipes.csv", "title,steps\na,b")
    write("tunes.abc", "X:1\nabc\nX:2\ndef")
    write("wiki.xml", "<page><text>a</text></page>")
    write("messages.html", '<div class="text">a</div>')
    write("outbox.json", '[{"content": "<p>a</p>"}]')
    write("births.txt", "Ann,F,7")
    write("chat.json", '{"messages": [{"role": "a", "content": "b"}]}')
    write("chat.txt", "3/1/24, 9:01 AM - Ann: a")
    epub("book.epub", {"a": "<p>a"})
    zipped("letters.zip", {"a.txt": "a"})
    tweets = 'window.YTD.tweets.part0 = [{"tweet": {"id": 1, "full_text": "a"}}]'
    zipped("twitter.zip", {"data/tweets.js": tweets, "viewer.html": "a"})
    commands = re.findall(r"\| `(--data(?! http)[^`]*)` \|", page("data.md"))
    assert len(commands) == 20
    for command in commands:
        assert json.loads(cli("prepare", *shlex.split(command), "--json").out)["chars"]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        linked = Path(path.parent, target or path.name)
        assert linked.exists(), target
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in linked.read_text(
            "utf-8"
        ).lower().replace("'", "")


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    for path in ROOT.glob("docs/*.md"):
        assert f"](docs/{path.name}) |" in readme


def test_the_pages_that_the_code_names_exist():
    for path in [*ROOT.glob("*.py"), *ROOT.glob("charrnn/**/*.py")]:
        for name in re.findall(r"docs/\w+\.md", path.read_text("utf-8")):
            assert (ROOT / name).exists(), f"{path} names {name}"


@pytest.mark.parametrize("name", ["architecture.md", "kernel.md"])
def test_the_modules_that_a_page_names_exist(name):
    folders = ROOT, ROOT / "charrnn", ROOT / "charrnn/kernel"
    for module in re.findall(r"`([\w/]+(?:\.py|/))`", page(name)):
        assert any((folder / module).exists() for folder in folders), module
