"""What a trainer has on either back end: a network, an optimizer, and the state that it carries."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple, SupportsFloat

import keras
import numpy as np
from threadpoolctl import ThreadpoolController

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Ints, Weights
from charrnn.corpus.batches import Batch
from charrnn.devices.base import BaseDevices
from charrnn.devices.keras_network import seeded, to_floats
from charrnn.edits.network_file import NetworkFile
from charrnn.network import Dropout
from charrnn.network.base import to_numpy
from charrnn.network.dropout import Masks
from charrnn.options import TrainOptions
from charrnn.training.optimizers import make_optimizer, named_slots

# Small gradients vanish in float16, so the loss is scaled up as far as it will go.
FIRST_LOSS_SCALE, LOSS_SCALE_GROWTH = 2.0**15, 2 ** (1 / 1000)


class StepResult(NamedTuple):
    """They stay on the device until they are read."""

    loss: SupportsFloat
    gradient_norm: SupportsFloat


class BaseTrainer(ABC):
    def __init__(
        self, options: TrainOptions, sizes: Architecture, network: NetworkFile, devices: BaseDevices
    ) -> None:
        self.options, self.devices = options, devices
        self._mixed = options.precision == "mixed"
        self._is_changed, model_class = bool(network.changed_source), network.model_class
        self._blas = ThreadpoolController().select(user_api="blas")
        with devices.scope(), self._building(), seeded(options.seed or 0):
            self.model = model_class(sizes, dtype="mixed_float16" if self._mixed else "float32")
            self.optimizer = make_optimizer(options, devices.fused_kernel)
            self.optimizer.build(self.model.trainable_variables)
            self.loss_scale = keras.Variable(np.float32(FIRST_LOSS_SCALE), trainable=False)
        self.model.use(devices.fused_kernel)
        self.parameters: int = self.model.count_params()
        with devices.scope():
            self._set_state(to_floats(self.model.zero_state(options.batch_size)))

    @abstractmethod
    def step(self, batch: Batch, step: int, learning_rate: float) -> StepResult:
        """Learn from one batch. Its last state is the next one's first."""

    def scorer(self, rows: int) -> Callable[[Ints], Floats]:
        """From ids [B, T + 1] to losses [B, T]. Each call goes on from the last one's state."""
        with self.devices.scope():
            state = self.model.zero_state(rows)

        def losses_of(ids: Ints) -> Floats:
            nonlocal state
            with self.devices.scope():
                losses, state = self._score(ids, state)
            return to_floats(losses)

        return losses_of

    def weights(self) -> Weights:
        return self.model.named_weights()

    def set_weights(self, weights: Weights) -> None:
        with self.devices.scope():
            self.model.set_named_weights(weights)

    def tensors(self) -> dict[str, np.ndarray]:
        """All but the weights that an exact resume needs. In a cluster, every worker must ask."""
        values = {name: to_numpy(each) for name, each in self._variables().items()}
        return values | {"state": self._get_state()}

    def restore(self, tensors: dict[str, np.ndarray]) -> None:
        with self.devices.scope():
            for name, variable in self._variables().items():
                variable.assign(tensors[name].astype(variable.dtype))
            self._set_state(tensors["state"])

    @abstractmethod
    def _score(self, ids: Ints, state: keras.KerasTensor) -> tuple[keras.KerasTensor, ...]: ...

    @abstractmethod
    def _get_state(self) -> Floats: ...

    @abstractmethod
    def _set_state(self, state: Floats) -> None: ...

    def _building(self) -> AbstractContextManager[object]:
        return nullcontext()

    @contextmanager
    def _stepping(self) -> Iterator[None]:
        """Our kernel has work for every core; BLAS's threads would only fight over them."""
        with (
            self.devices.scope(),
            self._blas.limit(limits=1 if self.devices.kernel == "fused" else None),
        ):
            yield

    def _with_penalties(self, loss: keras.KerasTensor) -> keras.KerasTensor:
        """Add the layers' regularisers and `add_loss` terms. The reported loss leaves them out."""
        return sum((keras.ops.cast(penalty, "float32") for penalty in self.model.losses), loss)

    def _dropout(self, masks: Masks) -> Dropout:
        options = self.options
        return Dropout(
            masks,
            embedding_rate=1 - options.output_keep_prob,
            input_rate=1 - options.input_keep_prob,
            output_rate=1 - (1 - options.dropout) * options.output_keep_prob,
            weight_rate=options.weight_dropout,
        )

    def _variables(self) -> dict[str, keras.Variable]:
        # A Keras dropout layer that the user has added keeps a generator.
        weights = set(map(id, self.model.weights))
        others = [v for v in self.model.variables if self._is_changed and id(v) not in weights]
        generators = {f"generator.{index}": each for index, each in enumerate(others)}
        slots = named_slots(self.optimizer, self.model.named_variables())
        return {"loss_scale": self.loss_scale, **slots, **generators}
