"""The parts of the trainer and of the devices that TensorFlow and PyTorch share."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple, Self, SupportsFloat, TypeVar

import keras
import numpy as np
from keras import KerasTensor as Tensor
from threadpoolctl import ThreadpoolController

from charrnn.architecture import Architecture
from charrnn.arrays import Floats, Ints, Weights, keep_freed_memory
from charrnn.backends.cluster import Cluster
from charrnn.backends.optimizers import make_optimizer, optimizer_variables, rule_of, suits_muon
from charrnn.backends.select import find_gpu, gpu_advice
from charrnn.errors import CharRNNError
from charrnn.framework import BACKENDS
from charrnn.kernel.compiler import host_cpu
from charrnn.kernel.optimizer import FusedOptimizer
from charrnn.kernel.products import Products
from charrnn.kernel.threads import Threads, usable_cores
from charrnn.network.base import BaseModel, cudnn_allowed, seeded, to_floats, to_numpy
from charrnn.network.fusion import FusedOps
from charrnn.network.layers import Dropout, Masks
from charrnn.options import RunConfig, TrainOptions

log = logging.getLogger(__name__)

# Small gradients underflow in float16, so mixed precision scales the loss up. The scale doubles
# every 1,000 steps, and is halved whenever the gradients overflow.
INITIAL_LOSS_SCALE = 2.0**15
LOSS_SCALE_GROWTH = 2 ** (1 / 1000)
# With this much of a forward pass, a thread works about as long as a step's serial part takes.
_MULTIPLIES_PER_THREAD = 120_000_000

Json = TypeVar("Json")


class Batch(NamedTuple):
    x: Ints  # [B, T]
    y: Ints  # [B, T]: the token that follows each token of x
    keep_state: Floats  # [B]: 1 where a row continues the previous batch, and 0 to reset its state

    @classmethod
    def of(cls, x: Ints, y: Ints, keep_state: Floats) -> Self:
        """Copy the arrays: PyTorch needs writable ones, and TensorFlow traces once per dtype."""
        x, y = np.array(x, np.int32, order="C"), np.array(y, np.int32, order="C")
        return cls(x, y, np.array(keep_state, np.float32))


class StepResult(NamedTuple):
    """The values stay on the device until `float()` reads them."""

    loss: SupportsFloat
    gradient_norm: SupportsFloat


class BaseTrainer(ABC):
    """Holds a model from `devices.build_model`, its optimizer, and the state between batches."""

    _optimizer_for_gpus: type | None = None  # Without one, Keras's optimizers are used.

    def __init__(self, options: RunConfig, model: BaseModel, devices: "BaseDevices") -> None:
        self.options, self.model, self.devices = options, model, devices
        self.parameters: int = model.count_params()
        self.is_half = model.compute_dtype == "float16"
        devices.fit_threads(options.batch_size * options.seq_length * self.parameters)
        self._blas = ThreadpoolController().select(user_api="blas")
        model.use(devices.fused_ops)
        if not devices.on_gpu:
            keep_freed_memory()
        names = {id(weight): name for name, weight in model.named_variables().items()}
        self._trained = {names[id(weight)]: weight for weight in model.trainable_variables}
        with devices.scope():
            with devices.variable_scope():
                self.optimizer = self._make_optimizer()
                self.loss_scale = keras.Variable(np.float32(INITIAL_LOSS_SCALE), trainable=False)
            self._set_state(to_floats(model.zero_state(options.batch_size)))

    @abstractmethod
    def step(
        self, x: Ints, y: Ints, keep_state: Floats, step: int, learning_rate: float
    ) -> StepResult:
        """Update the weights from one `Batch`, and keep its last state for the next batch."""

    def scorer(self, batch_size: int, start: Floats | None = None) -> Callable[[Ints], Floats]:
        """Return a function from ids [B, T + 1] to losses [B, T] that keeps its state. Each row
        begins with the state `start` [layers, parts, H], or with zeros."""
        with self.devices.scope():
            state = self.model.zero_state(batch_size)
            if start is not None:
                state += keras.ops.cast(start[:, :, None], self.model.compute_dtype)

        def score(ids: Ints) -> Floats:
            nonlocal state
            with self.devices.scope():
                losses, state = self._score(ids, state)
            return to_floats(losses)

        return score

    def weights(self) -> Weights:
        return self.model.named_weights()

    def set_weights(self, weights: Weights) -> None:
        with self.devices.scope():
            self.model.set_named_weights(weights)

    def tensors(self) -> dict[str, np.ndarray]:
        """Return what resuming needs besides the weights. Every worker must call this."""
        tensors = {
            name: variable.copy() if isinstance(variable, np.ndarray) else to_numpy(variable)
            for name, variable in self._variables().items()
        }
        return tensors | {"state": self._get_state()}

    def restore(self, tensors: dict[str, np.ndarray]) -> None:
        variables = self._variables()
        shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
        shapes["state"] = self._get_state().shape
        for name, shape in shapes.items():
            found = tensors[name].shape if name in tensors else "missing"
            # Before format 4, a checkpoint of the standard network had no generators.
            if found != shape and (name in tensors or not name.startswith("generator.")):
                raise CharRNNError(
                    f"The checkpoint doesn't fit this run: its tensor {name} is {found}, and "
                    f"should be {shape}.\nDelete it to resume from an older one."
                )
        with self.devices.scope():
            for name in variables.keys() & tensors.keys():
                variable = variables[name]
                if isinstance(variable, np.ndarray):
                    variable[...] = tensors[name]
                else:
                    variable.assign(tensors[name].astype(variable.dtype))
            self._set_state(tensors["state"])

    @abstractmethod
    def _score(self, ids: Ints, state: Tensor) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def _get_state(self) -> Floats: ...

    @abstractmethod
    def _set_state(self, state: Floats) -> None: ...

    def _make_optimizer(self) -> Any:  # noqa: ANN401
        options, devices, weights = self.options, self.devices, self._trained
        shapes = {name: tuple(weight.shape) for name, weight in weights.items()}
        is_muon, rule = options.optimizer == "muon", rule_of(options)
        matrices = [name for name, weight in weights.items() if is_muon and suits_muon(weight)]
        # Only Keras applies a constraint that the user has put on a weight.
        is_plain = all(w.dtype == "float32" and not w.constraint for w in weights.values())
        if is_plain and devices.kernel == "fused" and devices.replicas == 1:
            return FusedOptimizer(shapes, matrices, rule, devices.products)
        if is_plain and self._optimizer_for_gpus:
            return self._optimizer_for_gpus(shapes, matrices, rule)
        optimizer = make_optimizer(options)
        optimizer.build(list(weights.values()))
        return optimizer

    @contextmanager
    def _step_scope(self) -> Iterator[None]:
        """The fused kernel uses every core, so BLAS gets only one thread beside it."""
        blas_threads = 1 if self.devices.kernel == "fused" else None
        with self.devices.scope(), self._blas.limit(limits=blas_threads):
            yield

    def _with_penalties(self, loss: Tensor) -> Tensor:
        """Add the layers' regularizers and `add_loss` terms, which the reported loss omits."""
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

    def _variables(self) -> dict[str, keras.Variable | np.ndarray]:
        if isinstance(self.optimizer, keras.optimizers.Optimizer):
            slots = optimizer_variables(self.optimizer, self._trained)
        else:
            slots = self.optimizer.state
        variables = {f"optimizer.{name}": slot for name, slot in slots.items()}
        variables["loss_scale"] = self.loss_scale
        # The user may have added a Keras dropout layer, which has its own random generator.
        weight_ids = set(map(id, self.model.weights))
        others = [other for other in self.model.variables if id(other) not in weight_ids]
        return variables | {f"generator.{index}": other for index, other in enumerate(others)}


