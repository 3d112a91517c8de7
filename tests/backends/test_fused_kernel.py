"""Compares the fused kernel with Keras's own layers."""

import threading
import time
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from helpers import CELLS
from hypothesis import given, settings
from hypothesis import strategies as st
from random_cells import any_cell, tame_model

from charrnn.backends.tensorflow import SeededMasks
from charrnn.backends.tensorflow_ops import FusedKernel
from charrnn.inference import compiled_model
from charrnn.inference.fastest import fastest
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.kernel import codegen
from charrnn.kernel import loss as fused_loss
from charrnn.kernel.compiler import TILES, Compiled, host_cpu
from charrnn.kernel.matmul import Matmul, matmul_for
from charrnn.kernel.products import Products
from charrnn.kernel.team import Team
from charrnn.kernel.threads import Threads
from charrnn.network import Dropout
from charrnn.network.reference import Reference as Model


def with_tile(vectors):
    """LLVM splits or joins vectors to fit, so any tile runs on any CPU."""
    return host_cpu()._replace(simd=vectors)


def products_for(threads, vectors=None, is_mixed=False):
    return Products(Threads(threads), with_tile(vectors) if vectors else host_cpu(), is_mixed)


def to_bfloat16(array):
    return tf.cast(tf.cast(array, tf.bfloat16), tf.float32).numpy()


def keras_model(cell, width, vocab_size):
    saved = tame_model(cell, width, vocab_size)
    model = Model(saved.architecture)
    model.set_named_weights(saved.weights)
    return model


def values_and_gradients(model, x, y, state, rates):
    """Return the logits, loss, last state, and gradients of the weights and the first state."""
    state = tf.constant(state)
    with tf.GradientTape() as tape:
        tape.watch(state)
        loss, last = model.mean_loss(x, y, state, Dropout(SeededMasks(3, 7), *rates))
        objective = 3 * loss + tf.reduce_mean(tf.sin(last))
    sources = [state, *(weight.value for weight in model.weights)]
    gradients = tape.gradient(objective, sources, unconnected_gradients="zero")
    return [model(x, state)[0], loss, last, *map(tf.convert_to_tensor, gradients)]


def assert_matches_keras(
    cell, width, batch, steps, vocab_size, threads, rates, vectors, is_mixed=False
):
    model, rng = keras_model(cell, width, vocab_size), np.random.default_rng(0)
    x, y = tf.constant(rng.integers(vocab_size, size=(2, batch, steps)))
    state = rng.uniform(-1, 1, model.architecture.state_shape(batch)).astype(np.float32)
    expected = values_and_gradients(model, x, y, state, rates)
    model.use(FusedKernel(products_for(threads, vectors, is_mixed)))
    for actual, reference in zip(
        values_and_gradients(model, x, y, state, rates), expected, strict=True
    ):
        atol = (3e-2 if is_mixed else 5e-5) * np.abs(reference).max() + 1e-9
        np.testing.assert_allclose(actual, reference, rtol=1e-4, atol=atol)


@settings(max_examples=25)
@given(
    cell=any_cell,
    width=st.integers(1, 40),
    batch=st.integers(1, 17),
    steps=st.integers(1, 6),
    vocab_size=st.sampled_from([2, 5, 90]),
    threads=st.integers(1, 4),
    rates=st.tuples(*[st.sampled_from([0, 0, 0.3])] * 4),
    vectors=st.sampled_from(list(TILES)),
)
def test_values_and_gradients_of_any_cell_match_keras(**sizes):
    assert_matches_keras(**sizes)


@pytest.mark.parametrize("cell", CELLS)
def test_each_built_in_cell_matches_keras(cell):
    assert_matches_keras(cell, 32, 11, 6, 5, 2, (0, 0, 0.3, 0.3), host_cpu().simd)


@pytest.mark.parametrize("vectors", TILES)
@pytest.mark.parametrize("is_mixed", [False, True])
def test_each_tile_matches_keras_with_whole_and_partial_vectors(vectors, is_mixed):
    assert_matches_keras("lstm", 83, 23, 13, 5, 2, (0, 0, 0, 0), vectors, is_mixed)


