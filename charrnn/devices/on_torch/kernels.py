"""Two ways past Keras's loop over time: PyTorch's own operators, and our kernel for processors."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from charrnn.cells import Cell
from charrnn.kernel.layer import FusedLayer
from charrnn.kernel.orthogonal import orthogonalise
from charrnn.kernel.processor import this_processor
from charrnn.kernel.recurrence import compiled_recurrence
from charrnn.kernel.threads import Threads
from charrnn.network.shortcuts import Lookup, origin_of


class Operators:
    """`torch.lstm` and `torch.gru`, which are cuDNN's on an NVIDIA card. Keras reaches them only on
    CUDA and only in some versions, and hides any error by taking its slow loop. So we call them."""

    mean_loss = None

    def layer(
        self, cell: Cell, inputs: Tensor, state: Tensor, weights: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """From inputs [B, T, any] and the state [parts, B, H], the outputs and the next state."""
        arrays = [weights["kernel"].T, weights["recurrent_kernel"].T, *_both_biases(cell, weights)]
        if cell.standard == "gru":  # Keras has the gates as z, r, n, and PyTorch as r, z, n
            arrays = [torch.cat([r, z, n]) for z, r, n in (each.chunk(3) for each in arrays)]
        arrays = [each.to(inputs.dtype).contiguous() for each in arrays]
        parts = [part[None].contiguous() for part in state.to(inputs.dtype)]
        operator, first = (torch.lstm, parts) if cell.standard == "lstm" else (torch.gru, parts[0])
        settings = True, 1, 0.0, torch.is_grad_enabled(), False, True  # ... one layer, batch first
        with warnings.catch_warnings():  # the copy that it speaks of is small beside the products
            warnings.filterwarnings("ignore", "RNN module weights are not part of")
            outputs, *last = operator(inputs, first, arrays, *settings)
        return outputs, torch.cat(last)

    def orthogonalise(self, matrix: Tensor, rounds: int, *coefficients: float) -> Tensor:
        """Keras's arithmetic, in a few calls."""
        (a, b, c), is_tall = coefficients, matrix.shape[0] > matrix.shape[1]
        x = matrix.T if is_tall else matrix
        x = x / (x.norm() + 1e-7)
        for _ in range(rounds):
            gram = x @ x.T
            x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        return x.T if is_tall else x


class FusedKernel(Operators):
    def __init__(self, threads: int) -> None:
        self.threads, self.processor = Threads(threads), this_processor()

    def layer(
        self, cell: Cell, inputs: Tensor, state: Tensor, weights: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        (batch, steps), width = inputs.shape[:2], state.shape[-1]
        layer = FusedLayer(
            compiled_recurrence(cell, width, self.processor), self.threads, batch, steps
        )
        lookup, ids = origin_of(inputs, Lookup), None
        if lookup and layer.gains_by_lookup(lookup.table.shape[0]):
            inputs, ids = lookup.table.value, np.asarray(lookup.ids.numpy())
        recurrent_kernel = weights.get("recurrent_kernel", weights["kernel"][:0])
        matrices = weights["kernel"], recurrent_kernel, _both_biases(cell, weights)
        outputs, last_state = _Layer.apply(layer, ids, inputs, state, *matrices)
        return outputs, last_state

    def orthogonalise(self, matrix: Tensor, rounds: int, *coefficients: float) -> Tensor:
        return torch.from_numpy(orthogonalise(matrix.detach().numpy(), rounds, *coefficients))


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: FunctionCtx, layer: FusedLayer, ids: np.ndarray | None, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.layer = layer
        inputs, state, kernel, recurrent_kernel, bias = _arrays(tensors)
        return tuple(
            map(torch.from_numpy, layer.forward(inputs, state, kernel, recurrent_kernel, bias, ids))
        )

    @staticmethod
    def backward(ctx: FunctionCtx, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *map(torch.from_numpy, ctx.layer.backward(*_arrays(upstream)))


def _both_biases(cell: Cell, weights: dict[str, Tensor]) -> Tensor:
    """[2, G]: for x and for r."""
    bias = weights.get("bias", weights["kernel"][:0]).reshape(
        cell.biases, weights["kernel"].shape[1]
    )
    return torch.nn.functional.pad(bias, (0, 0, 0, 2 - cell.biases))


def _arrays(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    return [each.detach().contiguous().numpy() for each in tensors]
