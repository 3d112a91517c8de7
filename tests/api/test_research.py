"""Training on strings, stopping from a callback, inspecting a model, and notebooks."""

from pathlib import Path

import nbformat
import numpy as np
import pytest
from helpers import ROOT, TINY, labelled_model, random_model, record, story
from nbclient import NotebookClient

import charrnn
from charrnn import CharRNNError, LanguageModel
from charrnn.events import Stepped, Stopped


def test_a_callback_stops_a_run_of_strings_which_then_resumes(monkeypatch, tmp_path):
    reasons = []

    def stop(event):
        reasons.extend([event.reason] if isinstance(event, Stopped) else [])
        if isinstance(event, Stepped) and event.step == 10:
            raise charrnn.StopTraining

    lines = story(3000).splitlines()
    texts, labels = iter([*lines, None]), ["cat" in line for line in [*lines, ""]]
    model, history = charrnn.train(
        texts=texts, labels=labels, max_steps=20, callbacks=[stop], **TINY
    )
    assert (reasons, history[-1]["step"], record()["step"]) == (["callback"], 10, 10)
    assert set(model.labels) == {"True", "False"}
    monkeypatch.setenv("CHARRNN_CACHE_DIR", str(tmp_path / "another cache"))
    assert charrnn.train(resume=True).history[-1]["step"] == 20


def test_a_string_is_continuous_text():
    assert not charrnn.train(texts=story(900), max_steps=1, **TINY).model.has_records


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": story(9000)}, "go in texts="),
        ({"data": "a" * 300}, "go in texts="),
        ({"data": ["ann", "bo"]}, "go in texts="),
        ({"texts": Path("t.txt")}, "goes in data="),
        ({"texts": ["a"], "data": "t.txt"}, "for files"),
        ({"texts": ["a", 1]}, r"texts\[1\] is a int"),
        ({"texts": ["a", "b"], "labels": [1]}, "differ in length"),
        ({"texts": "ab", "labels": [1, 2]}, "one label for each"),
        ({"texts": []}, "empty"),
        ({"labels": [1]}, "texts="),
    ],
    ids=lambda value: str(value)[:30],
)
def test_wrong_arguments_for_strings_are_refused(arguments, message):
    with pytest.raises(CharRNNError, match=message) as caught:
        charrnn.train(**arguments)
    assert len(str(caught.value)) < 200
    assert not Path("save").exists()


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_inspect_gives_what_the_model_computes(cell):
    model = LanguageModel(random_model(cell, skips=False))
    tokens, loss, hidden = model.inspect("ab ?ca")
    assert (tokens, hidden.shape) == (list("ab ca"), (2, 5, 12))
    assert np.isnan(loss[0])
    assert loss[1:].mean() == pytest.approx(model.score("ab ca").loss, 1e-5)
    exps = np.exp(hidden[-1, 2] @ model.weights["head.kernel"] + model.weights["head.bias"])
    assert exps[2] / exps.sum() == pytest.approx(model.next_probabilities("ab ")["c"], 1e-4)
    model.weights["head.bias"][:] = 0
    assert model.weights["head.bias"].any()


@pytest.mark.parametrize("saved", [random_model(), random_model(records=[]), labelled_model()])
def test_an_embedding_does_not_depend_on_the_other_texts(saved):
    model, texts = LanguageModel(saved), ["abba", "b", "ab" * 9]
    expected = [model.inspect(text).hidden[-1].mean(axis=0) for text in texts]
    np.testing.assert_allclose(model.embed(texts), expected, atol=1e-5)
    np.testing.assert_allclose(model.embed("b"), expected[1], atol=1e-5)
    assert model.embed([]).shape == (0, 12)
    assert np.isfinite(model.embed(["", "?"])).all()


def test_the_notebook_shows_one_progress_bar_and_the_html_report(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(ROOT / "docs/example.ipynb", 4)
    NotebookClient(notebook, timeout=900).execute()
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    (bar,) = [output.data for output in outputs[1] if output.output_type == "display_data"]
    assert '<progress value="1.000">' in bar["text/html"]
    assert "best validation loss" in bar["text/plain"]
    assert outputs[2][0].text.startswith("THE CAT AND THE")
    assert 'srcdoc="&lt;!doctype html&gt;' in outputs[-1][0].data["text/html"]
