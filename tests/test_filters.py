import numpy as np
import pytest

from charrnn.corpus.tokenizer import Tokenizer
from charrnn.inference import filters
from charrnn.inference.network import log_softmax
from charrnn.options import SampleOptions

LOGITS = np.log([[0.2, 0.4, 0.1, 0.3]])


@pytest.mark.parametrize(
    ("apply", "value", "weights"),
    [
        (filters.with_temperature, 0.5, [4, 16, 1, 9]),
        (filters.with_temperature, 1e-300, [0, 1, 0, 0]),
        (filters.top_k, 1, [0, 1, 0, 0]),
        (filters.top_k, 3, [2, 4, 0, 3]),
        (filters.top_k, 9, [2, 4, 1, 3]),
        (filters.top_p, 1e-9, [0, 1, 0, 0]),
        (filters.top_p, 0.7, [0, 4, 0, 3]),
        (filters.top_p, 0.71, [2, 4, 0, 3]),
        (filters.min_p, 0.6, [0, 4, 0, 3]),
        (filters.min_p, 0.3, [2, 4, 0, 3]),
        (filters.min_p, 1, [0, 1, 0, 0]),
    ],
)
def test_each_filter_by_hand(apply, value, weights):
    odds = np.exp(log_softmax(apply(LOGITS, value)))[0]
    np.testing.assert_allclose(odds, np.array(weights) / sum(weights), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [2, 4, 1, 3]),
        ({"temperature": 0.5}, [4, 16, 1, 9]),
        ({"temperature": 100}, [1, 1, 1, 1]),
        ({"temperature": 1e-8}, [0, 1, 0, 0]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        # At this temperature the best has 16/30, which is past p; before it, 0.4 is not.
        ({"temperature": 0.5, "top_p": 0.5}, [0, 1, 0, 0]),
        # After top-k the best has 4/7.
        ({"top_k": 2, "top_p": 0.5}, [0, 1, 0, 0]),
        ({"temperature": 0.5, "min_p": 0.3}, [0, 16, 0, 9]),
    ],
)
def test_draws_follow_the_filtered_distribution(options, weights):
    rows = 20_000
    chooser = filters.Chooser(
        SampleOptions(**options), np.random.default_rng(0), rows, Tokenizer("abcd")
    )
    counts = np.bincount(
        chooser.choose(LOGITS.repeat(rows, 0).astype(np.float32), None), minlength=4
    )
    np.testing.assert_allclose(counts / rows, np.array(weights) / sum(weights), atol=0.012)
    assert [count > 0 for count in counts] == [weight > 0 for weight in weights]
