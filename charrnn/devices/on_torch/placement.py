"""Where PyTorch trains."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import keras
import torch

from charrnn.cells import Cell
from charrnn.devices.base import BaseDevices, gpu_failed, out_of_memory
from charrnn.devices.cluster import Cluster
from charrnn.devices.on_torch.kernels import FusedKernel, Operators
from charrnn.options import TrainOptions


class Devices(BaseDevices):
    backend = "torch"

    def __init__(self, options: TrainOptions, cell: Cell, cluster: Cluster) -> None:
        super().__init__(options, cluster)
        cards, (index,) = torch.cuda.device_count() * torch.cuda.is_available(), self._indices
        self.on_gpu = self._takes_gpus(cards or int(torch.backends.mps.is_available()))
        self.device = "cpu" if not self.on_gpu else f"cuda:{index}" if cards else "mps"
        names = [torch.cuda.get_device_name(index) if cards else "Apple's"] if self.on_gpu else []
        self.description = self._describe(names)

        self.kernel, self.fused_kernel = "keras", None
        if self._wants_fused():
            self.kernel, self.fused_kernel = "fused", FusedKernel(self.threads)
        elif cell.standard in ("lstm", "gru") and options.kernel != "keras":
            has_cudnn = self.on_gpu and cards and torch.backends.cudnn.enabled
            self.kernel = f"torch.{cell.standard}{' (cuDNN)' * bool(has_cudnn)}"
            self.fused_kernel = Operators()
        # Beside our kernel, PyTorch's threads would spin and take the cores from it.
        self._callers_threads = torch.get_num_threads()
        torch.set_num_threads(1 if self.kernel == "fused" else self.threads)

    def scope(self) -> AbstractContextManager[object]:
        return keras.device(self.device)

    def release(self) -> None:
        torch.set_num_threads(self._callers_threads)


@contextmanager
def failures_explained(cluster: Cluster) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise out_of_memory() from error
    except RuntimeError as error:  # which is all that PyTorch raises, so its words must tell
        lines = str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").splitlines()
        if any(words in str(error) for words in ("out of memory", "can't allocate memory")):
            raise out_of_memory() from error
        words = "cuda", "cudnn", "cublas", "mps ", "hip "
        if cause := next((line for line in lines if any(w in line.lower() for w in words)), None):
            raise gpu_failed(cause[:300]) from error
        raise
