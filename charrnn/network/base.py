"""The base class of every network. It builds the layers, names the weights and supports saving."""

import dataclasses
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import keras
import msgspec
import numpy as np
from keras import KerasTensor as Tensor

from charrnn.architecture import Architecture, Sizes
from charrnn.arrays import Floats, Weights
from charrnn.network.fusion import FusedOps
from charrnn.network.layers import MAY_USE_CUDNN, NO_DROPOUT, Dropout


class BaseModel(keras.Model):
    """The `Model` in model.py adds `create_layers`, `zero_state`, `call` and `mean_loss`.

    `args` is any object with `model`, `rnn_size`, `num_layers` and `vocab_size`. With
    `training=False` the weights are frozen.
    """

    def __init__(self, args: Sizes, training: bool = True, *, dtype: str = "float32") -> None:
        super().__init__(name="charrnn", dtype=dtype)
        self.architecture = Architecture.of(args)
        previous_policy = keras.config.dtype_policy()
        keras.config.set_dtype_policy(dtype)  # Layers that the user adds then get this dtype too.
        try:
            self.create_layers(self.architecture)
            self.built = True
            self(keras.ops.zeros((1, 1), "int32"))  # A layer creates its weights on its first call.
        finally:
            keras.config.set_dtype_policy(previous_policy)
        if not training:
            self.trainable = False

    def create_layers(self, sizes: Architecture) -> None:
        raise NotImplementedError

    def zero_state(self, batch_size: int) -> Tensor:
        raise NotImplementedError

    def mean_loss(
        self, ids: Tensor, targets: Tensor, state: Tensor, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def use(self, fused: FusedOps | None) -> None:
        """Make the layers from `charrnn.network` use these fused operations."""
        for layer in _nested_layers(self):
            if hasattr(layer, "fused"):
                layer.fused = fused

    def named_variables(self) -> dict[str, keras.Variable]:
        """Name each weight after its layer's attribute, as Keras's names vary between processes."""
        layer_names = {
            id(weight): name for name, layer in self._named_layers() for weight in layer.weights
        }
        named: dict[str, keras.Variable] = {}
        for variable in self.weights:
            layer_name = layer_names.get(id(variable), "model")
            weight_name = re.sub(r"_\d+$", "", variable.name)
            name = f"{layer_name}.{weight_name}".removesuffix(".embeddings")
            while name in named:
                name += "+"
            named[name] = variable
        return named

    def named_weights(self) -> Weights:
        return {name: to_numpy(variable) for name, variable in self.named_variables().items()}

    def set_named_weights(self, weights: Weights) -> None:
        for name, variable in self.named_variables().items():
            variable.assign(weights[name])

    def _named_layers(self) -> Iterator[tuple[str, keras.Layer]]:
        # PyTorch keeps an attribute that is a layer in `_modules`.
        for name, value in (vars(self) | vars(self).get("_modules", {})).items():
            if isinstance(value, keras.Layer):
                yield name, value
            elif isinstance(value, list | tuple) and not name.startswith("_"):
                prefix = "layer" if name == "stack" else name
                layers = (item for item in value if isinstance(item, keras.Layer))
                yield from ((f"{prefix}{index}", layer) for index, layer in enumerate(layers))

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        keras.saving.register_keras_serializable(cls.__module__)(cls)

    def get_config(self) -> dict[str, object]:
        sizes = msgspec.to_builtins(dataclasses.asdict(self.architecture))
        return {"args": sizes, "training": self.trainable, "dtype": self.dtype_policy.name}

    @classmethod
    def from_config(cls, config: dict[str, object]) -> Self:
        sizes = msgspec.convert(config["args"], Architecture)
        return cls(sizes, bool(config["training"]), dtype=str(config["dtype"]))


def _nested_layers(parent: keras.Layer) -> Iterator[keras.Layer]:
    for layer in getattr(parent, "layers", []):
        yield layer
        yield from _nested_layers(layer)


def to_numpy(tensor: Tensor | keras.Variable) -> np.ndarray:
    """Return a copy, so that later training steps do not change the result."""
    value = tensor.value if isinstance(tensor, keras.Variable) else tensor
    return np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value.numpy())


def to_floats(tensor: Tensor) -> Floats:
    return to_numpy(tensor).astype(np.float32, copy=False)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed `random`, from which Keras takes each layer's seed, and restore it afterwards."""
    previous_state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(previous_state)


@contextmanager
def cudnn_allowed(is_allowed: bool) -> Iterator[None]:
    """This applies to the recurrent layers that are built inside the block."""
    token = MAY_USE_CUDNN.set(is_allowed)
    try:
        yield
    finally:
        MAY_USE_CUDNN.reset(token)
