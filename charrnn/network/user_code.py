"""Running an edited model.py, and telling from its results whether the edit changes anything.

All of this runs on the CPU, like sampling from the standard network, so it needs no working GPU.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Self

import keras
import numpy as np
from keras import KerasTensor as Tensor
from keras import ops

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Ints, Weights
from charrnn.cells import Cell
from charrnn.data.cleaning import Cleaning
from charrnn.data.tokenizer import Tokenizer
from charrnn.errors import CharRNNError
from charrnn.inference.network import Network, token_log_probs
from charrnn.inference.numpy_model import NumpyNetwork
from charrnn.network import BaseModel, Dropout
from charrnn.network.base import cudnn_allowed, seeded, to_floats
from charrnn.network.reference import Reference
from charrnn.project import SourceFile, errors_located_in
from charrnn.store.model_file import SavedModel

_GPU_TOLERANCE = 5e-3  # Format 2 could store a GPU's logits, which have about three digits.


@contextmanager
def _on_cpu() -> Iterator[None]:
    with keras.device("cpu"), cudnn_allowed(False):
        yield


class KerasNetwork(Network):
    """Generates and scores with the user's own Keras code."""

    def __init__(self, model: BaseModel, path: Path | None = None) -> None:
        """Errors are reported with their line in the file at `path`."""
        self.model, self._path, self.vocab_size = model, path, model.architecture.vocab_size

    @classmethod
    def of(cls, file: SourceFile, architecture: Architecture) -> Self:
        return cls(_build(file, architecture), file.path)

    @classmethod
    def load(cls, file: SourceFile, saved: SavedModel) -> "KerasNetwork | None":
        """None unless the file computes the logits that were stored with the model."""
        network = cls.of(file, saved.architecture)
        shapes = {name: weight.shape for name, weight in saved.weights.items()}
        if saved.probe is None or _shapes(network.model) != shapes:
            return None
        network.set_weights(saved.weights)
        logits, stored = network.probe(), saved.probe
        tolerance = _GPU_TOLERANCE * np.abs(logits).max()
        is_same = logits.shape == stored.shape and np.allclose(logits, stored, 0, tolerance)
        return network if is_same else None

    @_on_cpu()
    def set_weights(self, weights: Weights) -> None:
        self.model.set_named_weights(weights)

    @_on_cpu()
    def zero_state(self, batch_size: int) -> Floats:
        return to_floats(self.model.zero_state(batch_size))

    @_on_cpu()
    def forward(self, ids: Ints, state: Floats) -> Floats:
        with errors_located_in(self._path):
            logits, last_state = self._call(ids.astype(np.int32), state)
        state[...] = to_floats(last_state)
        return to_floats(logits)

    def is_standard(self, ids: Ints) -> bool:
        """Whether it gives the logits of the NumPy reference for these ids [B, T].

        This alone decides whether NumPy, the kernel and the exports can serve a model.
        """
        architecture, rows = self.model.architecture, len(ids)
        if _shapes(self.model) != architecture.weight_shapes():
            return False
        standard = NumpyNetwork(architecture, self.model.named_weights())
        with np.errstate(all="ignore"):  # The training loop reports a network that overflows.
            expected = standard.forward(ids, standard.zero_state(rows))
            error = np.abs(self.forward(ids, self.zero_state(rows)) - expected)
            return not (error > 1e-4 * np.abs(expected).max()).any()

    @cached_property
    def _call(self) -> "keras.Model":
        if keras.backend.backend() != "tensorflow":
            return self.model
        import tensorflow as tf  # It is slow unless the calls are traced.

        layers, parts, _, width = self.zero_state(1).shape
        signature = (
            tf.TensorSpec([None, None], tf.int32),
            tf.TensorSpec([layers, parts, None, width]),
        )
        return tf.function(self.model, input_signature=signature, autograph=False)


def model_class(file: SourceFile | None) -> type[BaseModel]:
    """None stands for the reference network, here and below."""
    if not file:
        return Reference
    found = file.get("Model")
    if not (isinstance(found, type) and issubclass(found, BaseModel)):
        raise CharRNNError(f"The Model in {file.path} must extend charrnn.network.BaseModel.")
    return found


@_on_cpu()
def snapshot_of(model: BaseModel, chars: Iterable[str]) -> tuple[SavedModel, KerasNetwork]:
    """Copy a model that was trained outside train.py, both as data and as a network."""
    if not isinstance(model, BaseModel):
        raise CharRNNError(f"The model must be a Model from model.py, not {type(model).__name__}.")
    try:
        saved = SavedModel(model.architecture, model.named_weights(), Tokenizer(chars), Cleaning())
        network = KerasNetwork(type(model)(model.architecture))
        network.set_weights(saved.weights)
        if not network.is_standard(_fixed_inputs(model)[1]):
            saved = dataclasses.replace(saved, probe=network.probe())
        saved.check()
    except (TypeError, ValueError) as error:
        raise CharRNNError(f"The model and its characters can't be used: {error}.") from error
    return saved, network


