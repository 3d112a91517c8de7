"""Training with PyTorch on one device: the CPU, or a GPU from NVIDIA, AMD or Apple."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import keras
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from charrnn.arrays import Floats, Ints
from charrnn.backends.base import (
    LOSS_SCALE_GROWTH,
    BaseDevices,
    BaseTrainer,
    Batch,
    StepResult,
    gpu_error,
    out_of_memory_error,
)
from charrnn.backends.cluster import Cluster
from charrnn.backends.torch_optimizer import TorchOptimizer
from charrnn.cells import Cell
from charrnn.errors import message_lines
from charrnn.kernel.layer import FusedLayer
from charrnn.kernel.optimizer import FusedOptimizer
from charrnn.kernel.products import Products
from charrnn.network.base import to_floats
from charrnn.network.fusion import Lookup, get_origin
from charrnn.options import TrainOptions

_GPU_LIBRARY = re.compile(r"(?i)(?<![a-z])(cuda|cudnn|cublas|nvidia|mps|hip|miopen)(?![a-z])")


class Trainer(BaseTrainer):
    """A step computes the loss and its gradients, clips the gradients and updates the weights."""

    devices: "Devices"
    _state: Tensor  # [layers, parts, B, H]
    _optimizer_for_gpus = TorchOptimizer

    def step(
        self, x: Ints, y: Ints, keep_state: Floats, step: int, learning_rate: float
    ) -> StepResult:
        with self._step_scope():
            loss, gradients = self._gradients(Batch.of(x, y, keep_state), step)
            if isinstance(self.optimizer, FusedOptimizer):
                for weight in self._trained.values():  # An orthogonal one starts transposed.
                    weight.value.data = weight.value.data.contiguous()
                weights = {
                    name: weight.value.detach().numpy() for name, weight in self._trained.items()
                }
                named = dict(zip(weights, _to_arrays(gradients), strict=True))
                return StepResult(loss, self.optimizer.update(weights, named, learning_rate))
            with torch.no_grad():
                norm = torch.stack(torch._foreach_norm(gradients)).norm()
                overflowed = self.is_half and not norm.isfinite()
                if not overflowed:
                    clipping = self.options.grad_clip / norm.clamp(min=self.options.grad_clip)
                    self._update(torch._foreach_mul(gradients, clipping), learning_rate)
                if self.is_half:
                    factor = 0.5 if overflowed else LOSS_SCALE_GROWTH
                    self.loss_scale.assign(self.loss_scale * factor)
        return StepResult(loss, norm)

    def _update(self, gradients: Sequence[Tensor], learning_rate: float) -> None:
        if isinstance(self.optimizer, TorchOptimizer):
            weights = {name: weight.value for name, weight in self._trained.items()}
            self.optimizer.update(
                weights, dict(zip(weights, gradients, strict=True)), learning_rate
            )
        else:
            self.optimizer.learning_rate.value.fill_(learning_rate)  # This needs no copy.
            self.optimizer.apply(list(gradients))

    def _gradients(self, batch: Batch, step: int) -> tuple[Tensor, Sequence[Tensor]]:
        x, y, keep_state = self._to_device(batch)
        state = self._state * keep_state[:, :1].to(self._state.dtype)
        with _seeded_generator(self.options.seed or 0, step, torch.device(self.devices.device)):
            loss, state = self.model.mean_loss(x, y, state, self._dropout(RandomMasks()))
        self._state = state.detach()
        weights = [variable.value for variable in self.model.trainable_variables]
        scale = self.loss_scale.value if self.is_half else 1.0
        objective = self._with_penalties(loss) * scale
        gradients = torch.autograd.grad(objective, weights, materialize_grads=True)
        if self.is_half:
            gradients = torch._foreach_div(gradients, scale)
        return loss.detach(), gradients

    def _to_device(self, batch: Batch) -> Tensor:
        """Send the batch as one tensor [3, B, T]. With CUDA, that doesn't wait for the GPU."""
        keep_state = np.broadcast_to(batch.keep_state[:, None], batch.x.shape).astype(np.int32)
        packed = torch.from_numpy(np.stack([batch.x, batch.y, keep_state]))
        if self.devices.device.startswith("cuda"):  # Only CUDA keeps the source until it is copied.
            return packed.pin_memory().to(self.devices.device, non_blocking=True)
        return packed.to(self.devices.device)

    @torch.no_grad()
    def _score(self, ids: Ints, state: Tensor) -> tuple[Tensor, Tensor]:
        tokens = torch.as_tensor(ids, device=self.devices.device)
        logits, state = self.model(tokens[:, :-1], state)
        return -logits.log_softmax(-1).gather(-1, tokens[:, 1:, None].long())[..., 0], state

    def _get_state(self) -> Floats:
        return to_floats(self._state)

    def _set_state(self, state: Floats) -> None:
        dtype = torch.float16 if self.is_half else torch.float32
        self._state = torch.tensor(state, dtype=dtype, device=self.devices.device)


class RandomMasks:
    """Dropout masks from PyTorch's global generator, which Keras's dropout layers also use."""

    def for_activations(self, values: Tensor, rate: float) -> Tensor:
        noise = torch.rand(values.shape, device=values.device)
        return (noise >= rate).to(values.dtype) * (1 / (1 - rate))

    def for_weights(self, matrix: Tensor, rate: float) -> Tensor:
        return self.for_activations(matrix, rate)


