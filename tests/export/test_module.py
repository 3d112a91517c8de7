"""The exported JavaScript module, in node."""

import itertools
import json
import random
import re
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import playwright
import pytest
from helpers import NO_NOISE, labelled_model, random_model, saved, story, write

import charrnn
from charrnn.inference.network import log_softmax
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.inference.voice import Lexicon, Voice
from charrnn.store.lookup import pretrained_models

NODE = next(Path(playwright.__file__).parent.glob("driver/node*"))  # Playwright brings its own.


def run_module(expression):
    module = Path("model.mjs").read_text("utf-8")
    script = write("main.mjs", f"{module}\nconsole.log(JSON.stringify({expression}));")
    return json.loads(subprocess.run([NODE, script], capture_output=True, check=True).stdout)


@pytest.fixture
def evaluate(cli):
    """Return a function that evaluates an expression at the end of a model's module."""

    def run(model, expression):
        cli("export", "--save_dir", saved(model), "--output", "model.mjs")
        return run_module(expression)

    return run


def test_the_module_can_be_imported(cli):
    cli("export", "--save_dir", saved(random_model()), "--format", "js")
    script = """import { generate, stream } from "./model.mjs";
        const pieces = [...stream("ab", { seed: 1, n: 900 })];
        console.log(JSON.stringify([pieces, generate("ab", { seed: 1, n: 900 }), generate("ab", { n: 30, temperature: 0 })]));
    """  # noqa: E501
    output = subprocess.run([NODE, write("main.mjs", script)], capture_output=True, check=True)
    pieces, whole, greedy = json.loads(output.stdout)
    assert ("".join(pieces), len(whole), len(pieces) > 3) == (whole, 902, True)
    assert greedy == charrnn.load().generate("ab", 30, temperature=0)


def test_the_search_approaches_the_sharpened_distribution(evaluate):
    options = "{ seed, n: 4, particles: 32, temperature: 0.2 }"
    samples = f'Array.from({{ length: 1500 }}, (_, seed) => generate("", {options}))'
    samples = f"(Voice.prototype.bias = () => [0, 0, 0], {samples})"
    counts = Counter(evaluate(random_model(chars="abc"), samples))
    texts = list(map("".join, itertools.product("abc", repeat=4)))
    target = np.exp(
        [5 * score.log_prob for score in charrnn.load().score([f"a{t}" for t in texts])]
    )
    assert abs([counts[text] / 1500 for text in texts] - target / target.sum()).sum() / 2 < 0.07


@pytest.fixture
def evaluate_run(cli):
    """Like `evaluate`, for a model that is trained on a text."""

    def run(text, expression, **options):
        sizes = {"rnn_size": 32, "batch_size": 10, "seq_length": 30, "max_steps": 150}
        charrnn.train(data=write("t.txt", text), seed=1, verbose=False, **sizes | options)
        cli("export", "--output", "model.mjs", "--public")
        return run_module(expression)

    return run


def test_the_voice_is_the_same_as_in_python(evaluate_run):
    text = "The Cat, the  owl's\n\ncats. 春眠春 _x_ Zed é é the the the"
    terms = f"""(() => {{
        const [[, style]] = data.search.styles;
        const voice = new Voice(style, model.tokenizer, data.search.voice, 0.4, () => 0.25);
        let state = voice.startAfter("the dog ");
        return [style, [...{json.dumps(text)}].map((char) => voice.bias((state = voice.advance(state, char))))];
    }})()"""  # noqa: E501
    style, actual = evaluate_run(story(2000) + text * 5 + " rare", terms, max_steps=1)
    assert "rare" not in style["words"] and "春" in style["words"]
    counts = dict(zip(style["words"], style["frequencies"], strict=True))
    voice = Voice(Lexicon(counts, charrnn.load()._saved.tokenizer), "the dog ", 0.4, NO_NOISE)
    state = voice.start
    for char, row in zip(text, actual, strict=True):
        state, _ = voice.advance(state, 0, char)
        np.testing.assert_allclose(row, voice.bias([state])[0], atol=1e-3)


