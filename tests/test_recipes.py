"""The commands of docs/recipes.md, on small made-up inputs and with short runs."""

import json
import random
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import ROOT, story, write

import charrnn
from charrnn.data.examples import FABLES

SECTIONS = (ROOT / "docs/recipes.md").read_text("utf-8").split("\n## ")[1:]
RECIPES = dict(section.split("\n", 1) for section in SECTIONS)


@pytest.fixture
def follow(cli):
    """Run a recipe's commands, and return what each printed. `train_flags` shorten the training."""

    def run(title, train_flags):
        script = "".join(re.findall(r"```sh\n(.*?)```", RECIPES[title], re.DOTALL))
        outputs = []
        for line in script.splitlines():
            command, *words = shlex.split(re.sub(r"^python (\w+)\.py|^charrnn ", r"\1", line))
            if command == "train":
                words += train_flags.split()
            if command in ("train", "sample") and "--seed" not in words:
                words += ["--seed", "1"]
            outputs.append(cli(command, *words).out)
        return outputs

    return run


def test_every_recipe_has_a_test():
    assert list(RECIPES) == [
        *("Poems", "An acrostic", "A list of names", "Two authors", "A play", "A chat", "A bot"),
        "Compare two models",
    ]


def test_poems(follow):
    poems = FABLES.read_text("utf-8")[:4000] + "The day, the way, the night and the light."
    write("poems.txt", poems)
    _, _, sample, quatrain, _ = follow("Poems", "--max_steps 10")
    assert len(quatrain.splitlines()) == 4
    assert charrnn.runs("save/poems")[0].start == "starter"
    assert sample.startswith("The ")
    assert len([line for line in sample.splitlines() if line]) == 4
    assert set(re.findall(r"\w+", sample)) <= set(re.findall(r"\w+", poems))
    assert "<title>My poems</title>" in Path("poems.html").read_text("utf-8")


def test_a_list_of_names(follow):
    rng = random.Random(0)
    syllables = [consonant + vowel for consonant in "klmnrst" for vowel in "aeiou"]
    names = ["".join(rng.sample(syllables, 2)) + rng.choice(["ia", "n"]) for _ in range(400)]
    write("names.txt", "\n".join(names))
    _, novel, matching = map(str.split, follow("A list of names", "--max_steps 40 --rnn_size 32"))
    assert len(set(novel)) == len(novel) == 10
    assert len(matching) == 5
    assert all(re.fullmatch("k[a-z]{2,5}ia", name) for name in matching)
    assert set(names).isdisjoint(novel + matching)


def test_an_acrostic(follow):
    write("poems.txt", story(3000) + "Sun and Earth are All.\n" * 9)
    _, poem = follow("An acrostic", "--max_steps 60 --rnn_size 32")
    assert [line[0] for line in poem.strip().split("\n")] == list("SEA")


def test_two_authors(follow):
    write("authors/frost.txt", FABLES.read_text("utf-8")[:9000].lower())
    write("authors/wilde.txt", FABLES.read_text("utf-8")[9000:18000].upper())
    _, one, mixed = follow("Two authors", "--max_steps 150 --rnn_size 32 --dropout 0")
    assert sum(map(str.islower, one)) > 10 * sum(map(str.isupper, one))
    assert len(mixed) > 50


def test_a_play(follow):
    names, lines = ["Jack", "Cecily", "Lane"] * 100, story(9000).splitlines()
    write(
        "play.txt",
        "".join(f"{name}.  {line}\n\n" for name, line in zip(names, lines, strict=False)),
    )
    _, scene, chosen = follow("A play", "--max_steps 100 --rnn_size 32")
    assert set(re.findall(r"(?m)^(\w+)\.  ", scene)) == set(names)
    assert set(re.findall(r"(?m)^(\w+)\.  ", chosen)) == {"Jack", "Cecily"}


def test_a_bot(follow):
    write("book.txt", story(6000))
    write("topics.txt", "The cat\nThe owl\n")
    follow("A bot", "--max_steps 100 --rnn_size 32")
    posts = [json.loads(line)["text"] for line in Path("posts.jsonl").read_text().splitlines()]
    assert [post[:7] for post in posts] == ["The cat"] * 3 + ["The owl"] * 3
    assert all(len(post) <= 140 and post.endswith(".") for post in posts)


def test_a_chat(follow):
    rng = random.Random(0)
    words = {"Ann": ["tea", "cake", "late", "cat"], "Bob": ["GYM", "RUN", "BUS", "SUN"]}
    chat = [(name, " ".join(rng.choices(words[name], k=5))) for name in list(words) * 150]
    write("chat.txt", "".join(f"3/1/24, 9:01 AM - {name}: {text}\n" for name, text in chat))
    *_, reply = follow("A chat", "--max_steps 100 --rnn_size 32")
    assert Path("turns.txt").read_text("utf-8").splitlines() == list(map(": ".join, chat))
    assert sorted(charrnn.load("save/chat").speakers) == ["Ann", "Bob"]
    assert (reply.count("\n"), reply.islower()) == (1, True)  # Only Ann writes in lower case.


def test_comparing_two_models(follow):
    write("book.txt", story(5000))
    *_, table = follow("Compare two models", "--max_steps 30 --rnn_size 16")
    best, other = sorted(charrnn.runs("save/lstm", "save/gru"))
    assert (best.rank, other.rank) == (1, 2)
    assert best.best_val_loss < other.best_val_loss
    assert table.index(best.path) < table.index(other.path)
    labels = {text.strip() for text in ElementTree.parse("loss.svg").getroot().itertext()}
    assert {"lstm", "gru"} <= {label.partition(" ")[0] for label in labels}
