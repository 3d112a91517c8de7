import dataclasses
import zipfile
from types import SimpleNamespace

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import CELLS, random_model
from random_cells import swap_operands

from charrnn.architecture import Architecture
from charrnn.backends.tensorflow import SeededMasks
from charrnn.cells.builtin import BUILTIN
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.network.base import seeded
from charrnn.network.layers import RNN, Dropout, TracedCell, recurrent_layer
from model import Model


@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize("cell", CELLS)
def test_numpy_and_keras_give_the_same_logits_and_state(cell, skips):
    saved = random_model(cell, skips=skips)
    keras_model, network = (
        Model(saved.architecture),
        NumpyNetwork(saved.architecture, saved.weights),
    )
    keras_model.set_named_weights(saved.weights)
    rng = np.random.default_rng(1)
    ids = rng.integers(5, size=(3, 7))
    start = rng.uniform(-1, 1, saved.architecture.state_shape(3)).astype(np.float32)
    logits, state = keras_model(ids, start)

    read, stepped = start.copy(), start.copy()
    np.testing.assert_allclose(network.forward(ids, read), logits, atol=1e-4)
    steps = [network.step(column, stepped).copy() for column in ids.T]
    np.testing.assert_allclose(np.stack(steps, axis=1), logits, atol=1e-4)
    np.testing.assert_allclose(read, state, atol=1e-4)
    np.testing.assert_allclose(stepped, state, atol=1e-4)


def test_char_rnn_tensorflow_arguments_build_a_model_whose_state_carries_the_past():
    model = Model(SimpleNamespace(model="lstm", rnn_size=8, num_layers=2, vocab_size=5))
    ids = np.array([[0, 1, 2, 3, 4, 0]])
    whole, _ = model(ids)
    _, state = model(ids[:, :3])
    np.testing.assert_allclose(model(ids[:, 3:], state)[0], whole[:, 3:], atol=1e-6)
    assert not np.allclose(model(ids[:, 3:])[0], whole[:, 3:], atol=1e-3)


@pytest.mark.parametrize("cell", ["lstm", "nas"])
def test_keras_saves_and_loads_the_model(cell):
    model, ids = Model(random_model(cell).architecture), np.array([[0, 1, 2]])
    model.save("m.keras")
    np.testing.assert_array_equal(keras.saving.load_model("m.keras")(ids)[0], model(ids)[0])


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_our_equations_match_the_keras_layers(cell):
    own, traced = recurrent_layer(BUILTIN[cell], 6), RNN(TracedCell(BUILTIN[cell], 6), True, True)
    traced.equations, rng = BUILTIN[cell], np.random.default_rng(0)
    assert isinstance(own, keras.layers.LSTM | keras.layers.GRU | keras.layers.SimpleRNN)
    shapes = (3, 4, 5), (BUILTIN[cell].state_parts, 3, 6)
    inputs = [tf.constant(rng.normal(size=shape), tf.float32) for shape in shapes]
    own(*inputs), traced(*inputs)
    own.set_weights([rng.normal(size=weight.shape) for weight in own.weights])
    traced.set_weights(own.get_weights())
    for actual, expected in zip(traced(*inputs), own(*inputs), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_dropout_keeps_the_mean_and_differs_by_step_layer_and_seed():
    ones = tf.ones([20, 20, 20])

    def masks(**settings):
        dropout = Dropout(SeededMasks(**settings), output_rate=0.25)
        return [dropout.output(ones).numpy() for _ in range(2)]

    first, second = masks(seed=1, step=5)
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert first.mean() == pytest.approx(1, abs=0.03)
    np.testing.assert_array_equal(masks(seed=1, step=5)[0], first)
    for other in (second, masks(seed=1, step=6)[0], masks(seed=2, step=5)[0]):
        assert (other != first).mean() > 0.3


@pytest.mark.parametrize("cell", CELLS)
def test_gates_that_saturate_stay_finite_in_numpy(cell):
    saved = random_model(cell)
    network = NumpyNetwork(saved.architecture, {name: 100 * w for name, w in saved.weights.items()})
    ids, state = np.arange(5)[None], network.zero_state(1)
    assert np.isfinite(network.forward(ids, state)).all()
    assert np.isfinite(network.step(ids[0, :1], state)).all()


def initial_weights(cell):
    with seeded(1):
        return Model(Architecture(cell, 2, 1, 5)).named_weights()


@pytest.mark.parametrize("name", ["lstm", "gru", "rnn"])
def test_a_reordered_cell_gets_the_keras_layer_and_the_same_initial_weights(name):
    standard, reordered = BUILTIN[name], swap_operands(BUILTIN[name])
    assert isinstance(recurrent_layer(reordered, 2), type(recurrent_layer(standard, 2)))
    np.testing.assert_equal(initial_weights(reordered), initial_weights(standard))


def test_a_keras_file_keeps_its_layer_name_for_a_reordered_cell():
    model, ids = Model(Architecture(swap_operands(BUILTIN["lstm"]), 2, 1, 5)), np.array([[0, 1]])
    model.save("m.keras")
    np.testing.assert_array_equal(keras.saving.load_model("m.keras")(ids)[0], model(ids)[0])
    names = []
    with (
        zipfile.ZipFile("m.keras") as archive,
        h5py.File(archive.extract("model.weights.h5")) as h5,
    ):
        h5.visit(names.append)
    assert any(name.endswith("/rnn/cell/vars/0") for name in names)


@pytest.mark.parametrize(
    ("name", "stated", "expected"),
    [
        ("lstm", None, [0, 1, 0, 0]),
        ("lstm", (0, 1, 0, 0), [0, 1, 0, 0]),
        ("lstm", (0, 0, 0, 0), [0, 0, 0, 0]),
        ("lstm", (-1, 3, 0, 0.5), [-1, 3, 0, 0.5]),
        ("gru", (1, 2, 3), [[1, 2, 3], [0, 0, 0]]),
        ("rnn", (2,), [2]),
        ("mingru", None, [0, 0]),
        ("mingru", (-2, 1), [-2, 1]),
    ],
)
def test_initial_biases_set_the_bias_and_no_other_weight(name, stated, expected):
    weights = initial_weights(dataclasses.replace(BUILTIN[name], initial_biases=stated))
    bias = {"layer0.bias": np.repeat(expected, 2, axis=-1)}
    np.testing.assert_equal(weights, initial_weights(BUILTIN[name]) | bias)
