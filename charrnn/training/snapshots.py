"""The model in training as others will get it: a saved model, and a network that can write."""

import dataclasses

import keras
import numpy as np

from charrnn.architecture import Architecture
from charrnn.arrays import Weights
from charrnn.cells import Cell
from charrnn.devices.keras_network import KerasNetwork, load_changed, seeded, to_floats
from charrnn.edits.network_file import NetworkFile
from charrnn.errors import CharRNNError
from charrnn.inference.network import Network, log_chance, log_softmax
from charrnn.inference.numpy_network import NumpyNetwork
from charrnn.inference.preview import preview
from charrnn.inference.training_text import TrainingText
from charrnn.planning.held_out import texts_of
from charrnn.planning.plan import Plan
from charrnn.store.saved_model import Changes, SavedModel
from charrnn.training.trainer import BaseTrainer
from charrnn.training.validation import first_losses

_CHECKED_STEPS = 8


class Snapshots:
    def __init__(self, plan: Plan, trainer: BaseTrainer) -> None:
        self._plan, self._trainer = plan, trainer
        self.text = TrainingText(plan.template, [plan.corpus, *texts_of(plan.ancestry.runs)])
        self._changed: KerasNetwork | None = None
        if plan.resumed and plan.start and plan.start.changes:
            self._changed = load_changed(plan.network, plan.start)
        elif plan.network.changed_source:
            self._changed = KerasNetwork(plan.network, plan.template.architecture)

    def take(self, step: int, val_loss: float | None = None) -> SavedModel:
        weights, digest = self._trainer.weights(), self._plan.network.digest
        changes = Changes(digest, self._network(weights).probe()) if digest else None
        return dataclasses.replace(
            self._plan.template, weights=weights, step=step, val_loss=val_loss, changes=changes
        )

    def sample(self, model: SavedModel, seed: int, chars: int) -> list[str]:
        return preview(model, self._network(model.weights), self.text, seed, chars)

    def check_network(self) -> None:
        """What is trained must be what sampling computes, a character at a time."""
        plan, weights = self._plan, self._trainer.weights()
        with self._trainer.devices.scope():
            _check_package_layers(plan.template.architecture.cell, self._trainer.devices.on_gpu)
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


def _check_package_layers(cell: Cell, on_gpu: bool) -> None:
    """The fused kernel, NumPy and the exports stand in for the layers in charrnn/network/, so they
    would lose an edit there. A tiny standard network shows one, in its logits or in its loss."""
    sizes, rng = Architecture(cell, 4, 2, 5, skip_connections=True), np.random.default_rng(0)
    shapes = sizes.weight_shapes()
    weights = {name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    ids, reference = rng.integers(5, size=(2, 4), dtype=np.int32), NumpyNetwork(sizes, weights)
    with np.errstate(all="ignore"):
        logits = reference.read(ids[:, :-1], reference.zero_state(2))
        expected = -log_chance(logits, ids[:, 1:]).mean()
    with seeded(0):
        model = NetworkFile().model_class(sizes)
    if {name: tuple(weight.shape) for name, weight in model.named_variables().items()} == shapes:
        model.set_named_weights(weights)
        inputs, targets = map(keras.ops.convert_to_tensor, (ids[:, :-1], ids[:, 1:]))
        loss = to_floats(model.mean_loss(inputs, targets, model.zero_state(2))[0])
        is_close = np.isclose(loss, expected, rtol=1e-2 if on_gpu else 1e-4)
        if not model.losses and (is_close or not np.isfinite(expected)):
            return
    raise CharRNNError(
        "The layers in charrnn/network/ have been edited, and the fused kernel and sampling would "
        "ignore that.\nUndo it, and make the change in the Model in model.py."
    )
