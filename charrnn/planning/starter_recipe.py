"""The settings for a model that has the starter's English in it, from the size of the text and its
distance: the loss that the model has on it before training. docs/starter.md has the measurements.
"""

import math

from charrnn.architecture import Architecture
from charrnn.options import RUN_LENGTHS, TrainOptions
from charrnn.planning import recipe
from charrnn.planning.plan import Hardware

FAR = 2.0  # English is nearer than this


def suits(chars: int, distance: float, width: int, hardware: Hardware) -> bool:
    """Whether it gives a better model than random weights would."""
    if recipe.width_for(chars, hardware.flops) > width:
        return False
    return distance < FAR or chars < 150_000


def complete(
    options: TrainOptions, sizes: Architecture, chars: int, distance: float, hardware: Hardware
) -> TrainOptions:
    options = recipe.with_batches(options, chars, hardware, most_rows=20)
    if options.given.isdisjoint(RUN_LENGTHS):
        to_read = min(3 * chars, recipe.chars_to_read(chars) / 5)
        steps = math.ceil(to_read / (options.batch_size * options.seq_length) / 10) * 10
        options = options.replace(max_steps=steps)
    steps = recipe.count_steps(options, sizes, chars, hardware)
    options = options.unless_given(
        val_every=min(max(math.ceil(steps / 40) * 10, 10), 500),
        learning_rate=0.002,
    )
    return recipe.with_regularisation(options, sizes.cell, 0.1)
