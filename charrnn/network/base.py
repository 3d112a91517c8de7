"""What any network needs around its layers: building, names for its weights, and saving."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Self

import keras
import msgspec
import numpy as np
from keras import KerasTensor as Tensor

from charrnn.architecture import Architecture, Sizes
from charrnn.arrays import Weights
from charrnn.network.dropout import NO_DROPOUT, Dropout
from charrnn.network.shortcuts import Fused


class BaseModel(keras.Model):
    """`args` is any object with `model`, `rnn_size`, `num_layers` and `vocab_size`. With
    `training=False` the weights are frozen. model.py fills in the methods that are left open."""

    def __init__(self, args: Sizes, training: bool = True, *, dtype: str = "float32") -> None:
        super().__init__(name="charrnn", dtype=dtype)
        self.architecture = Architecture.of(args)
        callers_policy = keras.config.dtype_policy()
        keras.config.set_dtype_policy(dtype)  # so that a layer which the user adds follows it
        try:
            self.create_layers(self.architecture)
            self.built = True
            self(keras.ops.zeros((1, 1), "int32"))  # each layer makes its weights at its first call
        finally:
            keras.config.set_dtype_policy(callers_policy)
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

    def use(self, fused: Fused | None) -> None:
        """Have our layers run on the fused kernel."""
        for layer in _layers_within(self):
            if hasattr(layer, "fused"):
                layer.fused = fused

    def named_variables(self) -> dict[str, keras.Variable]:
        """By the attribute that holds the layer, since Keras's names differ between processes."""
        owners = {id(each): name for name, layer in self._named_layers() for each in layer.weights}
        named: dict[str, keras.Variable] = {}
        for variable in self.weights:
            own_name = re.sub(r"_\d+$", "", variable.name)
            name = f"{owners.get(id(variable), 'model')}.{own_name}".removesuffix(".embeddings")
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
        # On PyTorch, a layer that is an attribute is kept among the modules.
        for name, value in (vars(self) | vars(self).get("_modules", {})).items():
            if isinstance(value, keras.Layer):
                yield name, value
            elif isinstance(value, list | tuple) and not name.startswith("_"):
                prefix = "layer" if name == "stack" else name
                layers = (each for each in value if isinstance(each, keras.Layer))
                yield from ((f"{prefix}{index}", each) for index, each in enumerate(layers))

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


def to_numpy(tensor: Tensor | keras.Variable) -> np.ndarray:
    """A copy, which later steps leave alone."""
    value = tensor.value if isinstance(tensor, keras.Variable) else tensor
    return np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value.numpy())


def _layers_within(layer: keras.Layer) -> Iterator[keras.Layer]:
    for each in getattr(layer, "layers", []):
        yield each
        yield from _layers_within(each)
