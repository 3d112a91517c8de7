import numpy as np
import pytest

from charrnn.data.tokenizer import Tokenizer
from charrnn.inference import sampling
from charrnn.inference.network import log_softmax
from charrnn.options import GenerationConfig

LOGITS = np.log([[0.2, 0.4, 0.1, 0.3]])


@pytest.mark.parametrize(
    ("apply", "value", "weights"),
    [
        (sampling.with_temperature, 0.5, [4, 16, 1, 9]),
        (sampling.with_temperature, 1e-300, [0, 1, 0, 0]),
        (sampling.top_k, 1, [0, 1, 0, 0]),
        (sampling.top_k, 3, [2, 4, 0, 3]),
        (sampling.top_k, 9, [2, 4, 1, 3]),
        (sampling.top_p, 1e-9, [0, 1, 0, 0]),
        (sampling.top_p, 0.7, [0, 4, 0, 3]),
        (sampling.top_p, 0.71, [2, 4, 0, 3]),
        (sampling.min_p, 0.6, [0, 4, 0, 3]),
        (sampling.min_p, 0.3, [2, 4, 0, 3]),
        (sampling.min_p, 1, [0, 1, 0, 0]),
    ],
)
def test_each_filter_gives_the_expected_probabilities(apply, value, weights):
    probs = np.exp(log_softmax(apply(LOGITS, value)))[0]
    np.testing.assert_allclose(probs, np.array(weights) / sum(weights), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [2, 4, 1, 3]),
        ({"temperature": 0.5}, [4, 16, 1, 9]),
        ({"temperature": 100}, [1, 1, 1, 1]),
        ({"temperature": 1e-8}, [0, 1, 0, 0]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        # The temperature comes first. It raises the top probability from 0.4 to 16/30, above p.
        ({"temperature": 0.5, "top_p": 0.5}, [0, 1, 0, 0]),
        # Top-k comes before top-p. It raises the top probability to 4/7.
        ({"top_k": 2, "top_p": 0.5}, [0, 1, 0, 0]),
        ({"temperature": 0.5, "min_p": 0.3}, [0, 16, 0, 9]),
    ],
)
def test_samples_follow_the_filtered_distribution(options, weights):
    rows = 20_000
    sampler = sampling.TokenSampler(
        GenerationConfig(**options), np.random.default_rng(0), rows, Tokenizer("abcd")
    )
    counts = np.bincount(
        sampler.sample(LOGITS.repeat(rows, 0).astype(np.float32), None), minlength=4
    )
    np.testing.assert_allclose(counts / rows, np.array(weights) / sum(weights), atol=0.012)
    assert [count > 0 for count in counts] == [weight > 0 for weight in weights]