@contextmanager
def _seeded_generator(seed: int, step: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of the CPU and of this device for one step, and restore them afterwards.

    `torch.manual_seed` would also seed the other GPUs.
    """
    step_seed = int(np.random.SeedSequence([seed, step]).generate_state(1)[0])
    gpu = {"devices": [device.index or 0], "device_type": device.type}
    with torch.random.fork_rng(**({"devices": []} if device.type == "cpu" else gpu)):
        torch.default_generator.manual_seed(step_seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(step_seed)
        elif device.type == "mps":
            torch.mps.manual_seed(step_seed)
        yield


class Devices(BaseDevices):
    backend = "torch"

    def __init__(self, options: TrainOptions, cell: Cell, cluster: Cluster) -> None:
        super().__init__(options, cluster)
        (index,) = self._indices
        cuda_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        self.on_gpu = self._should_use_gpus(cuda_gpus or int(torch.backends.mps.is_available()))
        self.device, gpu_names = "cpu", []
        if self.on_gpu and cuda_gpus:
            self.device, gpu_names = f"cuda:{index}", [torch.cuda.get_device_name(index)]
        elif self.on_gpu:
            self.device, gpu_names = "mps", ["Apple's"]
        self._gpu_names = gpu_names

        self.kernel, self.fused_ops = "keras", None
        if self._should_use_fused_kernel():
            self.kernel, self.fused_ops = "fused", FusedKernel(self.products)
        elif cell.standard in ("lstm", "gru") and options.kernel != "keras":
            self.kernel, self.fused_ops = f"torch.{cell.standard}", NativeOps()
            if self.on_gpu and cuda_gpus and torch.backends.cudnn.enabled:
                self.kernel += " (cuDNN)"
        # PyTorch's idle threads spin, which would take the cores away from the fused kernel.
        self._previous_threads = torch.get_num_threads()
        torch.set_num_threads(1 if self.kernel == "fused" else self.threads)

    def scope(self) -> AbstractContextManager[object]:
        return keras.device(self.device)

    def release(self) -> None:
        torch.set_num_threads(self._previous_threads)


@contextmanager
def failures_explained(cluster: Cluster, on_gpu: bool) -> Iterator[None]:
    """Turn the failure of a device into a short error message."""
    try:
        yield
    except MemoryError as error:
        raise out_of_memory_error(on_gpu=False) from error
    except RuntimeError as error:  # PyTorch has one type for all failures, so the text decides.
        for line in message_lines(str(error)):
            if "out of memory" in line or "can't allocate memory" in line:
                raise out_of_memory_error(on_gpu and "CPUAllocator" not in line) from error
            if on_gpu and _GPU_LIBRARY.search(line):
                raise gpu_error(line[:300], "torch") from error
        raise


class NativeOps:
    """Implements `FusedOps` with `torch.lstm` and `torch.gru`, which use cuDNN on an NVIDIA GPU.

    Keras calls them only on CUDA and only in some versions, and it hides their errors by falling
    back to its slow loop.
    """

    mean_loss = None

    def layer(
        self, cell: Cell, inputs: Tensor, state: Tensor, weights: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        params = [weights["kernel"].T, weights["recurrent_kernel"].T, *_both_biases(cell, weights)]
        if cell.standard == "gru":  # Keras orders the gates z, r, n, and PyTorch r, z, n.
            params = [torch.cat([r, z, n]) for z, r, n in (param.chunk(3) for param in params)]
        params = [param.to(inputs.dtype).contiguous() for param in params]
        parts = [part[None].contiguous() for part in state.to(inputs.dtype)]
        operator, hidden = (torch.lstm, parts) if cell.standard == "lstm" else (torch.gru, parts[0])
        # These are has_biases, num_layers, dropout, train, bidirectional and batch_first.
        settings = True, 1, 0.0, torch.is_grad_enabled(), False, True
        with warnings.catch_warnings():  # Copying the weights costs little next to the matmuls.
            warnings.filterwarnings("ignore", "RNN module weights are not part of")
            outputs, *last_parts = operator(inputs, hidden, params, *settings)
        return outputs, torch.cat(last_parts)


class FusedKernel:
    """Implements `FusedOps` with the fused kernel, which runs on the CPU."""

    mean_loss = None

    def __init__(self, products: Products) -> None:
        self._products = products

    def layer(
        self, cell: Cell, inputs: Tensor, state: Tensor, weights: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        layer = FusedLayer(cell, self._products, len(inputs), inputs.shape[1], state.shape[-1])
        lookup, ids = get_origin(inputs, Lookup), None
        if lookup:
            inputs, ids = lookup.table.value, np.asarray(lookup.ids.numpy())
        recurrent_kernel = weights.get("recurrent_kernel", weights["kernel"][:0])
        params = weights["kernel"], recurrent_kernel, _both_biases(cell, weights)
        return _FusedLayerFunction.apply(layer, ids, inputs, state, *params)


class _FusedLayerFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: FunctionCtx, layer: FusedLayer, ids: Ints | None, *tensors: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.layer = layer
        inputs, state, kernel, recurrent_kernel, bias = _to_arrays(tensors)
        outputs, last_state = layer.forward(inputs, state, kernel, recurrent_kernel, bias, ids)
        return torch.from_numpy(outputs), torch.from_numpy(last_state)

    @staticmethod
    def backward(ctx: FunctionCtx, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *map(torch.from_numpy, ctx.layer.backward(*_to_arrays(upstream)))


def _both_biases(cell: Cell, weights: dict[str, Tensor]) -> Tensor:
    """Return the biases of `x` and `r` as [2, G], with zeros where the cell has no bias."""
    kernel = weights["kernel"]
    bias = weights.get("bias", kernel[:0]).reshape(cell.biases, kernel.shape[1])
    return torch.nn.functional.pad(bias, (0, 0, 0, 2 - cell.biases))


def _to_arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]