class BaseDevices(ABC):
    """The CPU or the GPUs that a run trains on."""

    backend: str
    on_gpu: bool
    _gpu_names: list[str]
    kernel: str  # The user sees this name for the code that runs the recurrent layers.
    fused_ops: FusedOps | None
    replicas = 1

    def __init__(self, options: TrainOptions, cluster: Cluster) -> None:
        self.cluster = cluster
        self.threads = self._cores = options.threads or usable_cores()
        self._options = options
        self._kind, _, indices = options.device.partition(":")
        self._indices = sorted({int(index) for index in indices.split(",")}) if indices else [0]

    @cached_property
    def products(self) -> Products:
        is_mixed = host_cpu().is_mixed(self._options.precision)
        return Products(Threads(max(self.threads // len(self._indices), 1)), host_cpu(), is_mixed)

    def fit_threads(self, multiplies: int) -> None:
        """Unless --threads is given, leave out the cores that such a step can't keep busy."""
        if self.kernel == "fused" and self.replicas == 1 and not self._options.threads:
            self.threads = min(self._cores, max(multiplies // _MULTIPLIES_PER_THREAD, 2))
            self.products.threads = Threads(self.threads)

    def build_model(
        self, model_class: type[BaseModel], architecture: Architecture, options: TrainOptions
    ) -> BaseModel:
        """Build the model on these devices. Its initial weights depend only on the seed."""
        # The fused kernel takes float32, and rounds its own operands.
        is_half = options.precision == "mixed" and self.kernel != "fused"
        dtype = "mixed_float16" if is_half else "float32"
        uses_cudnn = self.on_gpu and options.kernel != "keras"
        with (
            self.scope(),
            self.variable_scope(),
            seeded(options.seed or 0),
            cudnn_allowed(uses_cudnn),
        ):
            return model_class(architecture, dtype=dtype)

    @abstractmethod
    def scope(self) -> AbstractContextManager[object]:
        """Return a context in which new tensors are placed on these devices."""

    def variable_scope(self) -> AbstractContextManager[object]:
        """Return a context in which new variables are copied to every replica."""
        return nullcontext()

    def all_gather(self, value: Json) -> list[Json]:
        """Wait until every worker has called this, and return their JSON values by rank."""
        return [value]

    @abstractmethod
    def release(self) -> None:
        """Free what the run has held, so that the next run in this process can use it."""

    def _should_use_gpus(self, available: int) -> bool:
        """Decide between the CPU and the GPUs, given how many GPUs the back end has found."""
        if self._kind == "cpu" or (self._kind == "auto" and self._options.kernel == "fused"):
            return False
        if self._options.kernel == "fused":
            raise CharRNNError("--kernel fused runs only on the CPU. Use --device cpu.")
        if self._indices[-1] < available:
            return True
        if available:
            raise CharRNNError(
                f"There is no GPU {self._indices[-1]}. --device takes 0 to {available - 1}."
            )
        problem = f"{BACKENDS[self.backend]} finds no GPU that it can use."
        if self._kind == "gpu":
            advice = gpu_advice(self.backend) or "docs/gpu.md has the command for each computer."
            raise CharRNNError(f"{problem} Use --device cpu, or install GPU support.\n{advice}")
        if find_gpu():
            log.warning("%s Training will use the CPU.\n%s", problem, gpu_advice(self.backend))
        return False

    def _should_use_fused_kernel(self) -> bool:
        return not self.on_gpu and self._options.kernel != "keras"

    @property
    def description(self) -> str:
        place = f"the CPU, {self.threads} {'thread' if self.threads == 1 else 'threads'}"
        place = f"a GPU ({', '.join(self._gpu_names)})" if self._gpu_names else place
        if self.replicas > 1:
            place += f", {self.replicas} replicas in {self.cluster.size} process(es)"
        return f"{BACKENDS[self.backend]} on {place}"


class DeviceError(CharRNNError):
    """A GPU or a cluster failed during a computation."""


def out_of_memory_error(on_gpu: bool) -> CharRNNError:
    lower = "Lower --batch_size, --seq_length or --rnn_size"
    if not on_gpu:
        return CharRNNError(f"The computer ran out of memory. {lower}.")
    return DeviceError(
        f"The GPU ran out of memory. Close other programs that use it. {lower}, or try "
        "--precision mixed or --device cpu."
    )


def gpu_error(cause: str, backend: str) -> DeviceError:
    # cuDNN also reports a lack of memory as a general failure, so a smaller batch may help.
    advice = f"Try a smaller --batch_size, or --device cpu. {gpu_advice(backend)}"
    return DeviceError(f"The GPU failed: {cause}\n{advice}".strip())