def weight_shapes(file: SourceFile, architecture: Architecture) -> dict[str, tuple[int, ...]]:
    return _shapes(_build(file, architecture))


@_on_cpu()
def training_probe(file: SourceFile | None, architecture: Architecture) -> float:
    """Sum up the loss and the gradients for fixed weights, text and dropout masks. Two files that
    give the same number train alike, however their code differs."""
    model = _build(file, architecture)
    weights, ids = _fixed_inputs(model)
    model.set_named_weights(weights)
    dropout = Dropout(_FixedMasks(), 0.1, 0.2, 0.3, weight_rate=0.4)

    def objective() -> Tensor:
        loss, state = model.mean_loss(*_shifted(ids), model.zero_state(len(ids)), dropout)
        return sum(model.losses, loss) + ops.mean(ops.abs(state))

    with errors_located_in(file.path if file else None), seeded(0):
        value, gradients = _value_and_gradients(objective, model)
    squares = (np.square(to_floats(g), dtype=np.float64).sum() for g in gradients if g is not None)
    return float(to_floats(value)) + math.sqrt(sum(squares))


def _value_and_gradients(
    objective: Callable[[], Tensor], model: BaseModel
) -> tuple[Tensor, list[Tensor | None]]:
    weights = [variable.value for variable in model.trainable_variables]
    if keras.backend.backend() == "torch":
        value = objective()
        value.backward()
        return value, [weight.grad for weight in weights]
    import tensorflow as tf

    with tf.GradientTape() as tape:
        value = objective()
    gradients = tape.gradient(value, weights, unconnected_gradients="zero")
    return value, list(map(tf.convert_to_tensor, gradients))


@_on_cpu()
def check_package_layers(cell: Cell) -> None:
    """The fused kernel, NumPy and the exports replace the layers in charrnn/network/, so they would
    lose an edit there. A tiny standard network reveals such an edit in its loss."""
    architecture = Architecture(cell, 4, 2, 5, skip_connections=True)
    model = _build(None, architecture)
    if _shapes(model) == architecture.weight_shapes():
        weights, ids = _fixed_inputs(model)
        model.set_named_weights(weights)
        loss = to_floats(model.mean_loss(*_shifted(ids), model.zero_state(len(ids)))[0])
        reference = NumpyNetwork(architecture, weights)
        with np.errstate(all="ignore"):
            logits = reference.forward(ids[:, :-1], reference.zero_state(len(ids)))
            expected = -token_log_probs(logits, ids[:, 1:]).mean()
        is_close = np.isclose(loss, expected, rtol=1e-4)
        if not model.losses and (is_close or not np.isfinite(expected)):
            return
    raise CharRNNError(
        "The layers in charrnn/network/ have been edited, and the fused kernel and sampling would "
        "ignore that.\nUndo the edit, and make the change in the top-level model.py."
    )


class _FixedMasks:
    def for_activations(self, values: Tensor, rate: float) -> Tensor:
        is_kept = np.random.default_rng(0).random(tuple(values.shape)) >= rate
        return ops.convert_to_tensor(is_kept / (1 - rate), "float32")

    def for_weights(self, matrix: Tensor, rate: float) -> Tensor:
        return self.for_activations(matrix, rate)


@_on_cpu()
def _build(file: SourceFile | None, architecture: Architecture) -> BaseModel:
    with errors_located_in(file.path if file else None), seeded(0):
        return model_class(file)(architecture)


def _fixed_inputs(model: BaseModel) -> tuple[Weights, Ints]:
    """Random weights that are large enough for an edit to show, and ids [2, 5]."""
    rng, weights = np.random.default_rng(0), {}
    for name, shape in sorted(_shapes(model).items()):
        is_matrix = len(shape) > 1 and name != "embedding"
        scale = 2 / math.sqrt(shape[0]) if is_matrix else 1
        weights[name] = np.asarray(rng.normal(0, scale, shape), np.float32)
        if name.endswith("variance"):  # of a batch normalisation
            weights[name] = np.abs(weights[name])
    return weights, rng.integers(model.architecture.vocab_size, size=(2, 5), dtype=np.int32)


def _shifted(ids: Ints) -> tuple[Tensor, Tensor]:
    return ops.convert_to_tensor(ids[:, :-1]), ops.convert_to_tensor(ids[:, 1:])


def _shapes(model: BaseModel) -> dict[str, tuple[int, ...]]:
    return {name: tuple(variable.shape) for name, variable in model.named_variables().items()}
