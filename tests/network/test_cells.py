"""Tests tracing, and compares every reader of a cell's operations with the original function."""

import dataclasses
import json
from pathlib import Path

import msgspec
import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from helpers import random_model, saved
from hypothesis import given, settings
from hypothesis import strategies as st
from random_cells import random_cell, random_function, seeds, swap_operands, tame_model

from charrnn import CharRNNError
from charrnn.cells import Cell, cell, sigmoid, tanh
from charrnn.cells.builtin import BUILTIN, lstm
from charrnn.export.onnx import to_onnx
from charrnn.inference.compiled_model import CompiledNetwork
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.network.reference import Reference as Model
from charrnn.store import model_file


def plain_network(function, model, ids, state):
    """Compute in float64 with the user's own function, without its list of operations."""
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
    return onnxruntime.InferenceSession(to_onnx(model)).run(None, {"ids": ids, "state": state})


def whole_and_by_steps(make):
    def run(model, ids, state):
        network = make(NumpyNetwork(model.architecture, model.weights))
        first, step = network.forward(ids[:, :2], state), network.step_fn(state)
        return np.concatenate(
            [first, *(step(column)[:, None].copy() for column in ids.T[2:])], 1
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
    assert [known.standard for known in BUILTIN.values()] == ["lstm", "gru", "rnn", "nas", None]


@cell(gates=4)
def reordered_lstm(x, r, h, c):
    i, f, g, o = (r[k] + x[k] for k in range(4))
    c = tanh(g) * sigmoid(i) + c * sigmoid(f)
    return tanh(c) * sigmoid(o), c


@given(name=st.sampled_from(["lstm", "gru", "rnn", "nas"]), indices=st.sets(st.integers(0, 60)))
def test_the_order_of_the_operands_of_plus_and_times_does_not_matter(name, indices):
    assert swap_operands(BUILTIN[name], indices).standard == name
    assert swap_operands(BUILTIN[name]).standard == name


def test_other_reorderings_are_not_standard():
    @cell(gates=3, biases=2)
    def reversed_minus(x, r, h):
        update, reset = sigmoid(x[0] + r[0]), sigmoid(x[1] + r[1])
        return update * h + (update - 1) * tanh(x[2] + reset * r[2])

    swapped_gates = cell(gates=4)(lambda x, r, h, c: lstm(x[::-1], r[::-1], h, c))
    swapped_outputs = dataclasses.replace(lstm, outputs=lstm.outputs[::-1])
    two_biases = dataclasses.replace(lstm, biases=2)
    for other in reversed_minus, swapped_gates, swapped_outputs, two_biases:
        assert other.standard is None


@pytest.mark.parametrize("reader", READERS)
def test_a_stored_reordered_lstm_keeps_its_operations_and_computes_an_lstm(reader):
    folder = saved(tame_model(reordered_lstm))
    model, _ = model_file.read_model(Path(folder, "model.safetensors"))
    stored = model.architecture.cell
    assert stored.standard == "lstm"
    assert stored.operations == reordered_lstm.operations != lstm.operations
    ids = np.random.default_rng(0).integers(5, size=(2, 5))
    state = np.zeros(model.architecture.state_shape(2), np.float32)
    expected = plain_network(lstm, model, ids, state)
    for actual, wanted in zip(READERS[reader](model, ids, state), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)


def test_initial_biases_survive_conversion_are_optional_and_do_not_count_in_equality():
    biased = cell(gates=4, initial_biases=[0, 2, 0, 0])(lambda x, r, h, c: lstm(x, r, h, c))
    assert (biased, hash(biased), biased.standard) == (lstm, hash(lstm), "lstm")
    values = json.loads(json.dumps(dataclasses.asdict(biased)))
    assert msgspec.convert(values, Cell).initial_biases == (0, 2, 0, 0)
    del values["initial_biases"]
    assert msgspec.convert(values, Cell).initial_biases is None


@pytest.mark.parametrize(
    ("biases", "stated"), [(1, (0, 1)), (1, ()), (1, 1.0), (1, ["a"]), (1, [np.nan]), (0, [1])]
)
def test_bad_initial_biases_are_refused(biases, stated):
    with pytest.raises(CharRNNError, match="initial_biases"):
        cell(1, biases, initial_biases=stated)(lambda x, r, h: x[0])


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
def test_a_tracing_error_names_the_line_and_the_allowed_operations(function):
    with pytest.raises(CharRNNError) as raised:
        cell(gates=1)(function)
    location, allowed = str(raised.value).splitlines()
    assert f"test_cells.py, line {function.__code__.co_firstlineno + 1}, `" in location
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
def test_a_function_that_is_not_a_cell_is_refused(function, problem):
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
        {"operations": [X, *(["tanh", [k], 0] for k in range(300))], "outputs": [300]},
        {"outputs": []},
        {"gates": 10**9},
        {"biases": 3},
        {"initial_biases": [0, 1]},
        {"initial_biases": [1e39]},
        {"name": "</script>"},
    ],
)
def test_the_cell_in_a_model_file_is_validated(refused, damage):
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
