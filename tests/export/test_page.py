"""The exported page, in real browsers."""

import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    CELLS,
    TINY,
    flags,
    labelled_model,
    noisy_words,
    random_model,
    saved,
    word_model,
    write,
)
from playwright.sync_api import expect, sync_playwright
from random_cells import random_cell, tame_model

import charrnn
from charrnn.data.cleaning import Cleaning
from charrnn.export import html as html_export
from charrnn.inference.training_text import TrainingText
from charrnn.store.run_folder import RunFolder

BROWSERS = {
    "chromium": shutil.which("chromium") or shutil.which("chromium-browser"),
    "firefox": shutil.which("firefox-esr") or shutil.which("firefox"),
}
# This drives an ordinary Firefox, in which Back loads a page again.
FIREFOX_OPTIONS = {
    "channel": "moz-firefox",
    "firefox_user_prefs": {"browser.sessionhistory.max_total_viewers": 0},
}
MARKUP = "</script><img src=x onerror=alert(1)><!--<script>{{script}}"


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    name = request.param
    if not BROWSERS[name]:
        pytest.skip(f"there is no {name} on the PATH")
    with sync_playwright() as playwright:
        options = FIREFOX_OPTIONS if name == "firefox" else {}
        browser = playwright[name].launch(executable_path=BROWSERS[name], **options)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Open a file, which must raise no error and request no other resource."""
    page, problems = browser.new_page(viewport={"width": 375, "height": 700}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))

    def check_request(request):
        if not (request.is_navigation_request() or request.url.startswith("blob:")):
            problems.append(request)

    page.on("request", check_request)

    def open_file(path, unfolds=True):
        page.goto(Path(path).resolve().as_uri())
        if page.is_visible("#playground"):
            expect(page.locator("#output")).to_have_attribute("aria-busy", "false", timeout=60_000)
        if unfolds:
            page.evaluate(
                "for (const fold of document.querySelectorAll('details')) fold.open = true"
            )
        return page

    yield open_file
    page.close()
    assert not problems


@pytest.fixture
def playground(cli, visit):
    def export(model, *words, unfolds=True):
        cli("export", "--save_dir", saved(model), "--format", "html", *words)
        return visit("model.html", unfolds)

    return export


def wait_until_done(page):
    expect(page.locator("#output")).not_to_have_attribute("aria-busy", "true", timeout=60_000)


def set_number(page, field, number):
    """In Firefox, `fill` appends to a number."""
    page.locator(field).evaluate("(field, number) => field.value = number", number)


def generate_with_keyboard(page, prompt, length, greedy=True):
    page.fill("#prompt", prompt)
    if greedy:
        page.press("#temperature", "Home")
    set_number(page, "#length", length)
    page.press("#length", "Enter")
    wait_until_done(page)
    return page.input_value("#output")


def press(page, button):
    page.click(button)
    wait_until_done(page)
    return page.input_value("#output")


@pytest.mark.parametrize("cell", CELLS)
def test_greedy_text_is_the_same_in_the_browser_and_in_python(playground, cell):
    page = playground(random_model(cell, "ab<😀 \n"))
    expected = charrnn.load().generate("b😀 a", 40, sample=0)
    assert generate_with_keyboard(page, "b😀 a", 40) == expected


@pytest.mark.parametrize("seed", range(12))
def test_the_browser_computes_any_cell(playground, seed):
    page, ids = playground(tame_model(random_cell(seed))), [0, 3, 1, 4, 2]
    logits = page.evaluate(
        """ids => {
            const network = new Network(JSON.parse(document.getElementById("data").textContent));
            const state = network.zeroState();
            return ids.map((id) => Array.from(network.step([id], [state])[0]));
        }""",
        ids,
    )
    network = charrnn.load()._network
    expected = network.forward(np.array([ids]), network.zero_state(1))[0]
    np.testing.assert_allclose(logits, expected, atol=1e-4)


def test_probabilities_and_colors_match_the_model(playground):
    page, model = playground(random_model()), charrnn.load()
    page.fill("#temperature", "1")
    page.fill("#prompt", "cab")
    best, prob = next(iter(model.next_probabilities("cab").items()))
    expect(page.locator("#probs button").first).to_contain_text(f"{100 * prob:.1f}%")
    expect(page.locator("#probs-name")).to_contain_text("temperature 1.00")
    page.press("#probs button >> nth=0", "Enter")
    expect(page.locator("#prompt")).to_have_value(f"cab{best}")
    page.fill("#output", "cab")
    page.press("#probs button >> nth=0", "Enter")
    expect(page.locator("#output")).to_have_value(f"cab{best}")

    page.fill("#passage", "ab cX\nba")
    bits = model.score("ab cX\nba").bits_per_char
    expect(page.locator("#color-caption")).to_contain_text(f"{bits:.2f} bits")
    page.select_option("#color-by", "unit")
    page.select_option("#find", "line")
    expect(page.locator("#color-caption")).to_contain_text("not enough")
    page.fill("#passage", "ab cX\nba" * 30)
    expect(page.locator("#color-caption")).to_contain_text("correlation")
    state, ids = model._network.zero_state(1), model._saved.tokenizer.encode("a")
    model._network.step(ids, state)
    layer, unit = (int(page.input_value(name)) - 1 for name in ("#layer", "#unit"))
    page.click("#colored span >> nth=0")
    expect(page.locator("#readout")).to_have_text(f"a: {state[layer, 0, 0, unit]:.2f}")
    page.press("#colored", "ArrowRight")
    expect(page.locator("#readout")).to_contain_text("b: ")

    page.select_option("#find", "brackets")
    expect(page.locator("#color-caption")).to_contain_text("doesn't know brackets")
    page.fill("#unit", "99")
    expect(page.locator("#color-caption")).to_contain_text("a unit from 1 to 12")


def test_a_page_opens_with_a_title_a_button_and_the_text_on_a_phone(playground):
    page = playground(random_model(), "--title", "My poems", unfolds=False)
    assert page.locator(":is(button, input, select, textarea):visible").count() == 2
    for selector in "h1", "#generate", "#output":
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    opening = page.input_value("#output")
    assert len(opening) >= 400 and opening not in press(page, "#generate")
    page.fill("#output", "my own words")
    expect(page.locator("#undo")).to_be_visible()
    expect(page.get_by_text("Particles are continuations")).to_be_visible()


def test_text_is_continued_and_never_thrown_away(playground):
    page, model = playground(random_model()), charrnn.load()
    first = generate_with_keyboard(page, "ab", 20)
    assert press(page, "#continue") == model.generate("ab", 40, sample=0)
    page.fill("#output", first + "cc")
    assert (edited := press(page, "#continue")) == model.generate(first + "cc", 20, sample=0)
    page.fill("#prompt", "c")
    assert page.input_value("#output") == edited
    assert press(page, "#generate") == model.generate("c", 20, sample=0)
    assert press(page, "#undo") == edited


def test_the_status_and_the_inspector_describe_the_text_in_the_box(playground):
    page = playground(random_model())
    text = press(page, "#generate")
    assert press(page, "#generate") != text
    assert press(page, "#undo") == text == page.input_value("#passage")
    page.fill("#seed", re.search(r"\d+", page.text_content("#status"))[0])
    assert press(page, "#generate") == text
    page.fill("#output", "typed")
    expect(page.locator("#status")).to_be_empty()


def test_the_text_can_be_copied(playground):
    page = playground(random_model())
    page.press("#copy", "Enter")
    expect(page.locator("#status")).to_have_text("Copied.")
    page.press("#prompt", "ControlOrMeta+v")
    expect(page.locator("#prompt")).to_have_value(page.input_value("#output"))


def test_the_text_is_as_it_was_left_after_back(playground):
    page = playground(random_model())
    page.fill("#output", "a cab")
    page.fill("#passage", "abba")
    page.goto(write("other.html", "<!doctype html><meta charset=utf-8>").resolve().as_uri())
    page.evaluate("history.back()")
    expect(page.locator("#colored")).to_have_text("abba")
    wait_until_done(page)
    assert (page.input_value("#output"), page.input_value("#passage")) == ("a cab", "abba")


def test_a_long_search_shows_its_progress_and_composing_stops_it(playground):
    page = playground(random_model(size=100))
    set_number(page, "#particles", 1000)
    page.click("#generate")
    expect(page.locator("#status")).to_have_text("Generating…")
    expect(page.locator("#progress")).to_have_attribute("value", re.compile(r"0\.\d"))
    page.dispatch_event("#output", "compositionstart")
    expect(page.locator("#generate")).to_have_text("Generate", timeout=500)
    expect(page.locator("#progress")).to_be_hidden()


def test_the_inspector_reads_text_as_the_prompt_does_and_knows_unicode_pairs(playground):
    page = playground(random_model(chars='ab "()「」'))
    page.fill("#passage", "“ab” （a）")
    bits = charrnn.load().score('"ab" (a)').bits_per_char
    expect(page.locator("#color-caption")).to_contain_text(f"{bits:.2f} bits")
    page.select_option("#color-by", "unit")
    for feature, text in ("quotes", "「ab」 "), ("quotes", "“ab” "), ("brackets", "（ab） "):
        page.select_option("#find", feature)
        page.fill("#passage", text)
        expect(page.locator("#color-caption")).to_contain_text("not enough")
        page.fill("#passage", text * 50)
        expect(page.locator("#color-caption")).to_contain_text("strongest correlation")


def test_a_frame_that_forbids_workers_still_generates(playground, browser):
    playground(random_model())
    policy = """<meta http-equiv="Content-Security-Policy" content="worker-src 'none'">"""
    source = html.escape(Path("model.html").read_text("utf-8"))
    host = write("host.html", f'<meta charset=utf-8>{policy}<iframe srcdoc="{source}"></iframe>')
    with browser.new_page() as page:
        page.goto(host.resolve().as_uri())
        expect(page.frame_locator("iframe").locator("#output")).to_have_value(
            re.compile(r"[\s\S]{400}")
        )


def test_selecting_scrolling_and_stopping_work_during_generation(playground):
    page = playground(random_model(size=100))
    page.fill("#length", "100000")
    page.click("#generate")
    page.wait_for_timeout(300)
    page.evaluate("output.setSelectionRange(3, 9); output.scrollTop = 0")
    page.fill("#length", "")
    page.wait_for_timeout(300)
    text = press(page, "#generate")
    selection = page.evaluate("[output.selectionStart, output.selectionEnd, output.scrollTop]")
    assert (selection, page.input_value("#output")) == ([3, 9, 0], text)
    assert 0 < len(text) < 100_000 and page.input_value("#passage") == text


def test_an_unknown_character_is_explained_and_kept_but_not_while_composing(playground):
    page = playground(random_model(chars="ma' "))
    page.fill("#prompt", "ma")
    page.locator("#prompt").evaluate(
        """field => {
            field.value += "ni";
            field.dispatchEvent(new InputEvent("input", { isComposing: true }));
        }"""
    )
    assert (page.input_value("#prompt"), page.text_content("#unknown")) == ("mani", "")

    typed = "Ma\u2019😀\u3000"
    assert generate_with_keyboard(page, typed, 9) == charrnn.load().generate(typed, 9, sample=0)
    page.fill("#output", typed)
    for hint in ("reads “M” as “m”", "skips “😀”", "a wide space as a space"):
        expect(page.locator("#unknown")).to_contain_text(hint)


def test_a_seed_gives_the_same_text_after_a_reload_and_replaces_the_opening(playground, visit):
    page, texts = playground(random_model()), []
    for _ in range(2):
        assert page.input_value("#particles") == "12"
        opening = page.input_value("#output")
        page.fill("#seed", "7")
        texts.append(press(page, "#generate"))
        assert len(opening) >= 400 and opening not in texts[-1]
        visit("model.html")
    assert texts[0] == texts[1]


def test_undo_gives_another_try_from_the_prompt_and_redo_brings_typed_text_back(playground):
    page = playground(random_model())
    page.fill("#prompt", "cab")
    page.fill("#length", "30")
    first = press(page, "#generate")
    press(page, "#undo")
    second = press(page, "#generate")
    assert (first[:3], second[:3], len(second)) == ("cab", "cab", 33) and first != second
    page.fill("#output", second + " my own words")
    assert "my own words" not in press(page, "#undo")
    assert press(page, "#redo") == second + " my own words"


@pytest.mark.parametrize(
    ("field", "value", "allowed"),
    [
        ("#seed", "-1", "0 to 4,294,967,295"),
        ("#seed", "1.5", "0 to 4,294,967,295"),
        ("#length", "0", "1 to 100,000"),
        ("#length", "100001", "1 to 100,000"),
    ],
)
def test_a_wrong_number_gets_its_range(playground, field, value, allowed):
    page = playground(random_model())
    opening = page.input_value("#output")
    page.fill(field, value)
    assert press(page, "#generate") == opening
    expect(page.locator("#problem")).to_contain_text(allowed)


def test_enter_and_a_double_click_generate_into_view(playground):
    page = playground(random_model())
    page.fill("#length", "3000")
    page.fill("#prompt", "ab")
    page.press("#prompt", "Enter")
    wait_until_done(page)
    expect(page.locator("#output")).to_be_in_viewport(ratio=0.9)
    page.locator("#generate").dispatch_event("click", {"detail": 1})
    page.locator("#generate").dispatch_event("click", {"detail": 2})
    wait_until_done(page)
    assert len(page.input_value("#output")) == 3002


def test_the_pages_of_a_sweep_link_to_each_other_and_fit_a_phone(cli, visit, text_file):
    cli("sweep", "--data", text_file, "--rnn_size", 8, 16, "--max_steps", 20, "--save_dir", "sweep")
    page = visit(next(Path("sweep").glob("*8*/report.html")))
    assert page.title() == "Sweep: rnn_size=8"
    page.click("nav a")
    expect(page.locator("table a")).to_have_count(2)
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator("svg text", has_text="Training steps").bounding_box()["height"] >= 12


def test_records_are_distinct_and_whole(playground):
    page = playground(random_model(chars="ab", records=["b", "ba", "bb"]))
    page.fill("#temperature", "2")
    page.fill("#seed", "1")
    records = generate_with_keyboard(page, "b", 10, greedy=False).split("\n")
    assert len(set(records)) == len(records) == 10
    assert all(re.fullmatch("b[ab]*", record) for record in records)
    assert len(set(press(page, "#continue").split("\n"))) == 20
    expect(page.locator("#status")).to_have_text("The last part was added with seed 1.")
    assert "new record" not in page.inner_text("main")


def test_a_label_can_be_chosen(playground):
    page, model = playground(labelled_model()), charrnn.load()
    page.fill("#temperature", "1")
    for label in model.labels:
        page.select_option("#label", label)
        probs = [model.next_probabilities("", label)[token] for token in ("a", "b", "<end>")]
        prob = max(probs) / sum(probs)
        expect(page.locator("#probs button").first).to_contain_text(f"{100 * prob:.1f}%")


def test_the_output_of_a_byte_level_model_is_decoded(playground):
    page = playground(random_model(chars="a\xc3\xa9", cleaning=Cleaning(raw_bytes=True)))
    page.fill("#prompt", "a")
    page.click("#probs button:has-text('byte C3')")
    page.click("#probs button:has-text('é')")
    expect(page.locator("#prompt")).to_have_value("aé")
    page.fill("#passage", "aé")
    expect(page.locator("#colored span")).to_have_text(["a", "é"])


def test_the_report_has_the_metrics_and_marks_the_best_step(visit):
    run = {"max_steps": 120, "val_every": 20, "val_frac": 0.2, "test_frac": 0.2, "dropout": 0}
    _, history = charrnn.train(data=write("t.txt", noisy_words(400)), verbose=False, **run, **TINY)
    best = min(history, key=lambda row: row.get("val_loss", 99))["step"]
    page = visit("save/report.html")
    test_loss = charrnn.runs()[0].test_loss
    for fact in ("120 steps", f"step {best}, the best", f"Test loss{test_loss:.3f}"):
        expect(page.locator("#facts")).to_contain_text(fact)
    assert (best < 120, page.locator("#curves .best").count()) == (True, 1)
    expect(page.locator("#sample-step")).to_contain_text(f"step {best},")
    for name in ("Temperature", "Sample at"):
        expect(page.get_by_role("slider", name=name)).to_be_visible()


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_the_chart_is_readable_on_a_phone_and_follows_the_slider(visit, text_file, theme):
    charrnn.train(data=text_file, verbose=False, max_steps=60, val_every=20, **TINY)
    page = visit("save/report.html")
    page.emulate_media(color_scheme=theme)
    title = page.locator("#curves text", has_text="Training steps")
    assert title.bounding_box()["height"] >= 12
    hint_color = page.evaluate("getComputedStyle(document.querySelector('.hint')).color")
    expect(title).to_have_css("fill", hint_color)

    def center(selector):
        box = page.locator(selector).bounding_box()
        return box["x"] + box["width"] / 2

    assert center("#step-marker") == pytest.approx(center("#curves .best"), abs=1)
    page.press("#sample-choice", "Home")
    expect(page.locator("#sample-step")).to_contain_text("step 20,")
    assert center("#step-marker") == pytest.approx(center("#curves text:text-is('20')"), abs=1)


def test_markup_stays_text_and_fits_a_phone(cli, visit, text_file, tmp_path):
    cli("train", "--data", text_file, *flags(**TINY, max_steps=20))
    write("save/samples.jsonl", json.dumps({"step": 20, "text": MARKUP, "redacted": True}))
    cli("export", "--format", "html", "--title", MARKUP, "--public")
    page = visit("model.html")
    page.fill("#passage", MARKUP)
    for selector in ("h1", "#sample", "#colored"):
        expect(page.locator(selector)).to_have_text(MARKUP)
    assert (page.title(), page.locator("img").count()) == (MARKUP, 0)
    assert page.locator("#curves polyline").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert str(tmp_path) not in Path("model.html").read_text("utf-8")


def test_the_report_of_a_large_model_says_how_to_get_the_playground(visit, monkeypatch):
    monkeypatch.setattr(html_export, "MAX_REPORT_PARAMETERS", 100)
    model = random_model()
    html_export.write_report(RunFolder("."), model, TrainingText(model, []), recites=False)
    page = visit("report.html")
    expect(page.locator("#playground")).to_be_hidden()
    expect(page.locator("#too-large")).to_be_visible()


def test_a_word_level_model_generates_and_scores(playground):
    page, model = playground(word_model()), charrnn.LanguageModel(word_model())
    assert generate_with_keyboard(page, "The act", 30) == model.generate(
        "The act", 30, temperature=0
    )
    assert generate_with_keyboard(page, "The ", 5) == model.generate("The", 5, temperature=0)
    assert page.title() == "A word-level RNN"
    page.fill("#passage", "The cat, act\n")
    bits = model.score("The cat, act\n").bits_per_char
    expect(page.locator("#color-caption")).to_contain_text(f"{bits:.2f} bits per character")
    assert page.locator("#colored span").all_text_contents() == ["The", " cat", ",", " act", "\n"]
