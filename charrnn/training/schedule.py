"""The learning rate over a run."""

from charrnn.options import TrainOptions

WARM_UP_STEPS = 30
HELD_SHARE = 0.3


def eased(options: TrainOptions, rate: float, step: int, since: tuple[int, float]) -> float:
    """A run that is made longer warms up again, `since` that step and from the rate that it had."""
    return min(rate, since[1] + options.learning_rate * (step + 1 - since[0]) / WARM_UP_STEPS)


def learning_rate(options: TrainOptions, step: int, epoch: int, share_done: float) -> float:
    """For the step after `step` finished ones. `share_done` goes by steps or by the clock."""
    if options.schedule == "constant":
        return options.learning_rate
    if options.schedule == "exponential":
        return options.learning_rate * options.decay_rate**epoch
    warm_up = max((step + 1) / WARM_UP_STEPS, share_done * 10)  # a short run warms up faster
    fall = max(1 - share_done, 0) / (1 - HELD_SHARE)
    return options.learning_rate * min(warm_up, 1, fall)