@pytest.mark.parametrize("vectors", TILES)
@pytest.mark.parametrize("rows", [1, 13])
def test_bulk_inference_matches_numpy_on_any_number_of_threads(monkeypatch, vectors, rows):
    monkeypatch.setattr(compiled_model, "_MIN_MULTIPLIES_PER_THREAD", 1)
    saved = tame_model("lstm", 37)
    plain = NumpyNetwork(saved.architecture, saved.weights)
    ids, last = np.random.default_rng(0).integers(5, size=(rows, 600)), plain.zero_state(rows)
    expected = plain.forward(ids, last)
    for threads in (1, 2, 3):
        network = compiled_model.CompiledNetwork(plain, threads, with_tile(vectors))
        state = network.zero_state(rows)
        np.testing.assert_allclose(network.forward(ids[:, :-1], state), expected[:, :-1], atol=1e-5)
        np.testing.assert_allclose(network.step(ids[:, -1], state), expected[:, -1], atol=1e-5)
        np.testing.assert_allclose(state, last, atol=1e-5)


def test_only_a_large_job_is_compiled():
    saved = tame_model("lstm", 128)
    plain = NumpyNetwork(saved.architecture, saved.weights)
    assert fastest(plain, 1, 500) is plain
    for rows, steps in [(1, 100_000), (100, 500)]:
        assert isinstance(fastest(plain, rows, steps), compiled_model.CompiledNetwork)
    saved = tame_model("lstm", 384)
    wide = NumpyNetwork(saved.architecture, saved.weights)
    assert fastest(wide, 1, 100_000, generating=True) is wide


