"""The learning rate over a run."""

from charrnn.options import TrainOptions

WARM_UP_STEPS = 30
HELD_SHARE = 0.3


def learning_rate(options: TrainOptions, step: int, epoch: int, share_done: float) -> float:
    """For the step after `step` finished ones. `share_done` goes by steps or by the clock."""
    if options.schedule == "constant":
        return options.learning_rate
    if options.schedule == "exponential":
        return options.learning_rate * options.decay_rate**epoch
    warm_up = max((step + 1) / WARM_UP_STEPS, share_done * 10)  # a short run warms up faster
    fall = max(1 - share_done, 0) / (1 - HELD_SHARE)
    return options.learning_rate * min(warm_up, 1, fall)
