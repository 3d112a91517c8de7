"""Chooses the back end for a run, and finds out which GPU the computer has.

Keras cannot change its back end after it has started, so this module imports no framework.
"""

import os
import platform
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from charrnn.backends.cluster import Cluster
from charrnn.errors import CharRNNError, install_command
from charrnn.framework import REQUIREMENTS, installed_version
from charrnn.options import TrainOptions

# TensorFlow 2.21 doesn't look for one of the libraries that this installs, so it finds no GPU.
TENSORFLOW_WITH_CUDA = "tensorflow[and-cuda]>=2.22,<2.23"


def choose_backends(options: TrainOptions, cluster: Cluster) -> list[str]:
    """Return the back ends to try. TensorFlow comes first, unless only PyTorch has GPU support."""
    if cluster.size > 1 or "," in options.device:
        if options.backend == "torch":
            raise CharRNNError("Several devices need TensorFlow. Remove --backend torch.")
        return ["tensorflow"]
    if options.backend != "auto":
        return [options.backend]
    wants_gpu = not options.device.startswith("cpu") and options.kernel != "fused"
    if wants_gpu and has_gpu_support("torch") and not has_gpu_support("tensorflow"):
        return ["torch", "tensorflow"]
    return ["tensorflow", "torch"]


def has_gpu_support(backend: str) -> bool:
    """Whether the installed files suit this computer's GPU. Importing them would take seconds."""
    spec = find_spec(backend)
    if not (spec and spec.origin):
        return False
    if sys.platform == "darwin":  # There, TensorFlow uses a GPU only through Apple's plug-in.
        return bool(find_gpu() and (backend == "torch" or find_spec("tensorflow-plugins")))
    if backend == "torch":
        libraries = Path(spec.origin).with_name("lib")
        if any(libraries.glob("*torch_hip.*")):
            return Path("/dev/kfd").exists()  # AMD's driver creates this file.
        return any(libraries.glob("*torch_cuda.*")) and bool(find_gpu())
    gpu = find_gpu()
    return bool(gpu and not gpu.is_new and _has_tensorflow_with_cuda())


def _has_tensorflow_with_cuda() -> bool:
    """PyTorch installs most of NVIDIA's libraries too, but not the compiler."""
    version = installed_version("tensorflow")
    return bool(installed_version("nvidia-cuda-nvcc-cu12")) and version != (2, 21)


class GpuInfo(NamedTuple):
    name: str
    capability: float | None = None  # NVIDIA's compute capability

    @property
    def is_old(self) -> bool:
        """GTX 10xx, P100 and V100, which the newest builds of cuDNN and PyTorch don't support."""
        return bool(self.capability and self.capability < 7.5)

    @property
    def is_new(self) -> bool:
        """RTX 50xx, which TensorFlow doesn't support."""
        return bool(self.capability and self.capability >= 12)


@cache
def find_gpu() -> GpuInfo | None:
    """Return the first GPU, or None if there is none or CUDA_VISIBLE_DEVICES hides it."""
    if sys.platform == "darwin":
        return GpuInfo("Apple GPU") if platform.machine() == "arm64" else None
    program = shutil.which("nvidia-smi")
    if not program or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    for fields in "name,compute_cap", "name":  # Old drivers do not know compute_cap.
        with suppress(OSError, subprocess.SubprocessError, ValueError):
            query = [program, f"--query-gpu={fields}", "--format=csv,noheader"]
            answer = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True)
            name, _, capability = answer.stdout.partition("\n")[0].partition(", ")
            if not name:
                return None
            return GpuInfo(name.strip(), float(capability) if capability else None)
    return None


def gpu_advice(backend: str) -> str:
    """Say what to install for this computer's GPU. The result is empty if there is no GPU."""
    gpu = find_gpu()
    if not gpu:
        return ""
    torch, is_tensorflow = REQUIREMENTS["torch"], backend == "tensorflow"
    suits_tensorflow = sys.platform == "linux" and not gpu.is_new
    if sys.platform == "darwin":
        commands = [install_command("--upgrade", *torch)]
    elif is_tensorflow and suits_tensorflow and not _has_tensorflow_with_cuda():
        cudnn = ["nvidia-cudnn-cu12<9.11"] if gpu.is_old else []
        commands = [install_command(TENSORFLOW_WITH_CUDA, *cudnn)]
    else:
        # PyTorch's default build has no CUDA on Windows, and drops old GPUs on Linux. uv chooses
        # the build for the driver. These are two commands, because PowerShell 5.1 has no &&.
        build = f"--torch-backend={'cu126' if gpu.is_old else 'auto'}"
        commands = [] if shutil.which("uv") else [install_command("uv")]
        commands += [install_command("--reinstall-package=torch", build, *torch, with_uv=True)]
    flag = " and add --backend torch" if is_tensorflow and _has_tensorflow_with_cuda() else ""
    return "\n  ".join(
        [f"This computer has a GPU ({gpu.name}). To use it, run this{flag}:", *commands]
    )
