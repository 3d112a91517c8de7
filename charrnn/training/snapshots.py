"""The model in training as others will get it: a saved model, and a network that can write."""

import dataclasses

import numpy as np

from charrnn.arrays import Weights
from charrnn.devices.keras_network import KerasNetwork, load_changed
from charrnn.errors import CharRNNError
from charrnn.inference.network import Network, log_softmax
from charrnn.inference.numpy_network import NumpyNetwork
from charrnn.inference.preview import preview
from charrnn.planning.plan import Plan
from charrnn.store.saved_model import Changes, SavedModel
from charrnn.training.trainer import BaseTrainer
from charrnn.training.validation import first_losses

_CHECKED_STEPS = 8


class Snapshots:
    def __init__(self, plan: Plan, trainer: BaseTrainer) -> None:
        self._plan, self._trainer = plan, trainer
        self._changed: KerasNetwork | None = None
        if plan.resumed and plan.start and plan.start.changes:
            self._changed = load_changed(plan.network, plan.start)
        elif plan.network.changed_source:
            self._changed = KerasNetwork(plan.network, plan.template.architecture)

    def take(self, step: int, val_loss: float | None = None) -> SavedModel:
        weights, source = self._trainer.weights(), self._plan.network.changed_source
        changes = Changes(source, self._network(weights).probe()) if source else None
        return dataclasses.replace(
            self._plan.template, weights=weights, step=step, val_loss=val_loss, changes=changes
        )

    def sample(self, model: SavedModel, seed: int, chars: int) -> list[str]:
        return preview(model, self._network(model.weights), seed, chars)

    def check_network(self) -> None:
        """What is trained must be what sampling computes, a character at a time."""
        plan, weights = self._plan, self._trainer.weights()
        shapes = {name: weight.shape for name, weight in weights.items()}
        if self._changed or shapes == plan.template.architecture.weight_shapes():
            ids, trained = (each[0] for each in first_losses(self._trainer, plan.splits.train))
            network = self._network(weights)
            step = network.stepper(network.zero_state(1))
            with np.errstate(all="ignore"):  # the loop reports what is not finite
                sampled = [
                    -log_softmax(step(ids[[t]]))[0, ids[t + 1]] for t in range(_CHECKED_STEPS)
                ]
                is_rough = self._trainer.devices.on_gpu or plan.options.precision == "mixed"
                error = np.abs(sampled - trained[:_CHECKED_STEPS]) / (1 + np.abs(sampled))
            if not (error > (1e-2 if is_rough else 1e-4)).any():
                return
        if self._changed:
            raise CharRNNError(
                f"The network in {plan.network.path} gives other results for one character at a "
                "time, so it couldn't write.\nA layer may not look ahead, or keep memory outside "
                "the state."
            )
        raise CharRNNError(
            "The network doesn't compute what the standard one does, though the Model in model.py "
            "is unchanged.\nMake your change in that class, so that sampling can follow it."
        )

    def _network(self, weights: Weights) -> Network:
        if self._changed:
            self._changed.model.set_named_weights(weights)
        return self._changed or NumpyNetwork(self._plan.template.architecture, weights)
