"""The fused kernel against Keras's own layers."""

import numba
import numpy as np
import pytest
import tensorflow as tf
from helpers import random_model
from hypothesis import example, given, settings
from hypothesis import strategies as st

from charrnn.network.dropout import Dropout
from charrnn.network.fused import loss as fused_loss
from charrnn.network.fused import vector
from charrnn.network.fused.ops import FusedKernel
from charrnn.network.fused.product import add_product, pack
from charrnn.network.fused.threads import Threads
from charrnn.network.model import Model


def keras_model(cell, width, vocab_size):
    saved = random_model(cell, "".join(map(chr, range(vocab_size))), size=width)
    model = Model(saved.architecture)
    model.set_named_weights({name: w / width**0.5 * 2 for name, w in saved.weights.items()})
    return model


def everything(model, x, y, state, rates):
    """Logits, loss, last state, and the gradients of every weight and of the first state."""
    state = tf.constant(state)
    with tf.GradientTape() as tape:
        tape.watch(state)
        loss, last = model.mean_loss(x, y, state, Dropout(*rates, seed=3, step=7))
        objective = 3 * loss + tf.reduce_mean(tf.sin(last))
    gradients = map(tf.convert_to_tensor, tape.gradient(objective, [state, *model.weights]))
    return [model(x, state)[0], loss, last, *gradients]


@pytest.mark.parametrize("cell", ["lstm", "gru"])
@settings(max_examples=10)
@given(
    width=st.integers(1, 40),
    batch=st.integers(1, 17),
    steps=st.integers(1, 6),
    vocab_size=st.sampled_from([2, 5, 90]),
    threads=st.integers(1, 4),
    rates=st.tuples(*[st.sampled_from([0, 0, 0.3])] * 4),
)
@example(width=32, batch=11, steps=6, vocab_size=5, threads=2, rates=(0, 0, 0.3, 0.3))
@example(width=17, batch=11, steps=6, vocab_size=5, threads=3, rates=(0, 0, 0, 0))
def test_values_and_gradients_match_keras(cell, width, batch, steps, vocab_size, threads, rates):
    model, rng = keras_model(cell, width, vocab_size), np.random.default_rng(0)
    x, y = tf.constant(rng.integers(vocab_size, size=(2, batch, steps)))
    state = rng.uniform(-1, 1, model.architecture.state_shape(batch)).astype(np.float32)
    expected = everything(model, x, y, state, rates)
    model.fused = FusedKernel(cell, threads)
    for actual, wanted in zip(everything(model, x, y, state, rates), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=2e-5 * np.abs(wanted).max())


def test_the_loss_is_the_same_in_many_blocks(monkeypatch):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in [(300, 8), (8, 50), (50,)]]
    arguments = Threads(2), *arrays, rng.integers(50, size=300)
    whole = fused_loss.mean_loss_and_gradients(*arguments)
    monkeypatch.setattr(fused_loss, "_BLOCK_LOGITS", 1)
    for actual, wanted in zip(fused_loss.mean_loss_and_gradients(*arguments), whole, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_nan_stays_nan_and_in_its_row(cell):
    model = keras_model(cell, 16, 5)
    model.fused = FusedKernel(cell, 2)
    state = np.zeros(model.architecture.state_shape(7), np.float32)
    state[0, 0, 3, 0] = np.nan
    logits, _ = model(np.zeros((7, 4), np.int32), state)
    assert np.isnan(logits[3]).all()
    assert np.isfinite(np.delete(logits, 3, axis=0)).all()


@given(rows=st.integers(1, 12), depth=st.integers(1, 40), panels=st.integers(1, 3))
def test_the_product_matches_numpy(rows, depth, panels):
    rng = np.random.default_rng(0)
    shapes = (rows, 16 * panels), (rows, depth), (depth, 16 * panels)
    out, inputs, weights = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    expected = out + inputs @ weights
    add_product(out, inputs, pack(weights))
    np.testing.assert_allclose(out, expected, atol=1e-4)


def test_tanh_is_accurate_to_float32():
    @numba.njit
    def tanh_in_place(matrix):
        for row in range(len(matrix)):
            vector.store(matrix, row, 0, vector.tanh(vector.load(matrix, row, 0)))

    values = np.linspace(-12, 12, 16_000, dtype=np.float32).reshape(-1, 16)
    values[0, :5] = np.inf, -np.inf, np.nan, 0, 1e-20
    expected = np.tanh(values.astype(np.float64))
    tanh_in_place(values)
    np.testing.assert_allclose(values, expected, rtol=6e-7)


@given(rows=st.integers(1, 200), threads=st.integers(1, 16))
def test_threads_share_every_row_once(rows, threads):
    shares = [range(rows)[share] for share in Threads(threads).split(rows)]
    assert all(shares)
    assert [row for share in shares for row in share] == list(range(rows))
