"""Blending fine-tuned weights with the pretrained ones that they started from.

Fine-tuning learns a text's form, and also forgets some of the language. A point between the two
sets of weights often has a lower loss than either (Wortsman et al., 2022, call this WiSE-FT).
"""

from collections.abc import Callable

from charrnn.arrays import Weights
from charrnn.backends.base import BaseTrainer

_FRACTIONS = 0.15, 0.3, 0.45  # These are the pretrained weights' shares, in the order of trial.


def blend(
    trainer: BaseTrainer, pretrained: Weights, validate: Callable[[], float], loss: float
) -> float:
    """Move the trainer's weights back for as long as their validation `loss` falls. Return it."""
    best = tuned = trainer.weights()
    for fraction in _FRACTIONS:
        mixed: Weights = {name: w + fraction * (pretrained[name] - w) for name, w in tuned.items()}
        trainer.set_weights(mixed)
        mixed_loss = validate()
        if not mixed_loss < loss:
            break
        best, loss = mixed, mixed_loss
    trainer.set_weights(best)
    return loss
