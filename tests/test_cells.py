"""Tracing a cell, and every reader of its list of operations against the function itself."""

import dataclasses
import json

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from helpers import random_model, saved
from hypothesis import given, settings
from hypothesis import strategies as st
from random_cells import random_cell, random_function, seeds, tame_model

from charrnn import CharRNNError
from charrnn.cells import cell, sigmoid, tanh
from charrnn.cells.builtin import BUILTIN, lstm
from charrnn.export.onnx_graph import onnx_file
from charrnn.inference.compiled_network import CompiledNetwork
from charrnn.inference.numpy_network import NumpyNetwork
from charrnn.network.model import Model
from charrnn.store import model_file


def plain_network(function, model, ids, state):
    """In float64, by calling the user's own function and never its list."""
    sizes, weights, logits = model.architecture, model.weights, []
    state, gates = state.astype(np.float64), sizes.cell.gates
    for column in ids.T:
        inputs = weights["embedding"][column].astype(np.float64)
        for depth, parts in enumerate(state):
            bias = np.zeros((2, gates * sizes.rnn_size))
            bias[: sizes.cell.biases] = weights.get(f"layer{depth}.bias", 0)
            kernel = weights[f"layer{depth}.kernel"]
            x = inputs @ kernel + bias[0]
            r = parts[0] @ weights.get(f"layer{depth}.recurrent_kernel", kernel) + bias[1]
            parts[:] = np.array(function(np.split(x, gates, 1), np.split(r, gates, 1), *parts))
            inputs = inputs + parts[0] if sizes.skips(depth) else parts[0].copy()
        logits.append(inputs @ weights["head.kernel"] + weights["head.bias"])
    return np.stack(logits, axis=1), state


def on_keras(model, ids, state):
    network = Model(model.architecture)
    network.set_named_weights(model.weights)
    return network(ids, state)


def on_onnx(model, ids, state):
    return onnxruntime.InferenceSession(onnx_file(model)).run(None, {"ids": ids, "state": state})


def whole_and_by_steps(make):
    def run(model, ids, state):
        network = make(NumpyNetwork(model.architecture, model.weights))
        first, step = network.read(ids[:, :2], state), network.stepper(state)
        return np.concatenate(
            [first, *(step(each)[:, None].copy() for each in ids.T[2:])], 1
        ), state

    return run


READERS = {
    "keras": on_keras,
    "onnx": on_onnx,
    "numpy": whole_and_by_steps(lambda network: network),
    "kernel": whole_and_by_steps(CompiledNetwork),
}


@pytest.mark.parametrize("reader", READERS)
@settings(max_examples=20)
@given(seed=seeds, width=st.integers(1, 40), rows=st.integers(1, 7), skips=st.booleans())
def test_any_cell_computes_what_its_function_does(reader, seed, width, rows, skips):
    model, rng = tame_model(random_cell(seed), width, skips=skips), np.random.default_rng(seed)
    ids = rng.integers(5, size=(rows, 5))
    state = rng.uniform(-1, 1, model.architecture.state_shape(rows)).astype(np.float32)
    expected = plain_network(random_function(seed)[0], model, ids, state)
    for actual, wanted in zip(READERS[reader](model, ids, state), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)


def test_the_same_equations_are_the_same_cell_however_they_are_written():
    @cell(gates=4)
    def mine(x, r, h, c):
        show = sigmoid(x[3] + r[3])
        unused = tanh(h)  # noqa: F841
        c = sigmoid(x[1] + r[1]) * c + sigmoid(x[0] + r[0]) * tanh(x[2] + r[2])
        return show * tanh(c), c

    @cell(gates=4)
    def halved(x, r, h, c):
        h, c = lstm(x, r, h, c)
        return h / 2, c

    assert (mine, mine.standard) == (lstm, "lstm")
    assert dataclasses.replace(halved, name="lstm").standard is None
    assert [each.standard for each in BUILTIN.values()] == ["lstm", "gru", "rnn", "nas", None]


def with_if(x, r, h):
    if x[0] > 0:
        return h
    return x[0]


def with_exp(x, r, h):
    return np.exp(x[0])


def with_power(x, r, h):
    return x[0] ** 2


def with_another_gate(x, r, h):
    return x[1]


@pytest.mark.parametrize("function", [with_if, with_exp, with_power, with_another_gate])
def test_what_can_t_be_traced_is_named_with_its_line_and_what_is_allowed(function):
    with pytest.raises(CharRNNError) as raised:
        cell(gates=1)(function)
    place, allowed = str(raised.value).splitlines()
    assert f"test_cells.py, line {function.__code__.co_firstlineno + 1}, `" in place
    assert "+ - * /, numbers, and sigmoid, tanh and relu" in allowed


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda x, r: x[0], "must take x, r and h"),
        (lambda x, r, h, c: x[0], "2 part"),
        (lambda x, r, h: 1.0, "1 part"),
        (lambda x, r, h: h + r[0], "never reads x"),
        (lambda x, r, h: x[0] * float("nan"), "malformed"),
        (lambda x, r, h: sum(x[0] * n for n in range(999)), "more than 256"),
    ],
)
def test_a_function_that_is_no_cell_is_refused(function, problem):
    with pytest.raises(CharRNNError, match=problem):
        cell(gates=1)(function)


X, STATE = ["x", [], 0], ["state", [], 0]


@pytest.mark.parametrize(
    "damage",
    [
        {"operations": [X, ["alert(1)", [0], 0]], "outputs": [1]},
        {"operations": [X, ["__class__", [0], 0]], "outputs": [1]},
        {"operations": [X, ["tanh", [1], 0]], "outputs": [1]},
        {"operations": [X, ["tanh", [-1], 0]], "outputs": [1]},
        {"operations": [X, ["add", [0], 0]], "outputs": [1]},
        {"operations": [X, ["number", [], "1; rm"], ["add", [0, 1], 0]], "outputs": [2]},
        {"operations": [X, ["number", [], 1e39], ["add", [0, 1], 0]], "outputs": [2]},
        {"operations": [["x", [], 1]], "outputs": [0]},
        {"operations": [["x", [], 0.5]], "outputs": [0]},
        {"operations": [X, ["state", [], 1]], "outputs": [1]},
        {"operations": [X, STATE], "outputs": [2]},
        {"operations": [X, *(["tanh", [at], 0] for at in range(300))], "outputs": [300]},
        {"outputs": []},
        {"gates": 10**9},
        {"biases": 3},
        {"name": "</script>"},
    ],
)
def test_a_model_file_s_cell_is_checked(refused, damage):
    path = f"{saved(random_model('rnn'))}/model.safetensors"
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["charrnn"])
    header["cell"] |= damage
    tensors, text = safetensors.numpy.load_file(path), json.dumps(header)
    metadata = {"charrnn": text, "crc32": model_file._checksum(text, tensors)}
    safetensors.numpy.save_file(tensors, path, metadata)
    message = refused("sample")
    assert "is damaged" in message
    assert not [word for word in ("checksum", "tensor ") if word in message]
