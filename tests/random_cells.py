"""Cells made of any of the operations that a cell may use."""

import random

from helpers import CELLS, random_model
from hypothesis import strategies as st

from charrnn.cells import cell, relu, sigmoid, tanh

_MOVES = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / (1 + b * b),
    lambda a, b: 0.5 / (2 - tanh(a)),
    lambda a, b: 1 - a * 0.3,
    lambda a, b: -a,
    lambda a, b: a * a,
    lambda a, b: sigmoid(a),
    lambda a, b: tanh(a),
    lambda a, b: relu(a),
]


def random_function(seed):
    """A function of (x, r, *state) that works on symbols and on arrays, and how to declare it."""
    rng = random.Random(seed)
    gates, parts = rng.randint(1, 4), rng.randint(1, 3)
    products = rng.choice(["x alone", "added", "apart"])
    biases = rng.randint(0, 1 if products == "x alone" else 2)

    def function(x, r, *state):
        rng = random.Random(seed)
        sums = [x[k] + r[k] for k in range(gates)]
        inputs = {"x alone": list(x), "added": sums, "apart": [*x, *r, *sums]}[products]
        values = [*inputs, *state]
        for _ in range(rng.randint(0, 14)):
            values.append(rng.choice(_MOVES)(rng.choice(values[-4:]), rng.choice(values)))
        # Each part stays small: it is squashed, or is an input or a part as that came.
        others = [rng.choice([tanh(rng.choice(values)), *inputs[:1], *state]) for _ in state[1:]]
        return tanh(values[-1] + inputs[-1]), *others

    with_parts = [
        lambda x, r, h: function(x, r, h),
        lambda x, r, h, c: function(x, r, h, c),
        lambda x, r, h, c, d: function(x, r, h, c, d),
    ]
    return with_parts[parts - 1], gates, biases


def random_cell(seed):
    function, gates, biases = random_function(seed)
    return cell(gates, biases)(function)


def tame_model(cell, width=12, vocab_size=5, skips=True):
    """With weights so small that rounding errors don't grow."""
    model = random_model(
        cell, "".join(map(chr, range(97, 97 + vocab_size))), size=width, skips=skips
    )
    model.weights.update({name: w / width**0.5 * 1.5 for name, w in model.weights.items()})
    return model


seeds = st.integers(0, 10_000)
any_cell = seeds.map(random_cell) | st.sampled_from(CELLS)
