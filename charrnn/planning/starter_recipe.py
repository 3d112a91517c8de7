"""The settings for a model that has the starter's English in it, from the size of the text and its
distance, which is how much the model has to learn from it. docs/starter.md has the measurements.
"""

import math

from charrnn.architecture import Architecture
from charrnn.options import RUN_LENGTHS, TrainOptions
from charrnn.planning import recipe
from charrnn.planning.plan import Hardware

FAR = 1.0  # English is nearer than this


def suits(chars: int, distance: float, is_list: bool, width: int, hardware: Hardware) -> bool:
    """Whether it gives a better model than random weights would."""
    if recipe.width_for(chars, hardware.flops) > width:
        return False
    # On a far text its head start runs out, and a small network reads five times as much. In a list
    # of names there are no sentences to be good at, so it runs out sooner.
    if is_list and distance >= FAR:
        return chars < 30_000
    return chars < max(100_000 * math.exp(3 * (2.6 - distance)), 300_000)


def complete(
    options: TrainOptions, sizes: Architecture, chars: int, distance: float, hardware: Hardware
) -> TrainOptions:
    options = recipe.with_batches(options, chars, hardware, most=(30, 100))  # 100 spans a line
    batch_chars = options.batch_size * options.seq_length
    if options.given.isdisjoint(RUN_LENGTHS):
        to_read = max((2 + distance) * chars, 60_000 + 100_000 * distance)
        to_read = min(to_read, recipe.chars_to_read(chars) / 5)
        options = options.replace(max_steps=math.ceil(to_read / batch_chars / 10) * 10)
    steps = recipe.count_steps(options, sizes, chars, hardware)
    passes = steps * batch_chars / chars

    for_the_size = min(0.0005 * max(chars / 20_000, 1) ** 0.4, 0.002)
    for_the_distance = min(0.005 * distance, 0.005)
    rate = max(for_the_size, for_the_distance) / max(passes / 4, 1) ** 0.5
    options = options.unless_given(
        val_every=min(max(math.ceil(steps / 40) * 10, 10), 500),
        learning_rate=float(f"{rate:.2g}"),
    )
    # It was pretrained with none, and dropping its recurrent weights only harms it.
    dropout = round(min(max(0.05 * (passes - 2.5), 0), 0.3), 2)
    return recipe.with_regularisation(options, sizes.cell, dropout).unless_given(weight_dropout=0.0)
