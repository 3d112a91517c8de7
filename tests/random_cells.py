"""Generates random cells from all the operations that a cell may use."""

import dataclasses
import random

from helpers import CELLS, random_model
from hypothesis import strategies as st

from charrnn.cells import cell, relu, sigmoid, tanh

_OPERATIONS = [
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
    """Return a function of (x, r, *state) for symbols or arrays, with its gates and biases."""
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
            values.append(rng.choice(_OPERATIONS)(rng.choice(values[-4:]), rng.choice(values)))
        # The state stays bounded: each part is a tanh, an input or an unchanged part.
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


def swap_operands(original, indices=None):
    """Swap the operands of every + and *, or only of those at the given indices."""
    operations = list(original.operations)
    for index, operation in enumerate(operations):
        if operation.name in ("add", "mul") and (indices is None or index in indices):
            operations[index] = operation._replace(sources=operation.sources[::-1])
    return dataclasses.replace(original, operations=tuple(operations))


def tame_model(cell, width=12, vocab_size=5, skips=True):
    """Return a model whose weights are so small that rounding errors do not grow."""
    model = random_model(
        cell, "".join(map(chr, range(97, 97 + vocab_size))), size=width, skips=skips
    )
    model.weights.update({name: w / width**0.5 * 1.5 for name, w in model.weights.items()})
    return model


seeds = st.integers(0, 10_000)
any_cell = seeds.map(random_cell) | st.sampled_from(CELLS)