def test_records_have_the_words_the_lengths_and_the_form_of_python_s(evaluate_run):
    rng, words = random.Random(0), ["sun", "moon", "rain", "wind", "stone", "river", "field"]
    weights = 1 / np.arange(1, 8)
    lines = [f"<{' '.join(rng.choices(words, weights, k=rng.randint(4, 12)))}>" for _ in range(400)]
    records = '[...model.records(model.request("", { seed: 1 }), 60, new Set())].filter(Boolean)'
    ours = evaluate_run("\n".join(lines), records, records="line")
    for samples in ours, charrnn.load().generate(num_samples=60, seed=1, allow_copies=True):
        counts = Counter(re.findall(r"\w+", " ".join(samples)))
        shares = [counts[word] / counts.total() for word in words]
        assert abs(shares - weights / weights.sum()).sum() < 0.2
        assert 0.75 < np.mean([*map(len, samples)]) / np.mean([*map(len, lines)]) < 1.3
        assert all(re.fullmatch(r"<[\w ]+>", sample) for sample in samples)


def test_lengths_and_excluded_words(evaluate_run):
    options = '{ seed, minLength: 40, maxLength: 90, exclude: ["Cat", "the owl"] }'
    samples = f'[1, 2, 3, 4].map((seed) => generate("The ", {options}))'
    for text in evaluate_run(story(8000), samples):
        assert 40 <= len(text) <= 90 and text.endswith(".")
        assert not re.search(r"(?i)\b(cat|the owl)\b", text)


def test_a_default_sample_ends_with_a_sentence(evaluate):
    text = evaluate(random_model(chars="ab .\n"), 'generate("", { seed: 1 })')
    assert 400 <= len(text) < 800 and text[0] != "\n"


def test_labels_and_wrong_options(evaluate):
    wrong = """[{ label: "three" }, { length: 5 }, { seed: -1 }].map((options) => {
        try { generate("", options); } catch (error) { return error.message; }
    })"""
    record, labels, errors = evaluate(
        labelled_model(), f'[generate("a", {{ label: "one" }}), labels, {wrong}]'
    )
    assert (record[0], set(record) <= {"a", "b"}, labels) == ("a", True, ["one", "<i>two"])
    assert [error.split()[0] for error in errors] == ["label", "There", "seed"]


@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (5, 8), (37, 300)])
def test_the_matmul_is_right_with_and_without_webassembly(evaluate, depth, columns):
    rng = np.random.default_rng(0)
    x, matrix, bias = (rng.normal(size=size) for size in [(7, depth), (depth, columns), columns])
    products = f"""[WebAssembly, undefined].map((available) => {{
        globalThis.WebAssembly = available;
        const matrices = new Matrices({{ a: [], b: {matrix.ravel().tolist()} }}, {depth});
        const rows = (count) => matrices.linear({x.tolist()}.slice(0, count), "b", {bias.tolist()});
        return ["memory" in matrices.tiles, [1, 2, 7].flatMap(rows).map((row) => [...row])];
    }})"""
    (is_compiled, fast), (is_also_compiled, plain) = evaluate(random_model(), products)
    assert (is_compiled, is_also_compiled) == (True, False)
    expected = x[[0, 0, 1, *range(7)]] @ matrix + bias
    np.testing.assert_allclose([fast, plain], [expected, expected], atol=1e-4)


def test_a_large_model_takes_under_two_bytes_a_weight_and_predicts_the_same(evaluate):
    model, text = pretrained_models()["starter"], "It was a dark night, and nobody came."
    log_probs = f"""(() => {{
        const decoder = Decoder.start(model.network, model.tokenizer);
        return [...{json.dumps(text)}].map((char) => [...decoder.feed(model.tokenizer.ids.get(char)).probs]);
    }})()"""  # noqa: E501
    actual = np.log(evaluate(model, log_probs))
    network = NumpyNetwork(model.architecture, model.weights)
    logits = network.forward(model.tokenizer.encode(text)[None], network.zero_state(1))
    expected = log_softmax(logits[0])
    assert 0 < (np.exp(expected) * (expected - actual)).sum(axis=1).mean() < 1e-3
    assert Path("model.mjs").stat().st_size < 1.6 * model.parameters
