"""Compares the fused optimizer with ours for Keras, and that with Keras's own."""

import keras
import numpy as np
import pytest

from charrnn.backends.optimizers import make_optimizer, optimizer_variables, rule_of, suits_muon
from charrnn.kernel.compiler import host_cpu
from charrnn.kernel.optimizer import FusedOptimizer
from charrnn.kernel.products import Products
from charrnn.kernel.threads import Threads
from charrnn.options import RunConfig

SHAPES = {"wide": (12, 37), "tall": (21, 5), "idle": (3, 8), "embedding": (7, 12), "bias": (37,)}
RATE, STEPS = 0.01, 11
PRODUCTS = Products(Threads(9), host_cpu())  # With so many threads, the weights are divided.


def arrays(seed):
    rng = np.random.default_rng(seed)
    values = {name: rng.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}
    values["wide"][seed % 3] *= 10  # A real gradient has a few strong directions.
    return values


def gradients_at(step):
    """Every other one is clipped, and one matrix gets none until the seventh step."""
    gradients = {name: value * [1, 0.01][step % 2] for name, value in arrays(step + 1).items()}
    gradients["idle"] *= step >= 6
    return gradients


def run_keras(optimizer, clip):
    weights = {name: keras.Variable(value, name=name) for name, value in arrays(0).items()}
    for step in range(STEPS):
        gradients = list(gradients_at(step).values())
        norm = np.linalg.norm([np.linalg.norm(gradient) for gradient in gradients])
        clipped = [keras.ops.array(g * np.float32(min(clip / norm, 1))) for g in gradients]
        optimizer.apply(clipped, list(weights.values()))
    return weights


@pytest.mark.parametrize(
    ("name", "interval"), [("muon", 1), ("muon", 4), ("muon", 16), ("adamw", 16), ("adam", 16)]
)
def test_the_fused_optimizer_has_the_weights_and_the_state_of_the_one_for_keras(name, interval):
    options = RunConfig(optimizer=name, muon_interval=interval, learning_rate=RATE)
    reference = make_optimizer(options)
    expected = run_keras(reference, options.grad_clip)
    matrices = [key for key, weight in expected.items() if name == "muon" and suits_muon(weight)]
    fused, weights = FusedOptimizer(SHAPES, matrices, rule_of(options), PRODUCTS), arrays(0)
    for step in range(STEPS):
        gradients = gradients_at(step)
        norm = fused.update(weights, gradients, RATE)
        assert norm == pytest.approx(np.linalg.norm([*map(np.linalg.norm, gradients.values())]))
    state = optimizer_variables(reference, expected)
    assert state.keys() == fused.state.keys()
    for key, variable in (expected | state).items():
        atol = 1e-4 * np.abs(variable.numpy()).max() if key in state else 1e-5
        np.testing.assert_allclose((weights | fused.state)[key], variable.numpy(), 2e-6, atol)


def test_an_interval_of_1_is_standard_muon_and_a_longer_one_is_not():
    standard = keras.optimizers.Muon(
        RATE, adam_beta_2=0.99, adam_weight_decay=0.05, weight_decay=0.05, momentum=0.9, ns_steps=3
    )
    expected = run_keras(standard, 5)
    same, other = (
        run_keras(make_optimizer(RunConfig(muon_interval=interval, learning_rate=RATE)), 5)
        for interval in (1, 16)
    )
    for name in SHAPES:
        np.testing.assert_allclose(same[name].numpy(), expected[name].numpy(), 2e-6, 1e-5)
    assert np.abs(other["wide"].numpy() - expected["wide"].numpy()).max() > 1e-3


def test_a_reused_orthogonalizer_gives_an_update_of_the_same_size():
    options = RunConfig(weight_decay=0, muon_interval=16)
    fused, weights = FusedOptimizer(SHAPES, ["wide"], rule_of(options), PRODUCTS), arrays(0)
    sizes = []
    for step in range(18):
        before = weights["wide"].copy()
        fused.update(weights, gradients_at(step), RATE)
        sizes.append(np.linalg.norm(weights["wide"] - before))
    np.testing.assert_allclose(sizes[4:16], sizes[3], rtol=1e-3)
    assert sizes[16] != pytest.approx(sizes[3], rel=1e-3)
