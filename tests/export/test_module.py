"""The exported JavaScript module, in node."""

import itertools
import json
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import playwright
import pytest
from helpers import labelled_model, random_model, saved, write

import charrnn
from charrnn.inference.network import log_softmax
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.inference.potentials import Repetition
from charrnn.store.lookup import pretrained_models

NODE = next(Path(playwright.__file__).parent.glob("driver/node*"))  # Playwright brings its own.


@pytest.fixture
def evaluate(cli):
    """Return a function that evaluates an expression at the end of a model's module."""

    def run(model, expression):
        cli("export", "--save_dir", saved(model), "--output", "model.mjs")
        module = Path("model.mjs").read_text("utf-8")
        script = write("main.mjs", f"{module}\nconsole.log(JSON.stringify({expression}));")
        return json.loads(subprocess.run([NODE, script], capture_output=True, check=True).stdout)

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
    counts = Counter(evaluate(random_model(chars="abc"), samples))
    texts = list(map("".join, itertools.product("abc", repeat=4)))
    target = np.exp(
        [5 * score.log_prob for score in charrnn.load().score([f"a{t}" for t in texts])]
    )
    assert abs([counts[text] / 1500 for text in texts] - target / target.sum()).sum() / 2 < 0.07


def test_the_penalty_for_repetition_is_the_same_as_in_python(evaluate):
    text = (
        "It's a cat, it's A cat's  --- toy; it's a cat.\n春眠春眠、春眠 _x_ "
        + "y" * 50
        + " 😀 é é "
    )
    penalties = f"""(() => {{
        const repetition = new Repetition(data.search, 0.4);
        let [memory, penalty] = [repetition.startAfter("toy "), 0];
        return [...{json.dumps(text)}].map((char) => {{
            [memory, penalty] = repetition.advance(memory, char, -0.05);
            return -penalty;
        }});
    }})()"""
    repetition, expected = Repetition("toy ", 0.4), []
    state = repetition.start
    for char in text:
        state, log_factor = repetition.advance(state, char, -0.05)
        expected.append(log_factor)
    assert evaluate(random_model(), penalties) == pytest.approx(expected)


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