def test_the_loss_is_the_same_in_many_blocks(monkeypatch):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in [(300, 8), (8, 50), (50,)]]
    arguments = products_for(2), *arrays, rng.integers(50, size=300)
    whole = fused_loss.mean_loss_and_gradients(*arguments)
    monkeypatch.setattr(fused_loss, "_BLOCK_LOGITS", 1)
    for actual, reference in zip(
        fused_loss.mean_loss_and_gradients(*arguments), whole, strict=True
    ):
        np.testing.assert_allclose(actual, reference, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("cell", ["lstm", "gru", "nas"])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_nan_stays_nan_and_in_its_row(cell, is_mixed):
    model = keras_model(cell, 32, 5)
    model.use(FusedKernel(products_for(2, is_mixed=is_mixed)))
    state = np.zeros(model.architecture.state_shape(7), np.float32)
    state[0, 0, 3, 0] = np.nan
    logits, _ = model(np.zeros((7, 4), np.int32), state)
    assert np.isnan(logits[3]).all()
    assert np.isfinite(np.delete(logits, 3, axis=0)).all()


@pytest.mark.parametrize("vectors", TILES)
@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (37, 64), (300, 141)])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_matmul_matches_numpy(vectors, depth, columns, is_mixed):
    rng, matmul = np.random.default_rng(0), matmul_for(with_tile(vectors), is_mixed)
    rounded = to_bfloat16 if is_mixed else np.asarray
    for rows in [*range(1, 14), 233]:
        shapes = (rows, columns), (rows, depth), (depth, columns)
        out, inputs, weights = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
        inputs[0, 0], weights[0, 0] = 1 + 2**-8, 1 + 3 * 2**-8  # These are ties.
        expected = out + rounded(inputs) @ rounded(weights)
        weights = np.asarray(weights, order="CF"[rows % 2])
        inputs = np.asarray(inputs, order="CF"[rows // 2 % 2 * is_mixed])
        matmul(out, out, inputs, matmul.pack(weights))
        np.testing.assert_allclose(out, expected, atol=1e-4)


def test_a_deep_product_matches_numpy():
    left, right = np.random.default_rng(0).normal(size=(2, 2501, 19)).astype(np.float32)
    found = matmul_for(host_cpu(), True).product(left.T, right)
    np.testing.assert_allclose(found, to_bfloat16(left).T @ to_bfloat16(right), atol=1e-3)


@pytest.mark.skipif(not host_cpu().has_bfloat16, reason="this CPU lacks AVX-512 BF16")
def test_the_bfloat16_instruction_gives_the_bits_of_the_portable_code():
    inputs, weights = np.random.default_rng(0).normal(size=(2, 77, 77)).astype(np.float32)
    outs = np.zeros((2, 77, 77), np.float32)
    for out, cpu in zip(outs, [host_cpu(), with_tile("avx2")], strict=True):
        matmul = Matmul(cpu, is_mixed=True)
        matmul(out, out, inputs, matmul.pack(weights))
    np.testing.assert_array_equal(*outs)


def test_the_softmax_is_accurate_to_float32():
    rows = np.linspace(-80, 0, 6400, dtype=np.float32).reshape(64, -1).T + np.float32(300)
    rows = rows.copy()
    rows[0, 0], rows[1, 5] = -np.inf, np.nan
    powers = np.exp((rows - rows.max(axis=1, keepdims=True)).astype(np.float64))
    found, sums = np.zeros((2, 100, 32), np.float32), np.zeros(64, np.float32)
    fused_loss.softmax()(rows, *found, sums, np.float32([3]))
    expected = 3 * powers / powers.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(rows, expected, rtol=1e-6, atol=1e-37)
    np.testing.assert_allclose(found[1, :, 0], powers.sum(axis=1), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "features", "is_default"),
    [
        ("znver4", "+avx512bf16", True),
        ("sapphirerapids", "+avx512bf16", False),
        ("znver4", "", False),
    ],
)
def test_bfloat16_is_the_default_only_where_it_is_faster(name, features, is_default):
    cpu = host_cpu()._replace(simd="avx512", name=name, features=features)
    assert [*map(cpu.is_mixed, ["auto", "mixed", "float32"])] == [is_default, True, False]


def test_tanh_is_accurate_to_float32():
    def write(code, matrix):
        for row in code.range(0, matrix.shape[0]):
            matrix[row].store(0, codegen.tanh(matrix[row].load(0, 16)))

    values = np.linspace(-12, 12, 16_000, dtype=np.float32).reshape(-1, 16)
    values[0, :5] = np.inf, -np.inf, np.nan, 0, 1e-20
    expected = np.tanh(values.astype(np.float64))
    Compiled(write, [2], host_cpu())(values)
    np.testing.assert_allclose(values, expected, rtol=6e-7)


@pytest.mark.parametrize("cell", ["lstm", "gru", "nas", "mingru"])
@pytest.mark.parametrize(("batch", "threads"), [(3, 2), (11, 3)])
def test_threads_get_the_same_bits_together_as_apart(monkeypatch, cell, batch, threads):
    model, rng = keras_model(cell, 83, 5), np.random.default_rng(0)
    x, y = tf.constant(rng.integers(5, size=(2, batch, 9)))
    state = rng.uniform(-1, 1, model.architecture.state_shape(batch)).astype(np.float32)
    model.use(FusedKernel(products_for(threads, is_mixed=cell == "gru")))
    results = []
    for together in False, True:
        monkeypatch.setattr(Team, "works_together", lambda _, together=together: together)
        results.append(values_and_gradients(model, x, y, state, (0, 0, 0, 0)))
    for apart, together in zip(*results, strict=True):
        np.testing.assert_array_equal(apart, together)


@pytest.mark.parametrize("faster", [False, True])
def test_a_team_mostly_works_in_the_faster_way_and_notices_a_change(monkeypatch, faster):
    halves = [slice(0, 1), slice(1, 2)]
    clock, ways, team = [0.0], [], Team(Threads(2), halves, halves)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def work(rows):
        if threading.current_thread() is threading.main_thread():
            ways.append(rows == slice(None))
            clock[0] += 1 if ways[-1] == (faster if len(ways) <= 200 else not faster) else 3

    for _ in range(400):
        team.run(lambda rows, _: partial(work, rows))
    assert ways[:200].count(faster) > 190
    assert ways[300:].count(not faster) > 95


def test_an_interrupted_thread_leaves_none_waiting_for_it(monkeypatch):
    def emit(code, job, counter):
        for wanted in 2, 4:
            code.barrier(counter, code.index(wanted), job[1].load_index())

    def work(place):
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        waits(*place)

    waits, threads = Compiled(emit, [1, 1], host_cpu()), Threads(2)
    monkeypatch.setattr(Team, "works_together", lambda _: True)
    with pytest.raises(KeyboardInterrupt):
        Team(threads, threads.split(2), threads.split(2)).run(lambda _, place: partial(work, place))
    assert threads.run([int, str]) == [0, ""]


def test_an_error_in_a_thread_reaches_the_caller_and_the_thread_survives():
    threads = Threads(2)
    with pytest.raises(ZeroDivisionError):
        threads.run([int, lambda: 1 / 0])
    assert threads.run([int, str, list]) == [0, "", []]


@given(rows=st.integers(1, 200), threads=st.integers(1, 16), unit=st.integers(1, 20))
def test_every_row_is_in_exactly_one_shard(rows, threads, unit):
    shards = [range(rows)[shard] for shard in Threads(threads).split(rows, unit)]
    assert all(shards)
    assert [row for shard in shards for row in shard] == list(range(rows))


def test_a_free_thread_takes_the_items_that_a_slow_one_has_not_reached():
    reached = threading.Event()

    def work(item):
        if item == 4:  # If the threads took turns, this item would wait for the first one.
            reached.set()
        return item if item else reached.wait(10)

    assert Threads(2).map(work, range(6)) == [True, 1, 2, 3, 4, 5]
