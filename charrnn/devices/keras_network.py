"""Generating and scoring with a changed network, which only its own Keras code can compute."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import keras
import numpy as np

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Ints
from charrnn.edits.network_file import NetworkFile
from charrnn.edits.running import errors_located_in
from charrnn.errors import CharRNNError
from charrnn.inference.network import Network
from charrnn.network.base import to_numpy
from charrnn.store.saved_model import SavedModel


class KerasNetwork(Network):
    def __init__(self, file: NetworkFile, architecture: Architecture) -> None:
        self._file, self.vocab_size = file, architecture.vocab_size
        with errors_located_in(file.path), seeded(0):
            self.model = file.model_class(architecture, training=False)
        self._call = self.model
        if keras.backend.backend() == "tensorflow":  # which is slow unless it has traced the calls
            import tensorflow as tf

            layers, parts, _, width = self.zero_state(1).shape
            ids, state = (
                tf.TensorSpec([None, None], tf.int32),
                tf.TensorSpec([layers, parts, None, width]),
            )
            self._call = tf.function(self.model, input_signature=(ids, state), autograph=False)

    def zero_state(self, rows: int) -> Floats:
        return to_floats(self.model.zero_state(rows))

    def read(self, ids: Ints, state: Floats) -> Floats:
        with errors_located_in(self._file.path):
            logits, last_state = self._call(ids.astype(np.int32), state)
        state[...] = to_floats(last_state)
        return to_floats(logits)


def to_floats(tensor: keras.KerasTensor) -> Floats:
    return to_numpy(tensor).astype(np.float32, copy=False)


def load_changed(file: NetworkFile, saved: SavedModel) -> KerasNetwork:
    """The file's own lines are known to match. What it imports shows only in what it computes."""
    network = KerasNetwork(file, saved.architecture)
    shapes = {name: tuple(each.shape) for name, each in network.model.named_variables().items()}
    if saved.changes and shapes == {name: weight.shape for name, weight in saved.weights.items()}:
        network.model.set_named_weights(saved.weights)
        probe = network.probe()
        # A GPU rounds its products to about three digits.
        if probe.shape == saved.changes.probe.shape and np.allclose(
            probe, saved.changes.probe, rtol=0, atol=5e-3 * np.abs(probe).max()
        ):
            return network
    raise CharRNNError(
        f"{file.path} no longer computes what it did when this model was trained. "
        "Has a file that it imports changed? Put that back as it was."
    )


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras takes each layer's seed from `random`, which the caller gets back as it was."""
    callers = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(callers)
