"""The exported page, in a real browser."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import CELLS, random_model, saved, write
from playwright.sync_api import expect, sync_playwright
from random_cells import random_cell, tame_model

import charrnn
from charrnn.export import page as page_module
from charrnn.store.run_folder import RunFolder

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "</script><img src=x onerror=alert(1)><!--<script>{{script}}"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Open a file, which must raise no error and ask for nothing else."""
    page, problems = browser.new_page(viewport={"width": 375, "height": 700}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request))

    def open_file(path):
        page.goto(Path(path).resolve().as_uri())
        expect(page.locator("#write")).to_have_text("Write")
        return page

    yield open_file
    page.close()
    assert not problems


@pytest.fixture
def playground(cli, visit):
    def export(model, *flags):
        cli("export", "--save_dir", saved(model), "--format", "html", *flags)
        return visit("model.html")

    return export


def write_with_keyboard(page, prime, length, greedy=True):
    page.fill("#prime", prime)
    if greedy:
        page.press("#temperature", "Home")
    page.fill("#length", str(length))
    page.press("#length", "Enter")
    expect(page.locator("#write")).to_have_text("Write")
    return page.text_content("#written")


@pytest.mark.parametrize("cell", CELLS)
def test_the_browser_s_greedy_text_is_python_s(playground, cell):
    page = playground(random_model(cell, "ab<😀 \n"))
    expected = charrnn.load().generate("b😀 a", 40, sample=0)
    assert write_with_keyboard(page, "b😀 a", 40) == expected


@pytest.mark.parametrize("seed", range(12))
def test_the_browser_computes_any_cell(playground, seed):
    page, ids = playground(tame_model(random_cell(seed))), [0, 3, 1, 4, 2]
    logits = page.evaluate(
        """ids => {
            const network = new Network(JSON.parse(document.getElementById("data").textContent));
            const state = network.zeroState();
            return ids.map((id) => Array.from(network.step(id, state)));
        }""",
        ids,
    )
    network = charrnn.load()._network
    expected = network.read(np.array([ids]), network.zero_state(1))[0]
    np.testing.assert_allclose(logits, expected, atol=1e-4)


def test_odds_and_colours_are_the_model_s(playground):
    page, model = playground(random_model()), charrnn.load()
    page.fill("#temperature", "1")
    page.fill("#prime", "cab")
    best, odds = next(iter(model.next_probabilities("cab").items()))
    expect(page.locator("#odds button").first).to_contain_text(f"{100 * odds:.1f}%")
    page.press("#odds button >> nth=0", "Enter")
    assert page.text_content("#written") == "cab" + best
    page.fill("#prime", "cabX")
    expect(page.locator("#problem")).to_contain_text("X")

    page.fill("#passage", "ab cX\nba")
    bits = model.score("ab cX\nba").bits_per_char
    expect(page.locator("#colour-key")).to_contain_text(f"{bits:.2f} bits")
    page.select_option("#colour-by", "unit")
    page.select_option("#find", "line")
    expect(page.locator("#colour-key")).to_contain_text("correlation")
    state, ids = model._network.zero_state(1), model._saved.tokenizer.encode("a")
    model._network.step(ids, state)
    layer, unit = (int(page.input_value(name)) - 1 for name in ("#layer", "#unit"))
    assert page.get_attribute("#coloured span", "title") == f"{state[layer, 0, 0, unit]:.2f}"


def test_a_model_of_records_writes_whole_records(playground):
    page = playground(random_model(chars="ab", records=[]))
    assert re.fullmatch(r"(b[ab]*\n){6}b[ab]*", write_with_keyboard(page, "b", 7, greedy=False))


def test_markup_stays_text_and_fits_a_phone(playground, tmp_path):
    rows = [{"step": step, "train_loss": 3 - step / 10, "val_loss": 2.5} for step in (10, 20)]
    write("save/metrics.jsonl", "\n".join(map(json.dumps, rows)))
    write("save/samples.jsonl", json.dumps({"step": 20, "text": MARKUP}))
    page = playground(random_model(settings={"field": MARKUP}), "--title", MARKUP)
    page.fill("#passage", MARKUP)
    for place in ("h1", "#sample", "#coloured", "#settings dd >> nth=-1"):
        expect(page.locator(place)).to_have_text(MARKUP)
    assert (page.title(), page.locator("img").count()) == (MARKUP, 0)
    assert page.locator("#curves polyline").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert str(tmp_path) not in Path("model.html").read_text("utf-8")


def test_the_report_of_a_large_model_says_how_to_get_the_playground(visit, monkeypatch):
    monkeypatch.setattr(page_module, "MOST_REPORT_PARAMETERS", 100)
    page_module.write_report(RunFolder("."), random_model())
    page = visit("report.html")
    expect(page.locator("#playground")).to_be_hidden()
    expect(page.get_by_text("charrnn export --format html")).to_be_visible()
