"""Each of the package's models is chosen for its languages, and writes in them."""

import json
import re
from pathlib import Path

import pytest
from helpers import resolve, write

import charrnn
from charrnn.store.lookup import pretrained_models
from charrnn.training.defaults import Hardware

# These passages are model-written. Each comes with its model and its commonest words.
PASSAGES = {
    "English": (
        "starter",
        "My sister missed the last train, so she phoned me and I drove to the station to get her.",
        r"\b(the|and|to|of|a|I|was|it)\b",
    ),
    "German": (
        "european",
        "Meine Schwester hatte den letzten Zug verpasst, und so fuhr ich in der Nacht zum Bahnhof.",
        r"\b(der|die|und|ich|nicht|den|zu|sich|ein)\b",
    ),
    "French": (
        "european",
        "Ma sœur avait manqué le dernier train, et je suis allé la chercher à la gare en voiture.",
        r"\b(le|les|et|je|à|une|dans|pas|est|de)\b",
    ),
    "Russian": (
        "european",
        "Моя сестра опоздала на последний поезд, и ночью я поехал за ней на вокзал.",
        r"\b(и|в|не|на|я|что|с|он)\b",
    ),
    "Chinese": (
        "cjk",
        "我姐姐没有赶上最后一班火车，所以我夜里开车到车站去接她。",
        "[的了是我他这们]",
    ),
    "Japanese": (
        "cjk",
        "姉が終電に乗り遅れたので、私は夜中に車で駅まで迎えに行った。",
        "[のにはをた]",
    ),
}


@pytest.mark.parametrize("language", PASSAGES)
def test_a_text_starts_from_the_model_of_its_language(language):
    name, passage, _ = PASSAGES[language]
    assert resolve(Hardware(), data=write("t.txt", f"{passage}\n" * 20)).config.init_from == name
    assert language in pretrained_models()[name].card.languages


@pytest.mark.parametrize("language", PASSAGES)
def test_a_prompt_is_continued_in_its_language(language):
    name, passage, _ = PASSAGES[language]
    text = charrnn.load(name).generate(passage, n=600, seed=1)[len(passage) :]
    counts = {other: len(re.findall(common, text)) for other, (*_, common) in PASSAGES.items()}
    assert counts.pop(language) > 2 * max(counts.values())


@pytest.mark.parametrize(("name", "word"), [("european", "Mond"), ("cjk", "月亮")])
def test_constraints_and_exports_work_with_each_model(cli, name, word):
    assert word in cli("sample", "--save_dir", name, "--include", word, "-n", 40, "--seed", 1).out
    cli("export", "--save_dir", name, "--output", "m.onnx")
    assert set(word) < set(json.loads(Path("m.vocab.json").read_text("utf-8"))["vocabulary"])
