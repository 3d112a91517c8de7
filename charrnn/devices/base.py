"""What training needs to know of its devices, on either back end."""

import logging
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import TypeVar

from charrnn.devices.cards import find_card, gpu_advice
from charrnn.devices.cluster import Cluster
from charrnn.errors import CharRNNError
from charrnn.framework import BACKENDS
from charrnn.kernel.threads import usable_cores
from charrnn.network.shortcuts import Fused
from charrnn.options import TrainOptions

log = logging.getLogger(__name__)

Json = TypeVar("Json")


class BaseDevices(ABC):
    backend: str
    on_gpu: bool
    description: str
    kernel: str  # what runs the recurrent layers, for the user
    fused_kernel: Fused | None
    replicas = 1

    def __init__(self, options: TrainOptions, cluster: Cluster) -> None:
        self.cluster, self.threads = cluster, options.threads or usable_cores()
        self._kind, _, numbers = options.device.partition(":")
        self._indices = sorted({int(number) for number in numbers.split(",")}) if numbers else [0]
        self._options = options

    @abstractmethod
    def scope(self) -> AbstractContextManager[object]:
        """Within it, new tensors lie on these devices."""

    def share(self, value: Json) -> list[Json]:
        """Every worker's JSON value, the chief's first. It waits until all have called it."""
        return [value]

    def release(self) -> None:  # noqa: B027
        """After the run, so that the next one in this process has the memory."""

    def _takes_gpus(self, found: int) -> bool:
        """Whether the run goes on the GPUs that it names, of which the back end has `found`."""
        if self._kind == "cpu" or (self._kind == "auto" and self._options.kernel == "fused"):
            return False
        if self._options.kernel == "fused":
            raise CharRNNError("--kernel fused runs on the processor. Give --device cpu.")
        if self._indices[-1] < found:
            return True
        if found:
            raise CharRNNError(
                f"There is no GPU {self._indices[-1]}. --device takes 0 to {found - 1}."
            )
        problem = f"{BACKENDS[self.backend]} finds no GPU that it can use."
        if self._kind == "gpu":
            advice = gpu_advice() or 'For an NVIDIA card, run pip install -e ".[cuda]"'
            raise CharRNNError(f"{problem} Give --device cpu, or mend that.\n{advice}")
        if find_card():
            log.warning("%s Training on the processor.\n%s", problem, gpu_advice())
        return False

    def _wants_fused(self) -> bool:
        options = self._options
        return options.precision == "float32" and not self.on_gpu and options.kernel != "keras"

    def _describe(self, gpu_names: list[str]) -> str:
        if gpu_names:
            return f"{BACKENDS[self.backend]} on a GPU ({', '.join(gpu_names)})"
        return (
            f"{BACKENDS[self.backend]} on the CPU, {self.threads} thread{'s' * (self.threads > 1)}"
        )


class DeviceError(CharRNNError):
    """A GPU or a cluster failed in the middle of its work."""


def out_of_memory() -> CharRNNError:
    return CharRNNError(
        "The device ran out of memory. Lower --batch_size, --seq_length or --rnn_size; on a GPU, "
        "try --precision mixed or --device cpu."
    )


def gpu_failed(cause: str) -> DeviceError:
    advice = "Try a smaller --batch_size, or --device cpu."  # cuDNN hides a lack of memory so too
    return DeviceError(f"The GPU failed: {cause}\n{advice} {gpu_advice()}".strip())
